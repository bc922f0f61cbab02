"""The sweep route: parts of one storage that interleave, such as columns, are served from one read of it.

The parts have one outer axis. A band is a range of that axis, and its window holds, for each index in the
range, the bytes from the first part to the last.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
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
from tensorcli.errors import TensorError
from tensorcli.kernel.dtypes import DType
from tensorcli.kernel.layout import Layout, Shape, dense
from tensorcli.storage.ranges import Extent
from tensorcli.storage.sources import LocalSource
from tensorcli.storage.system import blank, is_cached, map_for_kernel

# Writes some parts' share of a band, given the index at which the band starts, and its window's bytes.
Server = Callable[[int, memoryview], None]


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


class _Window(NamedTuple):
    offset: int  # of its first byte in the storage, for the first band
    width: int  # bytes of a row
    pitch: int  # bytes from one row to the next
    mapped: bool  # only if every part's rows go to pwritev as they are

    def holding(self, layout: Layout, rows: int) -> Layout:
        """A part's band, as it lies in here."""
        axis, strides = _first_row(layout).axis, list(layout.strides)
        strides[axis] = self.pitch * 8 // layout.dtype.bits
        shape = box_shape(_band(layout.shape, axis, rows))
        return Layout(layout.dtype, shape, tuple(strides), layout.offset - self.offset)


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
    mapped = pitch == stride and _worth_mapping(first.storage, set(rows))
    least = 2 * tuning.BLOCK if mapped else block_bytes(first)  # a map costs more to set up
    budget = min(max(least, len(moves) * tuning.LONG_WRITE), tuning.TILE)
    count = min(max(1, (tuning.TILE if axis else budget) // pitch), size)
    if axis and count * prod(first.shape[axis + 1 :]) < rows[0].layout.numel:
        return []  # transposed parts: a band would trade short reads for even shorter writes
    bands = [range(at, min(at + count, size)) for at in range(0, size, count)]
    shares = (bands[turn :: tuning.WORKERS] for turn in range(tuning.WORKERS))
    window = _Window(low, width, pitch, mapped)
    return [partial(_sweep, moves, share, window, shortest_row) for share in shares if share]


def _worth_mapping(extent: Extent, rows: set[_Row]) -> bool:
    """Short rows take longer to slice from each new map than to copy, and a cold disk is faster read."""
    long_rows = all(row.axis == 0 and row_bytes(row.layout) >= tuning.MAPPED_ROW for row in rows)
    if not long_rows or not isinstance(extent.source, LocalSource):
        return False
    held = extent.source.descriptor()
    return is_cached(held.fd, extent.start + extent.size // 2)


def _sweep(moves: Sequence[Move], bands: Sequence[range], window: _Window, shortest_row: int) -> None:
    """Bands of one length lie alike in the window, so their slices and layouts are worked out once."""
    extent, (size, stride) = moves[0].tensor.storage, outer_steps(moves[0].tensor.layout)
    assert isinstance(extent, Extent)
    stacks = list(_stacks(moves, tuning.BLOCK * size // len(bands[0])))
    whole_buffer = blank(len(bands[0]) * window.pitch)
    for count, alike in groupby(bands, len):
        buffer, span = whole_buffer[: count * window.pitch], (count - 1) * window.pitch + window.width
        servers = [_server(stack, window, buffer, shortest_row) for stack in stacks]
        for band in alike:
            first = extent.start + window.offset + band.start * stride
            if window.mapped and _served_from_map(servers, band, Extent(extent.source, first, span)):
                continue
            if window.pitch == stride:
                extent.source.read_runs((first,), span, buffer)
            else:
                extent.source.read_runs(addresses(first, (count,), (stride,)), window.width, buffer)
            for serve in servers:
                serve(band.start, buffer)


def _served_from_map(servers: Sequence[Server], band: range, extent: Extent) -> bool:
    """One copy in place of two. After False, a plain read does the work or names the fault."""
    assert isinstance(extent.source, LocalSource)
    held = extent.source.descriptor()
    with suppress(OSError, ValueError, TensorError):
        data = map_for_kernel(held.fd, extent.start, extent.size)
        for serve in servers:
            serve(band.start, data)
        return True
    return False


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


def _server(stack: Sequence[Move], window: _Window, buffer: memoryview, shortest_row: int) -> Server:
    layout = stack[0].tensor.layout
    output, part = dense(layout.dtype, layout.shape), window.holding(layout, len(buffer) // window.pitch)
    place = boxed(output, whole_box(part.shape))
    per_index = output.strides[_first_row(layout).axis] * layout.dtype.bits // 8
    step = stack[1].tensor.layout.offset - layout.offset if len(stack) > 1 else 0

    if place.contiguous and row_bytes(part) >= shortest_row:
        starts, length = rows_of(part)
        shifts = (number * step for number in range(len(stack)))
        rows = [[slice(at + shift, at + shift + length) for at in starts] for shift in shifts]

        def rows_in(data: memoryview) -> list[list[memoryview]]:
            return [list(map(data.__getitem__, slices)) for slices in rows]

        in_buffer = rows_in(buffer)

        def write_rows(index: int, data: memoryview) -> None:
            for move, pieces in zip(stack, in_buffer if data is buffer else rows_in(data)):
                with Writer(move.target) as writer:
                    writer.write(pieces, move.at + index * per_index)

        return write_rows

    from tensorcli.engine import arrays

    strides = (step * 8 // layout.dtype.bits, *part.strides)
    stacked = Layout(layout.dtype, (len(stack), *part.shape), strides, part.offset)
    places, nbytes = rows_of(place), part.nbytes

    def gather_and_write(index: int, data: memoryview) -> None:
        gathered = arrays.as_buffer(arrays.over(data, stacked))
        for move, at in zip(stack, range(0, len(gathered), nbytes)):
            with Writer(move.target) as writer:
                writer.scatter(gathered[at : at + nbytes], move.at + index * per_index, *places)

    return gather_and_write
