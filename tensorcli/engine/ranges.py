"""The range route: unbroken bytes go from file to file without entering this process, where they can."""

from collections.abc import Sequence

from tensorcli.engine import tuning
from tensorcli.engine.targets import Move, Target, Writer
from tensorcli.engine.workers import advance
from tensorcli.storage import system
from tensorcli.storage.ranges import Extent
from tensorcli.storage.sources import LocalSource
from tensorcli.tensor import Tensor, bytes_of


def is_range(tensor: Tensor) -> bool:
    storage = tensor.storage
    return isinstance(storage, Extent) and isinstance(storage.source, LocalSource) and tensor.whole


def small_bytes(tensor: Tensor) -> bytes | None:
    """Its bytes, if they are so few that planning a copy would take longer than reading them."""
    storage = tensor.storage
    if (
        tensor.nbytes < tuning.WORTH_A_THREAD
        and tensor.unbroken
        and isinstance(storage, Extent)
        and not storage.source.remote
    ):
        return storage.source.read(storage.start + tensor.layout.offset, tensor.nbytes)
    return None


def suits_the_kernel(move: Move, files: int) -> bool:
    """The kernel's copy holds its target's lock as it reads.

    So a large range is better read and written in blocks, unless each thread has a file of its own.
    """
    return is_range(move.tensor) and (move.tensor.storage.size <= tuning.BLOCK or files >= tuning.WORKERS)


def _range_of(move: Move) -> tuple[Extent, LocalSource]:
    extent = move.tensor.storage
    assert isinstance(extent, Extent) and isinstance(extent.source, LocalSource)
    return extent, extent.source


def clone_or_reserve(target: Target, moves: list[Move]) -> tuple[list[Move], int]:
    """Clone what can be, and reserve disk for the rest. Returns that rest, and the bytes cloned."""
    start, end = moves[0].at, moves[-1].at + moves[-1].tensor.nbytes
    if end - start < tuning.LARGE_FILE:
        return moves, 0
    left, cloned = [], 0
    with Writer(target) as writer:
        for move in moves:
            head, body = _clone_blocks(move, writer) if is_range(move.tensor) else (0, 0)
            if not body:
                left.append(move)
                continue
            extent, source = _range_of(move)
            for skip, size in ((0, head), (head + body, extent.size - head - body)):
                left.append(Move(bytes_of(Extent(source, extent.start + skip, size)), target, move.at + skip))
            system.preallocate(writer.fd, start, move.at + head - start)
            start, cloned = move.at + head + body, cloned + body
        system.preallocate(writer.fd, start, end - start)
    return left, cloned


def _clone_blocks(move: Move, writer: Writer) -> tuple[int, int]:
    """The bytes before the first whole disk block, and the bytes then cloned."""
    extent, source = _range_of(move)
    head = -move.at % system.CLONE_BLOCK
    body = (extent.size - head) // system.CLONE_BLOCK * system.CLONE_BLOCK
    if body <= 0 or extent.size < tuning.LARGE_FILE or (extent.start - move.at) % system.CLONE_BLOCK:
        return 0, 0
    held = source.descriptor()
    done = system.clone_range(held.fd, writer.fd, body, extent.start + head, move.at + head)
    return head, body * done


def copy_ranges(target: Target, moves: Sequence[Move]) -> None:
    with Writer(target) as writer:
        for move in moves:
            extent, source = _range_of(move)
            held, done = source.descriptor(), 0
            while done < extent.size:
                length = min(extent.size - done, tuning.JOB - (move.at + done) % tuning.JOB)
                count = system.copy_in_kernel(held.fd, writer.fd, length, extent.start + done, move.at + done)
                if not count:  # macOS, another filesystem, or a fault that plain calls will name
                    for chunk in extent.chunks(done, extent.size - done):
                        done += writer.write([chunk], move.at + done)
                done += count
                advance(count)
