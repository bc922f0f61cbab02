"""What a copy is made of. A move puts a view, in C order, at an offset of a file that already exists."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, NoReturn, Protocol

from tensorcli.engine.workers import advance
from tensorcli.errors import about
from tensorcli.graph.node import Node, View, bytes_of
from tensorcli.graph.pushdown import in_sequence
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
    for whole, at in placed:
        for view in (whole,) if whole.unbroken and whole.nbytes else map(_simplest, in_sequence(whole)):
            moves.append(Move(view, target, at))
            at += view.nbytes
    return list(_in_runs(moves))


def moves_in_order(views: Sequence[View]) -> list[Move]:
    """For views that go end to end, and to no file."""
    return moves_of(zip(views, accumulate((view.nbytes for view in views), initial=0)), Target("", ""))


def _simplest(view: View) -> View:
    view = crc_checked(view)
    if isinstance(view.storage, Node) or view.layout.contiguous:
        return view
    return View(view.storage, view.layout.merged())


def _in_runs(moves: list[Move]) -> Iterator[Move]:
    first, source, start, size = None, None, 0, 0  # a range that the next move may lengthen

    def run(first: Move) -> Move:
        if source is None or size == first.view.nbytes:
            return first
        return first._replace(view=bytes_of(Extent(source, start, size)))

    for move in moves:
        view, _, at = move
        storage = view.storage
        own = storage.source if isinstance(storage, Extent) and view.layout.contiguous else None
        offset = view.file_offset or 0
        if first and own and own is source and offset - start == at - first.at == size:
            size += view.nbytes
            continue
        if first:
            yield run(first)
        first, source, start, size = move, own, offset, view.nbytes
    if first:
        yield run(first)


def crc_checked(view: View) -> View:
    """A remote member is checked as it streams in, not fetched twice. A small slice of one is not checked."""
    storage = view.storage
    if isinstance(storage, CheckedExtent) and storage.source.remote and 2 * view.nbytes > storage.size:
        return View(storage.member, view.layout)
    return view
