"""The sweep route: parts of one storage that interleave, such as columns, are served from one read of it.

The parts have one outer axis. A band is a range of that axis, and its window holds, for each index in the
range, the bytes from the first part to the last.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from math import prod
from typing import NamedTuple

from tensorcli.engine import tuning
from tensorcli.engine.blocks import block_bytes
from tensorcli.engine.boxes import (
    Box,
    addresses,
    box_shape,
    boxed,
    memory_order,
    padded,
    plan_reads,
    row_bytes,
    rows_of,
    whole_box,
)
from tensorcli.engine.targets import Move, Writer
from tensorcli.engine.workers import Job
from tensorcli.kernel.dtypes import DType
from tensorcli.kernel.layout import Layout, Shape, dense
from tensorcli.storage.ranges import Extent
from tensorcli.storage.system import blank


class _Row(NamedTuple):
    """A layout at the first index of its outer axis, the one that is slowest in memory."""

    axis: int
    size: int  # of that axis
    stride: int  # of that axis, in bytes
    layout: Layout  # at offset 0
    low: int
    high: int


def _first_row(layout: Layout) -> _Row:
    return _row_of(layout.dtype, layout.shape, layout.strides)


@lru_cache(maxsize=64)  # the parts of a split have few shapes between them
def _row_of(dtype: DType, shape: Shape, strides: Shape) -> _Row:
    row, axis, size, stride = Layout(dtype, shape, strides), 0, 1, 0
    if shape:
        axis = memory_order(shape, strides)[0]
        size, stride = shape[axis], strides[axis] * dtype.bits // 8
        row = boxed(row, _band(shape, axis, 1))
    return _Row(axis, size, stride, row, *row.span())


def outer_steps(layout: Layout) -> tuple[int, int]:
    """Layouts over one storage can be swept together only if this is equal."""
    row = _first_row(layout)
    return row.size, row.stride


def _band(shape: Shape, axis: int, count: int) -> Box:
    return whole_box((*shape[:axis], count, *shape[axis + 1 :]))


def sweeps(moves: Sequence[Move], shortest_row: int) -> list[Job]:
    """Jobs for moves of one storage and one outer axis. None, if they are better copied apart."""
    first = moves[0].tensor
    if len(moves) < 2 or not isinstance(first.storage, Extent):
        return []
    layouts, gap = [move.tensor.layout for move in moves], first.storage.source.gap
    rows = list(map(_first_row, layouts))
    low = min([layout.offset + row.low for layout, row in zip(layouts, rows)])
    width = max([layout.offset + row.high for layout, row in zip(layouts, rows)]) - low
    axis, size, stride, *_ = rows[0]
    shapes = Counter([row.layout for row in rows])
    read_apart = sum(plan_reads(row, gap).nbytes * count for row, count in shapes.items())
    if any(row.dtype != first.dtype for row in shapes) or abs(stride) < width or read_apart * 2 < width:
        return []
    if read_apart >= 2 * tuning.LONG_WRITE * len(moves):
        return []  # rows this long are read apart at no cost, even from a disk
    # Each of very many parts would get a short write from every band. Fewer at a time get longer ones.
    short_writes = len(moves) * tuning.SHORT_WRITE > tuning.TILE and width * size > tuning.TILE
    if width > tuning.TILE or (short_writes and width >= tuning.SHORT_READ // 3):
        halves = [sweeps(half, shortest_row) for half in (moves[: len(moves) // 2], moves[len(moves) // 2 :])]
        return halves[0] + halves[1] if all(halves) else []
    pitch = stride if 0 <= stride - width <= gap else padded(width, first.dtype.bits // 8)
    budget = min(max(block_bytes(first), len(moves) * tuning.LONG_WRITE), tuning.TILE)
    count = min(max(1, (tuning.TILE if axis else budget) // pitch), size)
    if axis and count * prod(first.shape[axis + 1 :]) < rows[0].layout.numel:
        return []  # transposed parts: a band would trade short reads for even shorter writes
    bands = [range(at, min(at + count, size)) for at in range(0, size, count)]
    shares = (bands[turn :: tuning.WORKERS] for turn in range(tuning.WORKERS))
    return [partial(_sweep, moves, share, low, width, pitch, shortest_row) for share in shares if share]


def _sweep(
    moves: Sequence[Move], bands: Sequence[range], low: int, width: int, pitch: int, shortest_row: int
) -> None:
    """Bands of one length lie alike in the buffer, so the slices and arrays over it are made once."""
    extent, (size, stride) = moves[0].tensor.storage, outer_steps(moves[0].tensor.layout)
    assert isinstance(extent, Extent)
    stacks = list(_stacks(moves, tuning.BLOCK * size // len(bands[0])))
    buffer = blank(len(bands[0]) * pitch)
    for count, alike in groupby(bands, len):
        window = _Window(buffer[: count * pitch], count, pitch, low)
        servers = [_server(stack, window, shortest_row) for stack in stacks]
        for band in alike:
            first = extent.start + low + band.start * stride
            if pitch == stride:
                extent.source.read_runs((first,), (count - 1) * pitch + width, window.data)
            else:
                extent.source.read_runs(addresses(first, (count,), (stride,)), width, window.data)
            for serve in servers:
                serve(band.start)


class _Window(NamedTuple):
    data: memoryview
    rows: int
    pitch: int  # bytes from one row to the next
    offset: int  # of its first byte in the storage, for the first band

    def holding(self, layout: Layout) -> Layout:
        """A part's band, as it lies in here."""
        axis, strides = _first_row(layout).axis, list(layout.strides)
        strides[axis] = self.pitch * 8 // layout.dtype.bits
        shape = box_shape(_band(layout.shape, axis, self.rows))
        return Layout(layout.dtype, shape, tuple(strides), layout.offset - self.offset)


