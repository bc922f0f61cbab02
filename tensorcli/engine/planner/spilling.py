"""What has to be written to scratch space before it can be read. A spill's bytes are a view's, in C order."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tensorcli.engine import tuning
from tensorcli.engine.blocks import bytes_read, bytes_read_for, reads_in_order
from tensorcli.engine.moves import Move, Target, crc_checked, moves_of
from tensorcli.graph.node import Node, View, bytes_of, leaves, with_leaves
from tensorcli.graph.pushdown import terminals, with_terminals
from tensorcli.kernel.layout import Layout, dense
from tensorcli.storage.extents import Extent, Storage
from tensorcli.storage.members import Member
from tensorcli.storage.sources import Scratch

_Key = tuple[Storage, Layout]


class Staging(NamedTuple):
    spills: Sequence[Move]  # to be copied first
    views: Sequence[View]  # the same values as were asked for, read from those where need be


def spilled(views: Sequence[View]) -> Staging:
    """Each of them whole, in one scratch file."""
    scratch = Scratch()
    extents = [Extent(scratch, scratch.reserve(view.nbytes), view.nbytes) for view in views]
    moves = moves_of(
        [(view, extent.start) for view, extent in zip(views, extents)], Target(scratch.place, scratch)
    )
    return Staging(
        moves, [View(extent, dense(view.dtype, view.shape)) for view, extent in zip(views, extents)]
    )


def for_random_reads(views: Sequence[View]) -> Staging:
    """A member inflates only in order. And a node is made in C order for a view that stays on top of it."""
    members = {storage: None for view in views for storage in _members_under(view)}
    return _standing_in(views, members, [part for view in views for part in _transposed_beneath(view)])


def for_ordered_reads(view: View) -> Staging:
    """Each block of a large transpose would read the whole source."""
    return for_random_reads([view]) if reads_in_order(view) else spilled([view])


def for_streaming(view: View) -> Staging:
    """For its bytes, from the first to the last."""
    comes_in_order = view.whole if isinstance(view.storage, Member) else view.unbroken
    return Staging((), [view]) if comes_in_order else for_ordered_reads(view)


def for_reading_one_by_one(views: Sequence[View]) -> Staging:
    """What they share, and each would read again: a member, or the rows that they are columns of."""
    broken = [view for view in views if view.nbytes and not view.unbroken]
    members = _sharing(crc_checked(leaf) for view in broken for leaf in leaves(view))
    columns = _sharing(part for view in broken for part in terminals(view))
    return _standing_in(
        views,
        [s for s, parts in members.items() if isinstance(s, Member) and not all(p.whole for p in parts)],
        [
            part
            for s, parts in columns.items()
            if isinstance(s, Extent | Node) and _crowd(s, parts)
            for part in parts
        ],
    )


def _sharing(views: Iterable[View]) -> dict[Storage, list[View]]:
    users: dict[Storage, list[View]] = defaultdict(list)
    for view in views:
        users[view.storage].append(view)
    return {storage: parts for storage, parts in users.items() if len(parts) > 1}


def _crowd(storage: Extent | Node, parts: Sequence[View]) -> bool:
    """Whether reading them apart costs far more than one sweep, and writing and reading what that gives."""
    swept = bytes_read_for(storage, storage.size) + 2 * sum(part.nbytes for part in parts)
    return sum(map(bytes_read, parts)) > 3 * swept + tuning.JOB


def _members_under(view: View) -> Iterator[Storage]:
    storages = (crc_checked(leaf).storage for leaf in (leaves(view) if view.nbytes else ()))
    return (storage for storage in storages if isinstance(storage, Member))


def _transposed_beneath(view: View) -> Iterator[View]:
    for part in terminals(view) if isinstance(view.storage, Node) and view.nbytes else ():
        if isinstance(part.storage, Node):
            yield from (leaf for leaf in leaves(part) if not reads_in_order(leaf))


def _standing_in(views: Sequence[View], storages: Collection[Storage], parts: Sequence[View]) -> Staging:
    """With scratch space in place of those whole storages, and of those parts of the views."""
    if not storages and not parts:
        return Staging((), views)
    distinct: dict[_Key, View] = {(part.storage, part.layout): part for part in parts}
    spills, copies = spilled([*distinct.values(), *map(bytes_of, storages)])
    for_part = dict(zip(distinct, copies))
    for_storage = {storage: copy.storage for storage, copy in zip(storages, copies[len(distinct) :])}

    def stand_in(part: View) -> View:
        if copy := for_part.get((part.storage, part.layout)):
            return copy
        storage = for_storage.get(crc_checked(part).storage)
        return part if storage is None else View(storage, part.layout)

    if any(isinstance(part.storage, Node) for part in parts):
        views = [with_terminals(view, stand_in) if view.nbytes else view for view in views]
    return Staging(spills, with_leaves(views, stand_in))
