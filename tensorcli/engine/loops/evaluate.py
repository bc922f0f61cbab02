"""A block of a view, as a numpy array of its bits. Each kind of node has a function here that computes it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorcli.engine.blocks import block_bytes, item_bytes, source_orders
from tensorcli.engine.loops import underflow
from tensorcli.engine.loops.assign import assign, in_c_order, over
from tensorcli.engine.loops.casting import Array, bits_of, convert
from tensorcli.engine.loops.packing import regroup
from tensorcli.engine.loops.windows import windows
from tensorcli.engine.pages import unfilled, unzeroed
from tensorcli.errors import Refusal, about
from tensorcli.graph.elementwise import Map
from tensorcli.graph.mosaic import Mosaic
from tensorcli.graph.node import Node, View, crop, node_seen_whole
from tensorcli.graph.packing import Repacked
from tensorcli.kernel.regions import box_at, boxes_between, cut, grown, whole_box
from tensorcli.storage.extents import Extent
from tensorcli.storage.sources import Source, slots


def read(block: View, out: Array | None = None) -> Array:
    """In `out` if that is given, else with whatever strides cost the least."""
    node = block.storage
    if not isinstance(node, Node):
        return _stored(block, out)
    if node_seen_whole(block):
        return _COMPUTE[type(node)](node, out)
    try:
        return _stored(View(Extent(_ByRanges(node, Source.gap), 0, node.size), block.layout), out)
    except Refusal:  # perhaps of a value in a gap, which the view leaves out
        return _stored(View(Extent(_ByRanges(node, 0), 0, node.size), block.layout), out)


def read_in_c_order(block: View, out: Array | None = None) -> Array:
    """A large block is filled from small ones, so that it is held once and its sources stay in cache."""
    count = block_bytes(block) // item_bytes(block)
    if block.layout.numel <= max(2 * count, 1):
        return in_c_order(read(block, out))
    out, order = _empty(block) if out is None else out, source_orders(block)[0]
    for box in cut(whole_box(block.shape), grown(block.shape, order, count), order):
        read(crop(block, box), out[box])
    return out


def _empty(block: View) -> Array:
    return unfilled(block.shape, bits_of(block.dtype.bits // 8))


def _stored(block: View, out: Array | None) -> Array:
    for box, buffer, layout in windows(block, unzeroed):
        if out is None and layout.shape == block.shape:
            return over(buffer, layout)
        out = _empty(block) if out is None else out
        assign(out[box] if box else out, over(buffer, layout))
    assert out is not None
    return out


def _mosaic(node: Mosaic, out: Array | None) -> Array:
    out = _empty(node.view()) if out is None else out
    for corner, part in zip(node.corners, node.inputs):
        read(part, out[box_at(corner, part.shape)] if corner else out)
    return out


def _map(node: Map, out: Array | None) -> Array:
    bits = read_in_c_order(node.inputs[0])
    for cast in node.casts:
        with about(*cast.blame):
            underflow.watch(cast, bits)
            bits = convert(bits, cast.source, cast.target, cast.lossy)
    return _into(out, bits)


def _repacked(node: Repacked, out: Array | None) -> Array:
    return _into(out, regroup(read_in_c_order(node.inputs[0]), node.from_bits, node.to_bits))


def _into(out: Array | None, bits: Array) -> Array:
    if out is None:
        return bits
    assign(out, bits)
    return out


_COMPUTE: dict[type, Callable[[Any, Array | None], Array]] = {Mosaic: _mosaic, Map: _map, Repacked: _repacked}


class _ByRanges(Source):
    """A node as if it had been written out, for a view that could not be pushed through it."""

    def __init__(self, node: Node, gap: int) -> None:
        self.node, self.gap, self.name, self.size = node, gap, node.label, node.size

    def read_runs(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        for offset, slot in zip(offsets, slots(into, len(offsets), length)):
            made, skipped = self._around(offset, offset + length)
            slot[:] = made.view(np.uint8)[offset - skipped :][:length].data

    def _around(self, low: int, high: int) -> tuple[Array, int]:
        node = self.node
        if not node.by_boxes:
            part, skipped = node.around(low, high)
            return _COMPUTE[type(node)](part.storage, None), skipped
        bits = bits_of(node.layout.dtype.bits // 8)
        start, stop = low // bits.itemsize, -(-high // bits.itemsize)
        made, at = unfilled((stop - start,), bits), 0
        for box in boxes_between(node.layout.shape, start, stop):
            part = node.crop(box)
            read_in_c_order(part, made[at : (at := at + part.layout.numel)].reshape(part.shape))
        return made, start * bits.itemsize
