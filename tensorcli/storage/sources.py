"""Sources: things of a known size that can be read at any offset."""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

from tensorcli.errors import TensorError, about
from tensorcli.storage import system


class Stamp(NamedTuple):
    """A file's version: once it differs, layouts read from the file no longer describe it."""

    size: int
    mtime_ns: int
    inode: int

    @staticmethod
    def of(status: os.stat_result) -> "Stamp":
        return Stamp(status.st_size, status.st_mtime_ns, status.st_ino)


def slots(into: memoryview, count: int, length: int) -> Iterator[memoryview]:
    """The first `length` bytes of each of `count` equal shares."""
    return (into[at : at + length] for at in range(0, len(into), len(into) // count))


class Source(ABC):
    name: str  # fit to print: it holds no credentials
    size: int
    remote = False
    piped = False  # no other process can open it
    gap = 8 * 1024  # reading across a gap this wide costs no more than a second read
    _head = b""

    @property
    def identity(self) -> object:
        """Equal for one file, however often it was opened."""
        return self

    @abstractmethod
    def read_runs(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        """Read the `length` bytes at each offset into its slot of `into`."""

    def head(self) -> bytes:
        """Its first bytes: enough to tell the format, and kept because they often hold the whole header."""
        self._head = self.read(0, 256)
        return self._head

    def read(self, offset: int, length: int) -> bytes:
        """As many of those bytes as the source holds."""
        if min(offset + length, self.size) <= len(self._head):
            return self._head[offset : offset + length]
        buffer = bytearray(max(0, min(length, self.size - offset)))
        if buffer:
            self.read_runs((offset,), len(buffer), memoryview(buffer))
        return bytes(buffer)

    def expect(self, spans: Iterable[tuple[int, int]]) -> None:  # noqa: B027
        """Hear which spans are about to be read."""

    def check_unchanged(self) -> None:  # noqa: B027
        """Refuse if the bytes may differ from those that were opened."""

    def changed(self) -> TensorError:
        error = TensorError("it changed while it was being read", "run again once nothing is writing to it")
        error.file = self.name
        return error


class Memory(Source):
    """Bytes already in hand, such as a short pipe's, or a window on a file."""

    piped = True

    def __init__(self, data: system.Buffer, name: str = "memory") -> None:
        self.name, self.size, self.data = name, len(data), memoryview(data)

    def read_runs(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        for offset, slot in zip(offsets, slots(into, len(offsets), length)):
            slot[:] = self.data[offset : offset + length]


class Descriptor:
    """Closes with its last reference, so that a cache may drop it while a thread still reads."""

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.fd)  # bound early: at exit, the module may already be gone


class LocalSource(Source):
    @abstractmethod
    def descriptor(self) -> Descriptor: ...

    def read_runs(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        with about(self.name):
            held = self.descriptor()
            try:
                if len(offsets) == 1:
                    system.read_at(held.fd, into[:length], offsets[0])
                else:
                    system.read_each(held.fd, list(slots(into, len(offsets), length)), offsets)
            except system.EndedEarly:
                raise self.changed() from None


class File(LocalSource):
    """A regular file, by path. Only recently used ones stay open, so a run may hold any number."""

    _any_inode = False

    def __init__(self, name: str, status: os.stat_result) -> None:
        self.name = name
        self.path = name if name[0] == "/" else f"{os.getcwd()}/{name}"
        self.stamp = Stamp.of(status)
        self.size = status.st_size
        self._device = status.st_dev

    @property
    def identity(self) -> object:
        return self._device, self.stamp.inode

    def descriptor(self) -> Descriptor:
        return _open(self)

    def __getstate__(self) -> dict[str, object]:
        """Another machine may see it under another inode. This process checks that, before it publishes."""
        return {**self.__dict__, "_any_inode": True}

    def check_unchanged(self) -> None:
        try:
            status = os.stat(self.path)
        except OSError:
            raise self.changed() from None
        self.check_is(status)

    def check_is(self, status: os.stat_result) -> None:
        stamp = Stamp.of(status)
        if stamp == self.stamp:
            return
        on_fuse = system.on_fuse(self.path)
        if stamp._replace(inode=self.stamp.inode) != self.stamp or not (self._any_inode or on_fuse):
            error = self.changed()
            error.hint += ", and this mount has finished uploading it" * on_fuse
            raise error


@lru_cache(maxsize=64)
def _open(file: File) -> Descriptor:
    with about(file.name):
        held = Descriptor(os.open(file.path, os.O_RDONLY | os.O_NONBLOCK))
    file.check_is(os.fstat(held.fd))
    return held


close_files = _open.cache_clear


class Inherited(LocalSource):
    """A regular file that is open already, as stdin is after `< FILE`."""

    piped = True

    def __init__(self, held: Descriptor, name: str) -> None:
        self._held, self._stamp = held, Stamp.of(os.fstat(held.fd))
        self.name, self.size = name, self._stamp.size

    def descriptor(self) -> Descriptor:
        return self._held

    def check_unchanged(self) -> None:
        if Stamp.of(os.fstat(self._held.fd)) != self._stamp:
            raise self.changed()


class Scratch(LocalSource):
    """A temporary file with no name, which is gone however the process ends. It is made on first use."""

    piped = True

    def __init__(self, name: str = "") -> None:
        # /tmp is often held in memory, and /var/tmp is not.
        self._folder = os.environ.get("TMPDIR") or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp")
        self.place = f"scratch space in {self._folder} (set by TMPDIR)"
        self.name = name or self.place
        self.size = 0
        self._held: Descriptor | None = None
        self._lock = Lock()

    def descriptor(self) -> Descriptor:
        with self._lock:
            if self._held is None:
                import tempfile

                try:
                    with about(self.place), tempfile.TemporaryFile(dir=self._folder) as file:
                        self._held = Descriptor(os.dup(file.fileno()))
                except TensorError as error:
                    error.hint = (
                        "this job reads some bytes out of order; set TMPDIR to a folder with room for them"
                    )
                    raise
            return self._held

    def lend(self, outlet: int, length: int, offset: int) -> int:
        """Send some of those bytes on, uncopied. After 0, plain writes take over."""
        return system.lend(self.descriptor().fd, outlet, length, offset) if length else 0

    def reserve(self, nbytes: int) -> int:
        """The offset of that much unused room."""
        self.size += nbytes
        return self.size - nbytes


def open_regular(path: str) -> File:
    """A file that another file named. Anything else could block, or never end."""
    with about(path):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise TensorError("it is not a regular file")
    return File(path, status)
