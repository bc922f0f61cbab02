"""A pipe as a source. It is read once, from its start to its end, and keeps only what will be wanted late."""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from threading import Lock

from tensorcli.errors import DamagedFile, Refusal, about
from tensorcli.storage import system
from tensorcli.storage.sources import Descriptor, Memory, Scratch, Source, slots

Span = tuple[int, int]
IN_MEMORY = 16 << 20  # up to this much is kept in memory, and more in scratch space
_STEP = 1 << 20
_SPOOL_AHEAD = 16 << 20


class Pipe(Source):
    """While it is being opened, its size is unknown, and all that is read stays in memory.

    Opening ends in one of two ways. `whole` gives an ordinary source of all its bytes. After `ends_at`, it is
    a stream: reads must go forward, except in the spans that `keep` was told of.
    """

    piped = True

    def __init__(self, held: Descriptor, name: str) -> None:
        system.widen_pipe(held.fd)
        self.name, self.size, self._held = name, sys.maxsize, held
        self._opening = bytearray()
        self._streaming = self.finished = False
        self._at = 0  # the first byte that the stream has not passed
        self._kept: _Kept | None = None
        self._lock = Lock()

    def head(self) -> bytes:
        return self.read(0, 256)

    def read(self, offset: int, length: int) -> bytes:
        if not self._streaming:
            self.ends_within(offset + length - 1)
        elif offset + length > len(self._opening):
            return super().read(offset, length)
        return bytes(self._opening[offset : offset + length])

    def ends_within(self, nbytes: int) -> bool:
        """Look ahead. It waits for no byte that is not needed for the answer."""
        while len(self._opening) <= nbytes < self.size:
            buffer = memoryview(bytearray(min(nbytes + 1 - len(self._opening), _STEP)))
            if count := self._read_some(buffer):
                self._opening += buffer[:count]
            else:
                self.size = len(self._opening)
        return self.size <= nbytes

    def whole(self, most: int = sys.maxsize) -> Source:
        """All its bytes, or the first `most`, where they can be read in any order."""
        if self.ends_within(min(most - 1, IN_MEMORY)) or most <= IN_MEMORY:
            return Memory(memoryview(self._opening)[:most], self.name)
        scratch, data = Scratch(self.name), memoryview(self._opening)[:most]
        self._opening, buffer = bytearray(), memoryview(bytearray(_STEP))
        file, room = scratch.descriptor().fd, len(data)
        while data:
            if scratch.size + len(data) > room:
                with suppress(OSError):  # the pipe may hold less, so only a write can tell of a full disk
                    system.preallocate(file, room, _SPOOL_AHEAD)
                room += _SPOOL_AHEAD
            with about(scratch.place):
                system.write_at(file, [data], scratch.reserve(len(data)))
            data = (
                buffer[: self._read_some(buffer[: most - scratch.size])] if scratch.size < most else data[:0]
            )
        return scratch

    def measured(self) -> "Pipe":
        """Its size, at the cost of its bytes."""
        self._at, buffer = len(self._opening), memoryview(bytearray(_STEP))
        while self._at < self.size and (count := self._read_some(buffer)):
            self._at += count
        self.finished = True
        return self.ends_at(self._at)

    def ends_at(self, size: int) -> "Pipe":
        self.size, self._streaming = size, True
        return self

    @property
    def planned(self) -> bool:
        return self._kept is not None

    @property
    def spilled(self) -> int:
        """What it has been told to keep in scratch space."""
        return self._kept.spilled if self._kept else 0

    def keep(self, spans: Iterable[Span]) -> None:
        """What will be read out of order. It can be said only once; if it never is, everything is kept."""
        if self._kept is None:
            self._kept = _Kept(spans)

    def read_runs(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        self.keep([(0, self.size)])
        assert self._kept is not None
        for offset, slot in zip(offsets, slots(into, len(offsets), length)):
            is_kept = self._kept.holds(offset, offset + length)
            with self._lock:
                if not is_kept and offset < self._at:
                    with about(self.name):
                        raise Refusal("pipe-passed", "it is a pipe, and these bytes have passed")
                self._pass_to(offset + length if is_kept else offset)
                if not is_kept:
                    self._pull(slot)
            if is_kept:
                self._kept.read(offset, slot)

    def lend(self, outlet: int, length: int, offset: int) -> int:
        """Send some of those bytes on, uncopied. After 0, plain reads do the work or name the fault."""
        if self._kept is None or offset < self._at:
            return 0
        length = min(length, self._kept.next_after(offset) - offset)
        self._pass_to(offset)
        if known := self._opening[offset : offset + length]:
            system.write_all(outlet, known)
        count = len(known) or system.pass_on(self._held.fd, outlet, length)
        self._at += count
        return count

    def finish(self) -> None:
        """Read to the end, which has to be where the header said."""
        with self._lock:
            if not self.finished:
                self._pass_to(self.size)
                if len(self._opening) > self.size or self._read_some(memoryview(bytearray(1))):
                    with about(self.name):
                        raise Refusal(
                            "pipe-goes-on",
                            f"the pipe goes on after the {self.size:,} bytes that its header describes, "
                            "perhaps with more arrays",
                        )
                self.finished = True

    def _pass_to(self, offset: int) -> None:
        buffer = memoryview(bytearray(min(max(offset - self._at, 0), _STEP)))
        while self._at < offset:
            self._pull(buffer[: offset - self._at])

    def _pull(self, into: memoryview) -> None:
        known = self._opening[self._at : self._at + len(into)]
        into[: (done := len(known))] = known
        while done < len(into):
            if not (count := self._read_some(into[done:])):
                with about(self.name):
                    raise DamagedFile(
                        f"it is truncated: its header describes {self.size:,} bytes, "
                        f"but the pipe ended after {self._at + done:,}",
                        "the command that writes to it stopped early",
                    )
            done += count
        if self._kept is not None:
            self._kept.take(self._at, into)
        self._at += done

    def _read_some(self, into: memoryview) -> int:
        with about(self.name):
            return system.read_some(self._held.fd, into)


def coalesced(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that touch made one."""
    found: list[Span] = []
    for low, high in sorted(spans):
        if found and low <= found[-1][1]:
            low, high = found[-1][0], max(found.pop()[1], high)
        found.append((low, high))
    return found


def spilled_by(spans: Iterable[Span]) -> int:
    """The scratch space that keeping them takes: none, if they fit in memory."""
    nbytes = sum(high - low for low, high in coalesced(spans))
    return nbytes if nbytes > IN_MEMORY else 0


class _Kept:
    """Spans of a stream, stored end to end."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._spans = coalesced(spans)
        self._ends = [high for _, high in self._spans]
        self._places = list(accumulate((high - low for low, high in self._spans), initial=0))
        self.spilled = spilled_by(self._spans)
        self._store = Scratch() if self.spilled else Memory(bytearray(self._places[-1]))

    def next_after(self, offset: int) -> int:
        """The first kept byte from there on."""
        at = bisect_right(self._ends, offset)
        return max(self._spans[at][0], offset) if at < len(self._spans) else sys.maxsize

    def holds(self, low: int, high: int) -> bool:
        return self.next_after(low) == low and high <= self._ends[bisect_right(self._ends, low)]

    def _place(self, offset: int) -> int:
        at = bisect_right(self._ends, offset)
        return self._places[at] + offset - self._spans[at][0]

    def take(self, offset: int, data: memoryview) -> None:
        high = offset
        while (low := self.next_after(high)) < offset + len(data):
            high = min(self._ends[bisect_right(self._ends, low)], offset + len(data))
            share, place = data[low - offset : high - offset], self._place(low)
            if isinstance(self._store, Memory):
                self._store.data[place : place + len(share)] = share
            else:
                with about(self._store.place):
                    system.write_at(self._store.descriptor().fd, [share], place)

    def read(self, offset: int, into: memoryview) -> None:
        self._store.read_runs((self._place(offset),), len(into), into)
