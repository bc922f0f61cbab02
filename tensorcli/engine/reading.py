"""What makes a read trustworthy: no source changed under it, checksums hold, and casts ruin nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from tensorcli.engine import pages, workers
from tensorcli.graph.elementwise import Cast, Map
from tensorcli.graph.node import Node, View, leaves, views_under
from tensorcli.graph.pushdown import is_plain_cast, pushed
from tensorcli.storage.extents import Extent, Unreadable
from tensorcli.storage.members import CheckedExtent, Member, found_sound
from tensorcli.storage.pipes import Pipe
from tensorcli.storage.sources import Source, close_files

_FLOATS = ("float", "complex")
Sources = dict[Source, list[View]]


def sources_of(views: Iterable[View]) -> Sources:
    """The sources that these views are read from, each with the stored views that lie over it."""
    found: Sources = defaultdict(list)
    for view in views:
        for leaf in leaves(view):
            storage = leaf.storage
            if isinstance(storage, Extent):
                found[storage.source].append(leaf)
            elif isinstance(storage, Member):
                found[storage.stored.source].append(leaf)
            elif isinstance(storage, Unreadable):
                raise storage.error
    return found


@contextmanager
def reading(
    views: Iterable[View], recheck: bool = True, to_the_end: bool = True
) -> Iterator[list[workers.Job]]:
    """Wraps all reading of these views. It gives the checks that they need, as jobs to run.

    It ends by checking that no source has changed, unless the caller will do that itself, later. A pipe is
    then read to its end, unless the caller wanted only a look.
    """
    views = list(map(pushed, views))
    sources = sources_of(views)
    for source, group in sources.items():
        if source.remote:
            source.expect(map(_span_in_source, group))
    with ExitStack() as stack:
        stack.callback(pages.release)
        stack.callback(close_files)
        if counts := _float_casts(views):
            stack.enter_context(_watching(counts))
        yield [partial(check_crc, member) for member in unchecked_members(sources)]
        for source in sources:
            if isinstance(source, Pipe) and to_the_end:
                source.finish()
    for source in sources if recheck else ():
        source.check_unchanged()


def unchecked_members(sources: Sources) -> list[Member]:
    """Stored members, whose CRC takes a read of its own."""
    storages = (view.storage for source, views in sources.items() if not source.remote for view in views)
    members = dict.fromkeys(storage.member for storage in storages if isinstance(storage, CheckedExtent))
    return [member for member in members if member not in found_sound]


def pipes_under(views: Iterable[View]) -> list[Pipe]:
    return [source for source in sources_of(views) if isinstance(source, Pipe)]


def keep_pipes(views: Iterable[View]) -> None:
    """For views that are looked at now, and written later."""
    for pipe in pipes_under(views):
        pipe.keep([(0, pipe.size)])


def _float_casts(views: Sequence[View]) -> dict[Cast, int]:
    """The casts among floats that may not lose values, and how many values each will be given."""
    counts: dict[Cast, int] = {}
    for view in views:
        if not isinstance(view.storage, Node) or not view.nbytes:
            continue
        for part in (view,) if is_plain_cast(view) else views_under(view):
            if isinstance(node := part.storage, Map):
                for cast in node.casts:
                    if cast.may_refuse and cast.source.kind in _FLOATS and cast.target.kind in _FLOATS:
                        counts[cast] = counts.get(cast, 0) + node.layout.numel
    return counts


@contextmanager
def _watching(counts: Mapping[Cast, int]) -> Iterator[None]:
    from tensorcli.engine.loops import underflow
    from tensorcli.engine.values import blocks_of

    ledger = underflow.Ledger(counts, lambda whole: None if pipes_under([whole]) else blocks_of(whole))
    outer = underflow.ledger.get()
    underflow.ledger.set(ledger)
    try:
        yield
        ledger.close()
    finally:
        underflow.ledger.set(outer)


def _span_in_source(view: View) -> tuple[int, int]:
    storage = view.storage
    if isinstance(storage, Member):
        return storage.stored.start, storage.stored.start + storage.stored.size
    assert isinstance(storage, Extent)
    low, high = view.layout.span()
    return storage.start + low, storage.start + high


def check_crc(member: Member) -> None:
    for _ in member.chunks():
        workers.advance(0)
