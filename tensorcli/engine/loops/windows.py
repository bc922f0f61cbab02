"""The stored bytes under one block."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from math import prod
from typing import Any

from tensorcli.engine import tuning
from tensorcli.engine.blocks import block_bytes
from tensorcli.engine.reads import addresses, plan_reads, row_bytes, rows_of
from tensorcli.graph.node import View, crop
from tensorcli.kernel.layout import Layout
from tensorcli.kernel.regions import Box, Order, c_order, cut, grown, memory_order, whole_box
from tensorcli.storage.extents import Extent
from tensorcli.storage.sources import Memory

Allocate = Callable[[int], Any]  # gives a buffer of that many bytes


def one_buffer() -> Allocate:
    """Blocks of one size share it, which saves clearing a new one for each."""
    return lru_cache(maxsize=1)(bytearray)


def windows(
    view: View, allocate: Allocate, order: Order | None = None
) -> Iterator[tuple[Box, memoryview, Layout]]:
    """Read a view that lies over an extent: each box of it, a buffer, and its layout in that buffer.

    There is one window, unless the gaps that are read along with the data would make that too large.
    The bytes are read, not mapped: a map of a file that is then truncated ends the process with SIGBUS.
    """
    storage, layout = view.storage, view.layout
    assert isinstance(storage, Extent), "the planner spills what cannot be read at random"
    source, everything = storage.source, whole_box(layout.shape)
    if isinstance(source, Memory):
        yield everything, source.data, layout._replace(offset=storage.start + layout.offset)
        return
    # A transpose walks down the last axis. Where its rows are long, reading them apart pads them for free.
    long_rows = layout.shape and abs(layout.strides[-1]) * layout.dtype.bits // 8 >= tuning.SHORT_READ
    apart = len(layout.shape) - 1 if long_rows and not source.remote else None
    reads = plan_reads(layout, source.gap, apart)
    cost = reads.nbytes + 256 * prod(reads.shape)  # each read has its offset and its buffer as objects
    if cost > max(block_bytes(view), layout.nbytes * 5 // 4) and layout.numel > 1:
        count = min(layout.numel * block_bytes(view) // cost, layout.numel // 2)
        order = order or memory_order(layout.shape, layout.strides)
        for box in cut(everything, grown(layout.shape, order, count), order):
            for inner, buffer, in_buffer in windows(crop(view, box), allocate, order):
                moved = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, inner))
                yield moved, buffer, in_buffer
        return
    buffer = memoryview(allocate(reads.nbytes))
    source.read_runs(addresses(storage.start + reads.first, reads.shape, reads.steps), reads.length, buffer)
    yield everything, buffer, reads.in_buffer


def has_rows_of(view: View, shortest: int) -> bool:
    return isinstance(view.storage, Extent) and row_bytes(view.layout) >= shortest


def rows(view: View, allocate: Allocate) -> Iterator[list[memoryview]]:
    """Its bytes in order, as slices of the windows that they were read into. That needs no numpy."""
    for _, buffer, layout in windows(view, allocate, c_order(view.shape)):
        starts, length = rows_of(layout)
        yield [buffer[start : start + length] for start in starts]
