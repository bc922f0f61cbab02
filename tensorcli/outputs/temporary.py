"""Outputs are written under hidden names beside their final ones. However a run ends, those are removed."""

import errno
import os
import signal
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from tensorcli.errors import about
from tensorcli.outputs.plan import Output
from tensorcli.storage import system
from tensorcli.storage.hidden import new_name

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM until the block is over. Only the main thread is ever interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: list[int] = []
    ours = [number for number in STOP_SIGNALS if signal.getsignal(number) is not None]
    before = [signal.signal(number, lambda number, frame: arrived.append(number)) for number in ours]
    try:
        yield
    finally:
        for number, handler in zip(ours, before):
            signal.signal(number, handler)
        for waiting in arrived[:1]:
            signal.raise_signal(waiting)


def kept_mode(output: Output) -> int | None:
    old = output.predecessor
    return stat.S_IMODE(old.st_mode) if old and stat.S_ISREG(old.st_mode) else None


def remove_files(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)


class Temporaries:
    def __init__(self) -> None:
        self.run = new_name("-")
        self.files: set[str] = set()
        self._numbers = count()
        self._folders: set[str] = {""}
        self._made: list[str] = []

    def __enter__(self) -> "Temporaries":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with uninterrupted():
            remove_files(self.files)
            for folder in reversed(self._made if error else ()):
                with suppress(OSError):
                    os.rmdir(folder)

    def name_beside(self, path: str) -> str:
        """It is recorded before it exists, so that no interruption can come between the two."""
        folder = path[: path.rfind("/") + 1]
        self._make_folder(folder)
        self.files.add(name := f"{folder}{self.run}{next(self._numbers)}.tmp")
        return name

    def _make_folder(self, folder: str) -> None:
        if folder not in self._folders and not os.path.isdir(folder):
            self._make_folder(folder[: folder.rstrip("/").rfind("/") + 1])
            self._made.append(folder)
            with about(folder), suppress(FileExistsError):
                os.mkdir(folder)
        self._folders.add(folder)


def create(path: str, output: Output, access: int = os.O_RDWR) -> int:
    """Open a new file that is never readable by more people than the one that it replaces."""
    mode = kept_mode(output)
    return os.open(
        path, access | os.O_CREAT | os.O_EXCL, output.mode if mode is None else mode & 0o707 | 0o600
    )


def make_durable(output: Output, path: str) -> None:
    """Synced before the rename, or a power cut could leave the name with neither the old nor the new."""
    with about(output.path):
        system.sync(path)
        if output.predecessor and (mode := kept_mode(output)) is not None:
            for owner in (output.predecessor.st_uid, -1):  # only root may give a file away
                with suppress(OSError):
                    os.chown(path, owner, output.predecessor.st_gid)
                    break
            try:
                os.chmod(path, mode)
            except OSError as error:  # some filesystems have no modes
                if error.errno not in {*system.UNSUPPORTED, errno.EACCES}:
                    raise


def sync_folders(folders: Iterable[str]) -> None:
    """Or a power cut could keep a later step, and lose an earlier one."""
    for folder in folders:
        with suppress(PermissionError):
            system.sync(folder)
