"""Tensors in blocks: what shape of block suits a tensor, and the bytes under one block."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, TypeVar

from tensorcli.engine import tuning
from tensorcli.engine.boxes import (
    Box,
    Order,
    addresses,
    box_shape,
    boxed,
    c_order,
    covering,
    cut,
    grown,
    memory_order,
    plan_reads,
    whole_box,
)
from tensorcli.kernel.layout import Layout, Shape
from tensorcli.storage.ranges import Extent
from tensorcli.tensor import Computed, Tensor, leaves

T = TypeVar("T")
Allocate = Callable[[int], Any]  # gives a buffer of that many bytes


def crop(tensor: Tensor, box: Box) -> Tensor:
    """A box of the tensor. Of a computed one, it is computed from only the parts that the box meets."""
    storage = tensor.storage
    if box_shape(box) == tensor.shape:
        return tensor
    if not isinstance(storage, Computed):
        return Tensor(storage, boxed(tensor.layout, box))
    if len(storage.parts) == 1:
        return storage.of([crop(storage.parts[0], box)]).tensor()
    axis, edges = storage.axis, storage.edges
    start, stop = box[axis].start, box[axis].stop
    parts = []
    for number in range(bisect_right(edges, start) - 1, bisect_left(edges, stop)):
        low, high = edges[number], edges[number + 1]
        side = slice(max(start, low) - low, min(stop, high) - low)
        parts.append(crop(storage.parts[number], (*box[:axis], side, *box[axis + 1 :])))
    return storage.of(parts).tensor()


def item_bytes(tensor: Tensor) -> int:
    """The widest that an element is, on its way from its source."""
    return max(-(-part.dtype.bits // 8) for part in (tensor, *leaves(tensor))) or 1


def source_orders(tensor: Tensor) -> list[Order]:
    return list(dict.fromkeys(memory_order(leaf.shape, leaf.layout.strides) for leaf in leaves(tensor)))


def as_it_lies(tensor: Tensor) -> Tensor:
    """For work to which order does not matter: its axes in the order that they have on the disk."""
    if isinstance(tensor.storage, Computed) or tensor.dtype.packed:
        return tensor
    return tensor.permute(source_orders(tensor)[0])


def block_bytes(tensor: Tensor) -> int:
    """Larger when each read is a request, or when every block needs a read from each of many parts."""
    parts = [leaf.storage for leaf in leaves(tensor)]
    if any(isinstance(part, Extent) and part.source.remote for part in parts):
        return tuning.REMOTE_BLOCK
    return max(tuning.BLOCK, min(len(parts) * 4 * tuning.SHORT_READ, tuning.WINDOW))


def _long_reads(tensor: Tensor) -> Shape:
    """The smallest extents that have no short read."""
    count = tuning.SHORT_READ // item_bytes(tensor)
    return covering(grown(tensor.shape, order, count) for order in source_orders(tensor))


def tile_extents(tensor: Tensor) -> Shape | None:
    """The smallest tile with long reads and long writes. None if every tile in memory has short ones."""
    shape, item, reads = tensor.shape, item_bytes(tensor), _long_reads(tensor)
    order, most = c_order(shape), max(tuning.TILE // item, 1)

    def with_writes_of(nbytes: int) -> int:
        return prod(covering([reads, grown(shape, order, nbytes // item)]))

    if with_writes_of(tuning.SHORT_WRITE) > most:
        return None
    count = max(block_bytes(tensor) // item, with_writes_of(tuning.LONG_WRITE))
    return grown(shape, order, min(count, most), reads)


def ordered_extents(tensor: Tensor, item: int | None = None) -> Shape:
    """Extents of blocks that follow one another in C order, and that cover a tile if one fits."""
    shape, item = tensor.shape, item or item_bytes(tensor)
    count = block_bytes(tensor) // item
    return grown(shape, c_order(shape), max(count, _c_order_count(tensor) or 0))


def reads_in_order(tensor: Tensor) -> bool:
    """Whether going through it in C order reads each source in long runs."""
    return _c_order_count(tensor) is not None


def _c_order_count(tensor: Tensor) -> int | None:
    """The elements in a C-order block that has long reads, if such a block fits in memory."""
    shape, item, reads = tensor.shape, item_bytes(tensor), _long_reads(tensor)
    first = next((axis for axis, size in enumerate(reads) if size > 1), None)
    count = 1 if first is None else reads[first] * prod(shape[first + 1 :])
    return count if count <= max(tuning.WINDOW // item, 1) else None


def in_jobs(boxes: Sequence[T], nbytes: int) -> list[Sequence[T]]:
    """Neighbouring boxes in groups: enough groups to keep every thread busy to the end."""
    jobs = max(nbytes // tuning.JOB, 4 * tuning.WORKERS)
    size = max(1, len(boxes) // jobs)
    return [boxes[at : at + size] for at in range(0, len(boxes), size)]


def windows(
    tensor: Tensor, allocate: Allocate, order: Order | None = None
) -> Iterator[tuple[Box, memoryview, Layout]]:
    """Read a tensor that lies over an extent: each box of it, a buffer, and its layout in that buffer.

    There is one window, unless the gaps that are read along with the data would make that too large.
    The bytes are read, not mapped: a map of a file that is then truncated ends the process with SIGBUS.
    """
    storage, layout = tensor.storage, tensor.layout
    assert isinstance(storage, Extent), "stage a tensor before reading it in blocks"
    source, everything = storage.source, whole_box(layout.shape)
    # A transpose walks down the last axis. Where its rows are long, reading them apart pads them for free.
    long_rows = layout.shape and abs(layout.strides[-1]) * layout.dtype.bits // 8 >= tuning.SHORT_READ
    apart = len(layout.shape) - 1 if long_rows and not source.remote else None
    reads = plan_reads(layout, source.gap, apart)
    cost = reads.nbytes + 256 * prod(reads.shape)  # each read has its offset and its buffer as objects
    if cost > max(block_bytes(tensor), layout.nbytes * 5 // 4) and layout.numel > 1:
        count = min(layout.numel * block_bytes(tensor) // cost, layout.numel // 2)
        order = order or memory_order(layout.shape, layout.strides)
        for box in cut(everything, grown(layout.shape, order, count), order):
            for inner, buffer, in_buffer in windows(crop(tensor, box), allocate, order):
                moved = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, inner))
                yield moved, buffer, in_buffer
        return
    buffer = memoryview(allocate(reads.nbytes))
    source.read_runs(addresses(storage.start + reads.first, reads.shape, reads.steps), reads.length, buffer)
    yield everything, buffer, reads.in_buffer
