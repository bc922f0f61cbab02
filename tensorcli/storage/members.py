"""The members of a zip archive, as storages."""

import zlib
from collections.abc import Generator, Iterator
from typing import Any
from weakref import WeakSet

from tensorcli.errors import DamagedFile, about
from tensorcli.frozen import Frozen, set_field
from tensorcli.storage.extents import CHUNK, Extent, Storage
from tensorcli.storage.system import keep_freed_blocks

DEFLATE, BZIP2, LZMA = 8, 12, 14  # zip's numbers for them
# Those that have passed their CRC check, which holds for as long as their source is unchanged.
found_sound: "WeakSet[Member]" = WeakSet()


class Member(Storage, Frozen):
    """A zip member's bytes after a header of `skip`. They come only in order, and end with a CRC check."""

    __slots__ = ("__weakref__", "crc", "method", "name", "skip", "stored")
    name: str
    stored: Extent
    method: int
    crc: int
    skip: int

    def __init__(self, name: str, stored: Extent, method: int, size: int, crc: int, skip: int = 0) -> None:
        set_field(self, "name", name)
        set_field(self, "stored", stored)
        set_field(self, "method", method)
        set_field(self, "size", size - skip)
        set_field(self, "crc", crc)
        set_field(self, "skip", skip)

    @property
    def label(self) -> str:
        return f"{self.stored.source.name}:{self.name}"

    def chunks(self, step: int = CHUNK) -> Generator[memoryview, None, None]:
        crc, left = 0, self.skip + self.size
        with about(f"{self.stored.source.name}: member {self.name}"):
            for chunk in self._unchecked(step):
                crc = zlib.crc32(chunk, crc)
                header_left = max(0, left - self.size)
                left -= len(chunk)
                if left < 0:
                    raise DamagedFile("it inflates to more than the size that the archive states")
                if len(chunk) > header_left:
                    yield chunk[header_left:]
            if left or crc != self.crc:
                raise DamagedFile(
                    f"its bytes are damaged: their CRC is {crc:08x}, but the archive records {self.crc:08x}",
                    "fetch or copy the file again",
                )
        found_sound.add(self)

    def _unchecked(self, step: int) -> Iterator[memoryview]:
        if not self.method:
            return self.stored.chunks(0, self.stored.size)
        worth_a_thread = step >= CHUNK and self.size > 16 * step  # a smaller step is a look at the header
        return _one_ahead(self._inflated(step)) if worth_a_thread else self._inflated(step)

    def _inflated(self, step: int) -> Iterator[memoryview]:
        # Not zipfile's reader: that inflates bzip2 and lzma without a bound on memory.
        import bz2
        import lzma

        source, at, end = self.stored.source, self.stored.start, self.stored.start + self.stored.size
        inflater: Any = zlib.decompressobj(-15) if self.method == DEFLATE else bz2.BZ2Decompressor()
        data = b""
        if self.method == LZMA:
            inflater = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=80 << 20)
            data, at = source.read(at + 4, 5) + b"\xff" * 8, at + 9  # its five properties; size unknown
        while not inflater.eof:
            try:
                chunk = inflater.decompress(data, step)
            except (zlib.error, lzma.LZMAError, OSError) as error:
                raise DamagedFile(f"it cannot be inflated to match its checksum ({error})") from None
            data = getattr(inflater, "unconsumed_tail", b"")
            if chunk:
                yield memoryview(chunk)
            elif not data:
                data = source.read(at, min(step, end - at))
                at += len(data)
                if not data:
                    return


def _one_ahead(chunks: Iterator[memoryview]) -> Iterator[memoryview]:
    """Another thread inflates the next chunk, while this one checks and writes the last."""
    from concurrent.futures import ThreadPoolExecutor

    keep_freed_blocks()
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = pool.submit(next, chunks, None)
            yield chunk


class CheckedExtent(Extent):
    """The data of a stored zip member: readable in any order, and covered by that member's CRC."""

    __slots__ = ("member",)

    def __init__(self, member: Member) -> None:
        super().__init__(member.stored.source, member.stored.start + member.skip, member.size)
        self.member = member
