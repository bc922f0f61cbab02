"""What shape of block suits a view that has been pushed down. Arithmetic only."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import TypeVar

from tensorcli.engine import tuning
from tensorcli.engine.reads import plan_reads
from tensorcli.graph.node import Node, View, leaves
from tensorcli.graph.pushdown import pushed, terminals
from tensorcli.kernel.layout import Shape
from tensorcli.kernel.regions import Box, Order, c_order, covering, cut, grown, memory_order, whole_box
from tensorcli.kernel.view import permute
from tensorcli.storage.extents import Extent
from tensorcli.storage.members import Member

T = TypeVar("T")


def item_bytes(view: View) -> int:
    """The widest that an element is, on its way from its source."""
    return max([-(-part.dtype.bits // 8) for part in (view, *leaves(view))]) or 1


def source_orders(view: View) -> list[Order]:
    return list(dict.fromkeys(memory_order(part.shape, part.layout.strides) for part in terminals(view)))


def as_it_lies(view: View) -> View:
    """For work to which order does not matter: its axes in the order that they have on the disk."""
    return permuted(view, source_orders(view)[0]) if view.nbytes else view


def permuted(view: View, order: Order) -> View:
    return view if order == c_order(view.shape) else pushed(View(view.storage, permute(view.layout, order)))


def block_bytes(view: View) -> int:
    """Larger when each read is a request, or when every block needs a read from each of many parts."""
    parts = [leaf.storage for leaf in leaves(view)]
    if any(isinstance(part, Extent) and part.source.remote for part in parts):
        return tuning.REMOTE_BLOCK
    return max(tuning.BLOCK, min(len(parts) * 4 * tuning.SHORT_READ, tuning.WINDOW))


def _long_reads(view: View) -> Shape:
    """The smallest extents that have no short read."""
    count = tuning.SHORT_READ // item_bytes(view)
    return covering(grown(view.shape, order, count) for order in source_orders(view))


def tile_extents(view: View) -> Shape | None:
    """The smallest tile with long reads and long writes. None if every tile in memory has short ones."""
    shape, item, reads = view.shape, item_bytes(view), _long_reads(view)
    order, most = c_order(shape), max(tuning.TILE // item, 1)

    def with_writes_of(nbytes: int) -> int:
        return prod(covering([reads, grown(shape, order, nbytes // item)]))

    if with_writes_of(tuning.SHORT_WRITE) > most:
        return None
    count = max(block_bytes(view) // item, with_writes_of(tuning.LONG_WRITE))
    return grown(shape, order, min(count, most), reads)


def ordered_extents(view: View, item: int | None = None) -> Shape:
    """Extents of blocks that follow one another in C order, and that cover a tile if one fits."""
    shape, item = view.shape, item or item_bytes(view)
    count = block_bytes(view) // item
    return grown(shape, c_order(shape), max(count, _c_order_count(view) or 0))


def ordered_boxes(view: View) -> Iterator[Box]:
    return cut(whole_box(view.shape), ordered_extents(view))


def reads_in_order(view: View) -> bool:
    """Whether going through it in C order reads each source in long runs."""
    return _c_order_count(view) is not None


def _c_order_count(view: View) -> int | None:
    """The elements in a C-order block that has long reads, if such a block fits in memory."""
    shape, item, reads = view.shape, item_bytes(view), _long_reads(view)
    first = next((axis for axis, size in enumerate(reads) if size > 1), None)
    count = 1 if first is None else reads[first] * prod(shape[first + 1 :])
    return count if count <= max(tuning.WINDOW // item, 1) else None


def in_jobs(boxes: Sequence[T], nbytes: int) -> list[Sequence[T]]:
    """Neighbouring boxes in groups: enough groups to keep every thread busy to the end."""
    jobs = max(nbytes // tuning.JOB, 4 * tuning.WORKERS)
    size = max(1, len(boxes) // jobs)
    return [boxes[at : at + size] for at in range(0, len(boxes), size)]


def gap_of(storage: Extent | Node) -> int:
    return storage.source.gap if isinstance(storage, Extent) else tuning.COMPUTED_GAP


def bytes_read_for(storage: Extent | Node, nbytes: int) -> int:
    """What that many bytes of the storage take from the sources."""
    if isinstance(storage, Extent):
        return nbytes
    return sum(map(bytes_read, storage.inputs)) * nbytes // storage.size


def bytes_read(view: View) -> int:
    """What reading it takes from its sources, with the gaps that are read across."""
    total = 0
    for part in terminals(view):
        storage, layout = part.storage, part.layout.as_bytes() if part.dtype.packed else part.layout
        if isinstance(storage, Node) or (isinstance(storage, Extent) and not layout.contiguous):
            total += bytes_read_for(storage, plan_reads(layout, gap_of(storage)).fetched)
        else:
            total += storage.stored.size if isinstance(storage, Member) else part.nbytes
    return total
