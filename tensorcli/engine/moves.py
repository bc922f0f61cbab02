"""What a copy is made of. A move puts a view, in C order, at an offset of a file that already exists."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple, NoReturn, Protocol

from tensorcli.engine.workers import advance
from tensorcli.errors import about
from tensorcli.graph.node import Node, View, bytes_of
from tensorcli.graph.pushdown import in_sequence, is_plain_cast
from tensorcli.kernel.layout import Layout
from tensorcli.storage import system
from tensorcli.storage.extents import Extent
from tensorcli.storage.members import CheckedExtent
from tensorcli.storage.sources import LocalSource
from tensorcli.storage.system import Buffer


class Target(NamedTuple):
    name: str  # for messages: what the user asked for, not the temporary file
    where: str | LocalSource


class Writer:
    """An open target. Each job opens its own, so that a run may write any number of files."""

    __slots__ = ("fd", "target")

    def __init__(self, target: Target) -> None:
        self.target = target

    def __enter__(self) -> "Writer":
        where = self.target.where
        try:
            self.fd = os.open(where, os.O_RDWR) if isinstance(where, str) else os.dup(where.descriptor().fd)
        except OSError as error:
            self._fail(error)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            os.close(self.fd)
        except OSError as late:  # a network filesystem reports a full disk here
            error = late
        if isinstance(error, OSError):
            self._fail(error)

    def _fail(self, error: OSError) -> NoReturn:
        """Not a `with` around each call: a wide split opens its targets many thousands of times."""
        with about(self.target.name):
            raise error

    def write(self, buffers: Sequence[Buffer], at: int) -> int:
        nbytes = system.write_at(self.fd, buffers, at)
        advance(nbytes)
        return nbytes

    def scatter(self, data: memoryview, at: int, starts: Sequence[int], length: int) -> None:
        """Write `data` as rows of that length, each at `at` plus its start."""
        done = 0
        for start in starts:
            done += system.write_one(self.fd, data[done : done + length], at + start)
        advance(len(data))


class Move(NamedTuple):
    view: View  # pushed down
    target: Target
    at: int


class Task(Protocol):
    @property
    def moves(self) -> Sequence[Move]: ...

    def bytes_read(self) -> int: ...

    def run(self) -> None: ...


def moves_of(placed: Iterable[tuple[View, int]], target: Target) -> list[Move]:
    """Take apart what is joined end to end, and join what is end to end in both source and target."""
    moves: list[Move] = []
    source, start, size = None, 0, 0  # the last move's range, which the next may lengthen

    def end_range() -> None:
        if source and size > moves[-1].view.nbytes:
            moves[-1] = moves[-1]._replace(view=bytes_of(Extent(source, start, size)))

    for whole, at in placed:
        is_simple = whole.nbytes and (whole.unbroken or is_plain_cast(whole))
        for view in (whole,) if is_simple else map(_simplest, in_sequence(whole)):
            storage, own, offset = view.storage, None, 0
            if isinstance(storage, Extent) and view.layout.contiguous:
                own, offset = storage.source, storage.start + view.layout.offset
            if own and own is source and offset - start == at - moves[-1].at == size:
                size += view.nbytes
            else:
                end_range()
                moves.append(Move(view, target, at))
                source, start, size = own, offset, view.nbytes
            at += view.nbytes
    end_range()
    return moves


def moves_in_order(views: Sequence[View]) -> list[Move]:
    """For views that go end to end, and to no file."""
    return moves_of(zip(views, accumulate((view.nbytes for view in views), initial=0)), Target("", ""))


_merged = lru_cache(maxsize=64)(Layout.merged)


def _simplest(view: View) -> View:
    view = crc_checked(view)
    if isinstance(view.storage, Node) or view.layout.contiguous:
        return view
    merged = _merged(view.layout)
    return view if merged.shape == view.shape else View(view.storage, merged)


def crc_checked(view: View) -> View:
    """A remote member is checked as it streams in, not fetched twice. A small slice of one is not checked."""
    storage = view.storage
    if isinstance(storage, CheckedExtent) and storage.source.remote and 2 * view.nbytes > storage.size:
        return View(storage.member, view.layout)
    return view
