"""Where a copy goes: a tensor in C order, at an offset of a file that already exists."""

import os
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from tensorcli.engine.workers import advance
from tensorcli.errors import about
from tensorcli.storage import system
from tensorcli.storage.sources import LocalSource
from tensorcli.storage.system import Buffer
from tensorcli.tensor import Tensor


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
    tensor: Tensor
    target: Target
    at: int
