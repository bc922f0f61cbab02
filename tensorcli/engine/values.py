"""Blocks as numbers, for whatever looks at values: show, stats and diff."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from tensorcli.engine.blocks import as_it_lies, ordered_boxes
from tensorcli.engine.copy import staged
from tensorcli.engine.loops.casting import Array, bits_of, numbers_of, numpy_dtype
from tensorcli.engine.loops.evaluate import read_in_c_order
from tensorcli.engine.planner.spilling import for_random_reads
from tensorcli.engine.streams import chunks
from tensorcli.graph.node import View, crop
from tensorcli.graph.packing import unpacked
from tensorcli.graph.pushdown import pushed
from tensorcli.graph.ruin import lenient
from tensorcli.kernel.dtypes import NUMPY_CODES


def readable(view: View) -> View:
    """Ready to be cropped into blocks, which may be read in any order."""
    return staged(for_random_reads([pushed(view)]))[0]


def blocks_of(view: View) -> Iterator[Array]:
    """Its bits, in an order that suits its sources. No value is refused."""
    view = lenient(readable(as_it_lies(pushed(view))))
    return (read_in_c_order(crop(view, box)) for box in ordered_boxes(view))


def values_of(block: View) -> Array:
    return read_in_c_order(block).view(numpy_dtype(block.dtype))


def in_runs(view: View, counts: Iterable[int]) -> Iterator[Array]:
    """Its values in C order, so many at a time. Floats of under 32 bits that numpy lacks come as float32."""
    view = unpacked(view)
    dtype, held, item = view.dtype, bytearray(), view.dtype.bits // 8
    with closing(chunks([view])) as stream:
        for count in counts:
            while len(held) < count * item:
                held += next(stream)
            bits = np.ndarray(count, bits_of(item), held[: count * item])
            del held[: count * item]
            native = dtype.descr or dtype.name in NUMPY_CODES
            yield bits.view(numpy_dtype(dtype)) if native else numbers_of(bits, dtype)
        for _ in stream:  # a compressed member's CRC is checked at its end
            pass
