"""Runs that may replace files take turns in a folder, so that their sets of files do not interleave."""

import fcntl
import os
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress

from tensorcli.errors import TensorError

_LOCK_SECONDS = 60
_MOST_LOCKS = 64  # each holds a descriptor


class Turns(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._held: set[str] = set()

    def take_all(self, folders: Collection[str]) -> None:
        """Every run takes real paths in one order, so no two wait for each other."""
        for folder in sorted({os.path.commonpath(list(folders)), *folders})[:_MOST_LOCKS]:
            self.take(folder)

    def take(self, folder: str) -> None:
        if folder in self._held:
            return
        self._held.add(folder)
        with suppress(OSError):  # the folder may be unreadable, or on a filesystem without locks
            fd = os.open(folder, os.O_RDONLY)
            self.callback(os.close, fd)
            deadline = time.monotonic() + _LOCK_SECONDS
            while not _try_lock(fd):
                if time.monotonic() > deadline:
                    raise TensorError(f"another process has held a lock on {folder} for {_LOCK_SECONDS} s")
                time.sleep(0.01)


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
