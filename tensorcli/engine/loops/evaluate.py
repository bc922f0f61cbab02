"""A block of a view, as a numpy array of its bits. Each kind of node has a function here that computes it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorcli.engine import tuning
from tensorcli.engine.blocks import block_bytes, item_bytes, source_orders
from tensorcli.engine.loops import underflow
from tensorcli.engine.loops.assign import assign, in_c_order, over
from tensorcli.engine.loops.casting import Array, bits_of, convert, ruined_by
from tensorcli.engine.loops.packing import regroup
from tensorcli.engine.loops.windows import windows
from tensorcli.engine.pages import unfilled, unzeroed
from tensorcli.errors import Refusal, about
from tensorcli.graph.elementwise import Map
from tensorcli.graph.mosaic import Mosaic
from tensorcli.graph.node import Node, View, crop, node_seen_whole
from tensorcli.graph.packing import Repacked
from tensorcli.graph.ruin import Ruin, lenient, marks_of
from tensorcli.kernel.dtypes import DTYPES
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
        return _stored(View(by_ranges(node), block.layout), out)
    except Refusal as refusal:
        check_dropped(refusal, [block])
        return read(lenient(block), out)


def check_dropped(refusal: Refusal, blocks: Iterable[View]) -> None:
    """Raise it again, unless it is of a value in a gap that all of those blocks leave out."""
    marks = (read_in_c_order(marks_of(block)).reshape(-1).view(np.uint8) for block in blocks)
    if refusal.rule != "exact-cast" or any(each.any() for each in marks):
        raise refusal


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


def _ruin(node: Ruin, out: Array | None) -> Array:
    bits, marks = (read_in_c_order(view).reshape(-1) for view in node.inputs)
    marked = marks.view(np.uint8).reshape(len(marks), -1).any(1)
    for cast in node.casts:
        with about(*cast.blame):
            underflow.watch(cast, bits)
        if cast.may_refuse:
            marked |= ruined_by(bits, cast.source, cast.target)
        bits = convert(bits, cast.source, cast.target, lossy=True)
    spare_bits = -DTYPES[cast.target.name].bits % 8 if cast.target.kind == "float" else 0
    byte = np.uint8(0xFF >> spare_bits)  # once packed, a mark must not reach its neighbour
    return _into(out, np.repeat(marked * byte, bits.itemsize).view(bits.dtype).reshape(node.layout.shape))


_COMPUTE: dict[type, Callable[[Any, Array | None], Array]] = {
    Mosaic: _mosaic,
    Map: _map,
    Repacked: _repacked,
    Ruin: _ruin,
}


def by_ranges(node: Node) -> Extent:
    """The node as if it had been written out, for a view that could not be pushed through it."""
    return Extent(_ByRanges(node), 0, node.size)


class _ByRanges(Source):
    def __init__(self, node: Node) -> None:
        self.node, self.gap, self.name, self.size = node, tuning.COMPUTED_GAP, node.label, node.size

    def read_runs(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        for offset, slot in zip(offsets, slots(into, len(offsets), length)):
            for at in range(0, length, tuning.BLOCK):
                place = slot[at : at + tuning.BLOCK]
                made, skipped = self._around(offset + at, offset + at + len(place))
                place[:] = made.reshape(-1).view(np.uint8)[offset + at - skipped :][: len(place)].data

    def _around(self, low: int, high: int) -> tuple[Array, int]:
        """Its elements from before `low` to after `high`, and the bytes before those."""
        node = self.node
        part, skipped = node.around(low, high)
        if not node.by_boxes:
            return _COMPUTE[type(node)](part.storage, None), skipped
        if part.nbytes <= high - low + self.gap:
            return read_in_c_order(part), skipped
        bits = bits_of(node.layout.dtype.bits // 8)
        start, stop = low // bits.itemsize, -(-high // bits.itemsize)
        made, at = unfilled((stop - start,), bits), 0
        for box in boxes_between(node.layout.shape, start, stop):
            part = node.crop(box)
            read_in_c_order(part, made[at : (at := at + part.layout.numel)].reshape(part.shape))
        return made, start * bits.itemsize
