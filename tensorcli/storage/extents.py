"""Storages: the runs of bytes that tensors lie over. Two tensors share memory if they hold the same one."""

from collections.abc import Iterator
from typing import Final

from tensorcli.storage.sources import Source

CHUNK = 1 << 20
REMOTE_CHUNK = 8 << 20


class Storage:
    __slots__ = ("size",)
    size: int

    @property
    def label(self) -> str:
        """Equal labels mean shared bytes."""
        raise NotImplementedError


class Extent(Storage):
    """Bytes that a source holds as they are."""

    __slots__ = ("source", "start")

    def __init__(self, source: Source, start: int, size: int) -> None:
        self.source: Final = source
        self.start: Final = start
        self.size = size

    @property
    def label(self) -> str:
        return f"{self.source.name}@{self.start}{'' if self.size else ':empty'}"

    def chunks(self, offset: int, length: int) -> Iterator[memoryview]:
        """Those bytes in order. A chunk is good until the next is asked for."""
        step = REMOTE_CHUNK if self.source.remote else CHUNK
        buffer = memoryview(bytearray(min(step, length)))
        for at in range(0, length, step):
            chunk = buffer[: length - at]
            self.source.read_runs((self.start + offset + at,), len(chunk), chunk)
            yield chunk


def place_of(storage: Storage) -> object:
    """Equal for the same bytes, however often and through whichever view their file was opened."""
    if not isinstance(storage, Extent):
        return storage
    return storage.source.identity, storage.start, storage.size


class Unreadable(Storage):
    """Stands for what is never read, such as a pickle, so that the tensors beside it stay usable."""

    __slots__ = ("error",)

    def __init__(self, error: Exception) -> None:
        self.error = error
        self.size = 0

    @property
    def label(self) -> str:
        return f"unreadable:{id(self):x}"
