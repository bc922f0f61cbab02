"""The sweep route: views that interleave in a storage, such as its columns, are served from one read of it.

The views have one outer axis. A band is a range of that axis. For each index in the range, a storage's window
holds the bytes from the first view over it to the last. A view may be cast, or joined from several storages.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tensorcli.engine.loops.windows import has_rows_of
from tensorcli.engine.moves import Move, Writer
from tensorcli.engine.reads import addresses, rows_of
from tensorcli.graph.node import View, crop, with_leaves
from tensorcli.graph.pushdown import terminals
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
    row = boxed(row, _band(shape, axis, 1))
    return Row(axis, shape[axis], strides[axis] * dtype.bits // 8, row, *row.span())


def outer_axis(view: View) -> int:
    return first_row(terminals(view)[0].layout).axis


def _band(shape: Shape, axis: int, count: int) -> Box:
    return whole_box((*shape[:axis], count, *shape[axis + 1 :]))


class Strip(NamedTuple):
    """What is read of one storage, for each index of the outer axis."""

    extent: Extent
    low: int  # where that starts, for the first index
    width: int
    stride: int
    pitch: int  # from one index to the next, in the window

    def runs(self, band: range) -> tuple[Sequence[int], int]:
        first = self.extent.start + self.low + band.start * self.stride
        if self.pitch == self.stride:
            return (first,), (len(band) - 1) * self.pitch + self.width
        return addresses(first, (len(band),), (self.stride,)), self.width


class Sweep(NamedTuple):
    moves: Sequence[Move]
    strips: Sequence[Strip]
    bands: Sequence[range]
    shortest_row: int  # rows of this many bytes are sliced out in Python

    def bytes_read(self) -> int:
        runs = (strip.runs(band) for strip in self.strips for band in self.bands)
        return sum(len(offsets) * length for offsets, length in runs)

    def run(self) -> None:
        """Bands of one length lie alike in the windows, so the views of those are made once."""
        buffers = [blank(len(self.bands[0]) * strip.pitch) for strip in self.strips]
        for count, alike in groupby(self.bands, len):
            windows = [Memory(buffer[: count * strip.pitch]) for strip, buffer in zip(self.strips, buffers)]
            by_storage: _Windows = {s.extent: (s, window) for s, window in zip(self.strips, windows)}
            servers = [_server(move, count, by_storage, self.shortest_row) for move in self.moves]
            for band in alike:
                for strip, window in zip(self.strips, windows):
                    strip.extent.source.read_runs(*strip.runs(band), window.data)
                for serve in servers:
                    serve(band.start)


_Windows = dict[Storage, tuple[Strip, Memory]]


def _server(move: Move, count: int, windows: _Windows, shortest_row: int) -> Callable[[int], None]:
    """What writes the move's share of the windows, given the index at which the band in them starts."""
    view, target, start = move
    axis, output = outer_axis(view), dense(view.dtype, view.shape)

    def in_its_window(part: View) -> View:
        (strip, window), (dtype, shape, strides, offset) = windows[part.storage], part.layout
        strides = (*strides[:axis], strip.pitch * 8 // dtype.bits, *strides[axis + 1 :])
        return View(Extent(window, 0, window.size), Layout(dtype, shape, strides, offset - strip.low))

    box = _band(view.shape, axis, count)
    band, place = with_leaves(crop(view, box), in_its_window), boxed(output, box)
    per_index = output.strides[axis] * view.dtype.bits // 8
    if place.contiguous and has_rows_of(band, shortest_row):
        (starts, length), data = rows_of(band.layout), windows[view.storage][1].data
        rows = [data[at : at + length] for at in starts]

        def write_rows(index: int) -> None:
            with Writer(target) as writer:
                writer.write(rows, start + index * per_index)

        return write_rows

    from tensorcli.engine.loops.assign import as_buffer
    from tensorcli.engine.loops.evaluate import read

    places = rows_of(place)

    def gather_and_write(index: int) -> None:
        with Writer(target) as writer:
            writer.scatter(as_buffer(read(band)), start + index * per_index, *places)

    return gather_and_write
