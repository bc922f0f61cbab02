"""How two tensors of one shape differ: in how many elements, by how much at most, and where."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorcli.engine import workers
from tensorcli.engine.blocks import in_jobs, item_bytes, ordered_extents, permuted, source_orders
from tensorcli.engine.copy import staged
from tensorcli.engine.loops.casting import Array, numbers_of, numpy_dtype
from tensorcli.engine.loops.evaluate import read_in_c_order
from tensorcli.engine.planner.piping import spans_in_pipes
from tensorcli.engine.planner.spilling import for_ordered_reads
from tensorcli.graph.elementwise import as_numbers
from tensorcli.graph.node import View, crop
from tensorcli.graph.pushdown import pushed
from tensorcli.kernel.layout import Shape
from tensorcli.kernel.regions import Box, box_shape, c_order, covering, cut, whole_box

_STEP = 1 << 17  # values at a time, which bounds the temporaries


class Tolerance(NamedTuple):
    """As numpy.isclose: |a - b| <= atol + rtol * |b|. NaN matches NaN."""

    rtol: float = 0.0
    atol: float = 0.0


class Difference(NamedTuple):
    differing: int = 0
    largest: float | None = None  # inf if a NaN faces a number; None for items that are not numbers
    at: Shape = ()
    values: tuple[Any, ...] = ()


def compare(a: View, b: View, tolerance: Tolerance | None = None) -> Difference:
    """Bit for bit, which needs one dtype, unless a tolerance is given."""
    if not a.nbytes:
        return Difference()
    nbytes, numel = a.nbytes, a.layout.numel
    a, b = pushed(as_numbers(a)), pushed(as_numbers(b))
    order = c_order(a.shape) if spans_in_pipes([a, b]) else source_orders(a)[0]
    stagings = [for_ordered_reads(permuted(view, order)) for view in (a, b)]
    both_inflate = all(staging.spills for staging in stagings)
    (a,), (b,) = workers.spread(staged, stagings, nbytes if both_inflate else 0)
    item = max(item_bytes(a), item_bytes(b))
    boxes = list(cut(whole_box(a.shape), covering([ordered_extents(a, item), ordered_extents(b, item)])))

    def job(some: Sequence[Box]) -> Difference:
        found = []
        for box in some:
            blocks = crop(a, box), crop(b, box)
            found.append(_compare_blocks(blocks, box, tolerance))
            workers.advance(blocks[0].layout.numel * nbytes // numel)
        return _merged(found)

    worst = _merged(workers.spread(job, in_jobs(boxes, nbytes), nbytes))
    if not worst.differing:
        return worst
    return worst._replace(at=tuple(worst.at[order.index(axis)] for axis in sorted(order)))


def _merged(parts: Sequence[Difference]) -> Difference:
    found = [part for part in parts if part.differing]
    worst = max(found, key=lambda part: part.largest or 0, default=Difference())
    return worst._replace(differing=sum(part.differing for part in parts))


def _compare_blocks(blocks: tuple[View, View], box: Box, tolerance: Tolerance | None) -> Difference:
    a, b = (read_in_c_order(block).reshape(-1) for block in blocks)
    same_dtype = blocks[0].dtype == blocks[1].dtype
    found = []
    for at in range(0, len(a), _STEP):
        x, y = a[at : at + _STEP], b[at : at + _STEP]
        differs = x != y if same_dtype else np.ones(len(x), bool)
        if not differs.any():
            continue
        gaps = None
        if blocks[0].dtype.kind != "opaque":
            with np.errstate(all="ignore"):
                x, y = numbers_of(x, blocks[0].dtype), numbers_of(y, blocks[1].dtype)
                gaps = _gaps(x, y)
                if tolerance is not None:
                    allowed = tolerance.atol + tolerance.rtol * np.abs(y.astype(np.result_type(y, 1.0, "f8")))
                    differs = (gaps > allowed) | np.isinf(gaps)
        if differs.any():
            worst = int(differs.argmax() if gaps is None else np.where(differs, gaps, -1).argmax())
            inside = np.unravel_index(at + worst, box_shape(box))
            index = tuple(side.start + int(step) for side, step in zip(box, inside))
            largest = None if gaps is None else float(gaps[worst])
            pair = (
                bits[at + worst :][:1].view(numpy_dtype(of.dtype)).item() for bits, of in zip((a, b), blocks)
            )
            found.append(Difference(int(np.count_nonzero(differs)), largest, index, tuple(pair)))
    return _merged(found)


def _gaps(x: Array, y: Array) -> Array:
    if x.dtype.kind in "iu" and y.dtype.kind in "iu":
        # In two halves: neither int64 nor float64 holds every difference of 64-bit integers.
        x, y = (v.astype(np.uint64 if v.dtype.kind == "u" else np.int64) for v in (x, y))
        high = (x >> 32).astype(np.float64) - (y >> 32)
        return np.abs(high * 2.0**32 + ((x & 0xFFFFFFFF).astype(np.float64) - (y & 0xFFFFFFFF)))
    long_integers = any(v.dtype.kind in "iu" and v.itemsize == 8 for v in (x, y))
    gaps = np.abs(np.subtract(x, y, dtype=np.result_type(x, y, np.longdouble if long_integers else "f8")))
    if not np.isfinite(gaps.max()):
        gaps[np.isnan(gaps)] = np.inf
        gaps[(x == y) | (np.isnan(x) & np.isnan(y))] = 0
    return gaps
