"""What makes a read trustworthy: no source changed under it, checksums hold, and casts ruin nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from tensorcli.engine import pages, workers
from tensorcli.storage.ranges import CheckedExtent, Extent, Member, Unreadable
from tensorcli.storage.sources import Source, close_files
from tensorcli.tensor import Computed, Tensor, leaves

_FLOATS = ("float", "complex")


def sources_of(tensors: Iterable[Tensor]) -> dict[Source, list[Tensor]]:
    """The sources that these tensors are read from, each with the views that lie over it."""
    views: dict[Source, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        for leaf in leaves(tensor):
            storage = leaf.storage
            if isinstance(storage, Extent):
                views[storage.source].append(leaf)
            elif isinstance(storage, Member):
                views[storage.stored.source].append(leaf)
            elif isinstance(storage, Unreadable):
                raise storage.error
    return views


@contextmanager
def reading(tensors: Iterable[Tensor], recheck: bool = True) -> Iterator[list[workers.Job]]:
    """Wraps all reading of these tensors. It gives the checks that they need, as jobs to run.

    It ends by checking that no source has changed, unless the caller will do that itself, later.
    """
    tensors = list(tensors)
    views = sources_of(tensors)
    members: dict[Member, None] = {}
    for source, group in views.items():
        if source.remote:
            source.expect(map(_span_in_source, group))
        else:
            members |= {
                view.storage.member: None for view in group if isinstance(view.storage, CheckedExtent)
            }
    checks: list[workers.Job] = [partial(check_crc, member) for member in members if not member.sound]
    if casts := _float_casts(tensors):
        from tensorcli.engine import underflow

        checks += underflow.checks(casts)
    try:
        yield checks
    finally:
        close_files()
        pages.release()
    if recheck:
        for source in views:
            source.check_unchanged()


def _float_casts(tensors: list[Tensor]) -> dict[Computed, None]:
    """Those that they are made with, and that may not lose values."""
    found: dict[Computed, None] = {}
    waiting = tensors[::-1]
    while waiting:
        tensor = waiting.pop()
        if isinstance(storage := tensor.storage, Computed) and tensor.nbytes:
            waiting += storage.parts
            old, new = storage.parts[0].layout.dtype, storage.layout.dtype
            if not storage.lossy and old.name != new.name and old.kind in _FLOATS and new.kind in _FLOATS:
                found[storage] = None
    return found


def crc_checked(tensor: Tensor) -> Tensor:
    """A remote member is checked as it streams in, not fetched twice. A small slice of one is not checked."""
    storage = tensor.storage
    if isinstance(storage, CheckedExtent) and storage.source.remote and 2 * tensor.nbytes > storage.size:
        return Tensor(storage.member, tensor.layout)
    return tensor


def _span_in_source(tensor: Tensor) -> tuple[int, int]:
    storage = tensor.storage
    if isinstance(storage, Member):
        return storage.stored.start, storage.stored.start + storage.stored.size
    assert isinstance(storage, Extent)
    low, high = tensor.layout.span()
    return storage.start + low, storage.start + high


def check_crc(member: Member) -> None:
    for _ in member.chunks():
        workers.advance(0)
