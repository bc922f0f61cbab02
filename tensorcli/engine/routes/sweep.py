"""The sweep route: views that interleave in a storage, such as its columns, are served from one read of it.

The views have one outer axis. A band is a range of that axis. For each index in the range, a storage's window
holds the bytes from the first view over it to the last. A view may be cast, or joined from several storages.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tensorcli.engine import tuning
from tensorcli.engine.blocks import bytes_read_for
from tensorcli.engine.loops.windows import has_rows_of, rows
from tensorcli.engine.moves import Move, Writer
from tensorcli.engine.reads import addresses, rows_of
from tensorcli.errors import Refusal
from tensorcli.graph.node import Node, View, crop
from tensorcli.graph.pushdown import terminals, with_terminals
from tensorcli.kernel.dtypes import DType
from tensorcli.kernel.layout import Layout, Shape, dense
from tensorcli.kernel.regions import Box, boxed, memory_order, whole_box
from tensorcli.storage.extents import Extent, Storage
from tensorcli.storage.sources import Memory
from tensorcli.storage.system import blank


class Row(NamedTuple):
    """A layout at the first index of its outer axis, the one that is slowest in memory."""

    axis: int
    size: int  # of that axis
    stride: int  # of that axis, in bytes
    layout: Layout  # at offset 0
    low: int
    high: int


def first_row(layout: Layout) -> Row:
    return _row_of(layout.dtype, layout.shape, layout.strides)


@lru_cache(maxsize=64)  # the parts of a split have few shapes between them
def _row_of(dtype: DType, shape: Shape, strides: Shape) -> Row:
    row = Layout(dtype, shape, strides)
    axis = next((axis for axis in memory_order(shape, strides) if shape[axis] > 1), None)
    if axis is None:
        return Row(0, 1, 0, row, *row.span())
    row = boxed(row, _band(shape, axis, range(1)))
    return Row(axis, shape[axis], strides[axis] * dtype.bits // 8, row, *row.span())


def outer_axis(view: View) -> int:
    return first_row(terminals(view)[0].layout).axis


def _band(shape: Shape, axis: int, band: range) -> Box:
    return (*whole_box(shape[:axis]), slice(band.start, band.stop), *whole_box(shape[axis + 1 :]))


class Strip(NamedTuple):
    """What is read of one storage, for each index of the outer axis."""

    storage: Extent | Node
    low: int  # where that starts, for the first index
    width: int
    stride: int
    pitch: int  # from one index to the next, in the window

    def runs(self, band: range) -> tuple[Sequence[int], int]:
        first = self.low + band.start * self.stride
        if self.pitch == self.stride:
            return (first,), (len(band) - 1) * self.pitch + self.width
        return addresses(first, (len(band),), (self.stride,)), self.width


class Sweep(NamedTuple):
    moves: Sequence[Move]
    strips: Sequence[Strip]
    bands: Sequence[range]
    shortest_row: int  # rows of this many bytes are sliced out in Python

    def bytes_read(self) -> int:
        return sum(
            bytes_read_for(strip.storage, sum(len(at) * length for at, length in map(strip.runs, self.bands)))
            for strip in self.strips
        )

    def run(self) -> None:
        """Bands of one length lie alike in the windows, so the views of those are made once."""
        buffers = [blank(len(self.bands[0]) * strip.pitch) for strip in self.strips]
        for count, alike in groupby(self.bands, len):
            windows = [Memory(buffer[: count * strip.pitch]) for strip, buffer in zip(self.strips, buffers)]
            by_storage: _Windows = {
                s.storage: (s, Extent(w, 0, w.size)) for s, w in zip(self.strips, windows)
            }
            shares = [(move, _in_windows(move.view, count, by_storage)) for move in self.moves]
            servers = [_server(stack, self.shortest_row) for stack in _stacks(shares)]
            for band in alike:
                for strip, window in zip(self.strips, windows):
                    self._fill(window, strip, band)
                for serve in servers:
                    serve(band.start)

    def _fill(self, window: Memory, strip: Strip, band: range) -> None:
        storage, (offsets, length) = strip.storage, strip.runs(band)
        if isinstance(storage, Extent):
            storage.source.read_runs([storage.start + at for at in offsets], length, window.data)
            return
        from tensorcli.engine.loops.evaluate import by_ranges, check_dropped
        from tensorcli.graph.ruin import lenient

        try:
            by_ranges(storage).source.read_runs(offsets, length, window.data)
        except Refusal as refusal:
            check_dropped(
                refusal, (crop(view, _band(view.shape, outer_axis(view), band)) for view, *_ in self.moves)
            )
            node = lenient(storage.view()).storage
            assert isinstance(node, Node)
            by_ranges(node).source.read_runs(offsets, length, window.data)


_Windows = dict[Storage, tuple[Strip, Extent]]
_Share = tuple[Move, View]  # a move, and its band in the windows


def _in_windows(view: View, count: int, windows: _Windows) -> View:
    """Its first band of `count`, over the windows in place of the storages."""
    axis = outer_axis(view)

    def in_its_window(part: View) -> View:
        (strip, window), (dtype, shape, strides, offset) = windows[part.storage], part.layout
        strides = (*strides[:axis], strip.pitch * 8 // dtype.bits, *strides[axis + 1 :])
        return View(window, Layout(dtype, shape, strides, offset - strip.low))

    return with_terminals(crop(view, _band(view.shape, axis, range(count))), in_its_window)


def _stacks(shares: Sequence[_Share]) -> Iterator[list[_Share]]:
    """Neighbours of one shape at equal steps. Gathering them in one call saves a fifth of the time."""
    stack = [shares[0]]
    for move, band in shares[1:]:
        first, last = stack[0][1], stack[-1][1]
        step = band.layout.offset - last.layout.offset
        regular = len(stack) == 1 or step == stack[1][1].layout.offset - first.layout.offset
        alike = (
            band.storage is first.storage
            and band.layout.alike(first.layout)
            and move.view.shape == stack[0][0].view.shape
        )
        if alike and regular and step * 8 % band.dtype.bits == 0 and len(stack) * band.nbytes < tuning.BLOCK:
            stack.append((move, band))
        else:
            yield stack
            stack = [(move, band)]
    yield stack


def _server(stack: Sequence[_Share], shortest_row: int) -> Callable[[int], None]:
    """What writes these moves' shares of the windows, given the index at which the band in them starts."""
    (view, *_), band = stack[0]
    output = dense(view.dtype, view.shape)
    place, per_index = (
        boxed(output, whole_box(band.shape)),
        output.strides[outer_axis(view)] * view.dtype.bits // 8,
    )
    if place.contiguous and has_rows_of(band, shortest_row):
        pieces = [some for _, band in stack for some in rows(band, bytearray)]

        def write_rows(index: int) -> None:
            for ((_, target, start), _), some in zip(stack, pieces):
                with Writer(target) as writer:
                    writer.write(some, start + index * per_index)

        return write_rows

    from tensorcli.engine.loops.assign import as_buffer
    from tensorcli.engine.loops.evaluate import read

    places, nbytes = rows_of(place), band.nbytes
    if len(stack) > 1:
        dtype, shape, strides, offset = band.layout
        step = (stack[1][1].layout.offset - offset) * 8 // dtype.bits
        band = View(band.storage, Layout(dtype, (len(stack), *shape), (step, *strides), offset))

    def gather_and_write(index: int) -> None:
        data = as_buffer(read(band))
        for ((_, target, start), _), at in zip(stack, range(0, len(data), nbytes)):
            with Writer(target) as writer:
                writer.scatter(data[at : at + nbytes], start + index * per_index, *places)

    return gather_and_write