def _stacks(moves: Sequence[Move], most_bytes: int) -> Iterator[list[Move]]:
    """Neighbours of one shape at equal steps. numpy gathers such a stack in one call, not one for each."""
    stack = [moves[0]]
    for move in moves[1:]:
        layout, first = move.tensor.layout, stack[0].tensor.layout
        step = layout.offset - stack[-1].tensor.layout.offset
        regular = len(stack) == 1 or step == stack[1].tensor.layout.offset - first.offset
        whole_items = step * 8 % first.dtype.bits == 0
        if layout.alike(first) and regular and whole_items and len(stack) * first.nbytes < most_bytes:
            stack.append(move)
        else:
            yield stack
            stack = [move]
    yield stack


def _server(stack: Sequence[Move], window: _Window, shortest_row: int) -> Callable[[int], None]:
    """What writes this stack's share of the window, given the index at which the band in it starts."""
    layout = stack[0].tensor.layout
    output, part = dense(layout.dtype, layout.shape), window.holding(layout)
    place = boxed(output, whole_box(part.shape))
    per_index = output.strides[_first_row(layout).axis] * layout.dtype.bits // 8
    step = stack[1].tensor.layout.offset - layout.offset if len(stack) > 1 else 0

    if place.contiguous and row_bytes(part) >= shortest_row:
        starts, length = rows_of(part)
        shifts = (number * step for number in range(len(stack)))
        rows = [[window.data[at + shift : at + shift + length] for at in starts] for shift in shifts]

        def write_rows(index: int) -> None:
            for move, pieces in zip(stack, rows):
                with Writer(move.target) as writer:
                    writer.write(pieces, move.at + index * per_index)

        return write_rows

    from tensorcli.engine import arrays

    strides = (step * 8 // layout.dtype.bits, *part.strides)
    stacked = arrays.over(window.data, Layout(layout.dtype, (len(stack), *part.shape), strides, part.offset))
    places, nbytes = rows_of(place), part.nbytes

    def gather_and_write(index: int) -> None:
        data = arrays.as_buffer(stacked)
        for move, at in zip(stack, range(0, len(data), nbytes)):
            with Writer(move.target) as writer:
                writer.scatter(data[at : at + nbytes], move.at + index * per_index, *places)

    return gather_and_write
