"""From what a user typed (a path, `-` or a URL) to a source or a folder of sources."""

import os
import stat
from collections.abc import Collection
from typing import Protocol

from tensorcli.errors import TensorError, about
from tensorcli.storage.hidden import is_there, why_missing
from tensorcli.storage.pipes import Pipe
from tensorcli.storage.sources import Descriptor, File, Inherited, Source, open_regular


class Folder(Protocol):
    name: str
    listable: bool  # a web server gives no listing

    def names(self, likely: Collection[str] = ()) -> list[str]:
        """Its files, and its folders with a / after each. With no listing, only the `likely` are tried."""

    def has(self, name: str) -> bool: ...

    def open(self, name: str) -> Source: ...

    def inside(self, name: str) -> "Folder": ...


class LocalFolder:
    listable = True

    def __init__(self, name: str) -> None:
        self.name = name or "."
        self._before = os.path.join(name, "")

    def names(self, likely: Collection[str] = ()) -> list[str]:
        with about(self.name), os.scandir(self.name) as entries:
            present = [e for e in entries if not e.is_symlink() or is_there(e.path)]
            return sorted(entry.name + "/" * entry.is_dir() for entry in present)

    def has(self, name: str) -> bool:
        return is_there(self._before + name)

    def open(self, name: str) -> File:
        return open_regular(self._before + name)

    def inside(self, name: str) -> "LocalFolder":
        return LocalFolder(self._before + name.rstrip("/"))


def is_url(location: str) -> bool:
    return "://" in location and location.partition("://")[0].isalnum() and not os.path.lexists(location)


def locate(location: str) -> Source | Folder:
    if location == "-":
        if os.isatty(0):
            raise TensorError("'-' reads stdin, which is a terminal", "pipe a file in, or name one")
        return _already_open(0, "-")
    if is_url(location):
        from tensorcli.storage import remote

        return remote.locate(location)
    if "\0" in location:
        raise TensorError("a path cannot hold a NUL character")
    try:
        status = os.stat(location)
    except FileNotFoundError:
        if error := why_missing(location):
            raise error from None
        raise
    if stat.S_ISREG(status.st_mode):
        return File(location, status)
    if stat.S_ISDIR(status.st_mode):
        return LocalFolder(location)
    if not stat.S_ISFIFO(status.st_mode) and location != "/dev/stdin":
        raise TensorError("it is a device or a socket, not a file", "pipe its bytes in, and name '-'")
    with open(location, "rb", buffering=0) as pipe:
        return _already_open(pipe.fileno(), location)


def _already_open(fd: int, name: str) -> Source:
    held = Descriptor(os.dup(fd))
    is_a_whole_file = stat.S_ISREG(os.fstat(fd).st_mode) and os.lseek(fd, 0, os.SEEK_CUR) == 0
    return Inherited(held, name) if is_a_whole_file else Pipe(held, name)


def folder_of(source: Source) -> Folder:
    """Where the files that this one names are."""
    if isinstance(source, File):
        return LocalFolder(os.path.dirname(source.name))
    if source.remote:
        from tensorcli.storage import remote

        return remote.folder_of(source)
    raise TensorError("it names files beside it, so it cannot come through a pipe", "give its path")


def stem_of(name: str) -> str:
    """A file's name without its folder or extension. Pipes have no name of their own."""
    if name == "-" or name.startswith(("/dev/fd/", "/dev/stdin", "/proc/self/fd/")):
        return "stdin"
    base = name.rpartition("/")[2]
    return base.rpartition(".")[0] or base


def stem_of_folder(folder: Folder) -> str:
    return os.path.basename(os.path.abspath(folder.name))
