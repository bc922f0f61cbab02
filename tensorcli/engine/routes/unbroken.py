"""The range route: unbroken bytes go from file to file without entering this process, where they can."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorcli.engine import tuning
from tensorcli.engine.moves import Move, Writer
from tensorcli.engine.workers import advance
from tensorcli.graph.node import View, bytes_of
from tensorcli.storage import system
from tensorcli.storage.extents import Extent
from tensorcli.storage.sources import LocalSource

Clone = Callable[[LocalSource, int, int, int], bool]  # a length, where it starts there, and where it goes


def is_range(view: View) -> bool:
    storage = view.storage
    return isinstance(storage, Extent) and isinstance(storage.source, LocalSource) and view.layout.contiguous


def _range_of(view: View) -> tuple[LocalSource, int]:
    extent = view.storage
    assert isinstance(extent, Extent) and isinstance(extent.source, LocalSource)
    return extent.source, extent.start + view.layout.offset


def not_cloned(moves: Sequence[Move], clone: Clone) -> tuple[list[Move], list[tuple[int, int]]]:
    """Offer `clone` the whole disk blocks that line up. Returns what is left, and the spans that it took."""
    left, taken = [], []
    for move in moves:
        view, target, at = move
        if view.nbytes >= tuning.LARGE_FILE and is_range(view):
            (source, start), head = _range_of(view), -at % system.CLONE_BLOCK
            body = (view.nbytes - head) // system.CLONE_BLOCK * system.CLONE_BLOCK
            if (
                body > 0
                and (start - at) % system.CLONE_BLOCK == 0
                and clone(source, body, start + head, at + head)
            ):
                ends = (0, head), (head + body, view.nbytes - head - body)
                left += [
                    Move(bytes_of(Extent(source, start + skip, n)), target, at + skip)
                    for skip, n in ends
                    if n
                ]
                taken.append((at + head, at + head + body))
                continue
        left.append(move)
    return left, taken


def clone_or_reserve(moves: list[Move]) -> list[Move]:
    """For the moves to one file. Clone what can be, and reserve disk for the rest, which is returned."""
    start, end = moves[0].at, moves[-1].at + moves[-1].view.nbytes
    if end - start < tuning.LARGE_FILE:
        return moves
    with Writer(moves[0].target) as writer:

        def clone(source: LocalSource, length: int, source_at: int, at: int) -> bool:
            held = source.descriptor()
            return system.clone_range(held.fd, writer.fd, length, source_at, at)

        left, cloned = not_cloned(moves, clone)
        for low, high in (*cloned, (end, end)):
            system.preallocate(writer.fd, start, low - start)
            start = high
    return left


class Ranges(NamedTuple):
    """Writes to one file take turns, so all the ranges of a file are one task."""

    moves: Sequence[Move]

    def bytes_read(self) -> int:
        return sum(move.view.nbytes for move in self.moves)

    def run(self) -> None:
        with Writer(self.moves[0].target) as writer:
            for view, _, at in self.moves:
                (source, start), size = _range_of(view), view.nbytes
                held, done = source.descriptor(), 0
                while done < size:
                    length = min(size - done, tuning.JOB - (at + done) % tuning.JOB)
                    count = system.copy_in_kernel(held.fd, writer.fd, length, start + done, at + done)
                    if not count:  # macOS, another filesystem, or a fault that plain calls will name
                        for chunk in Extent(source, start, size).chunks(done, size - done):
                            done += writer.write([chunk], at + done)
                    done += count
                    advance(count)
