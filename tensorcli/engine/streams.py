"""A tensor's bytes in order, for whatever cannot seek: pipes, zip members and digests."""

from collections.abc import Generator, Iterator, Sequence

from tensorcli.engine.copy import moves_in_order
from tensorcli.engine.staging import spilled, staged_moves
from tensorcli.engine.workers import advance
from tensorcli.storage.ranges import Extent
from tensorcli.storage.sources import Scratch
from tensorcli.storage.system import lend
from tensorcli.tensor import Tensor


def chunks(tensors: Sequence[Tensor], outlet: int | None = None) -> Generator[memoryview, None, None]:
    """Their C-order bytes, end to end. A chunk is good until the next is asked for.

    If each chunk is written to `outlet` at once, then what can go there with no copy is sent and not yielded.
    """
    for move in staged_moves(moves_in_order(tensors), in_order=True):
        for chunk in _chunks_of(move.tensor, outlet):
            yield chunk
            advance(len(chunk))


def _lend(extent: Extent, outlet: int | None) -> int:
    """How much was sent. Only scratch space: a user's file could change while its pages wait in a pipe."""
    sent = 0
    if outlet is not None and isinstance(extent.source, Scratch):
        fd = extent.source.descriptor().fd
        while sent < extent.size and (count := lend(fd, outlet, extent.size - sent, extent.start + sent)):
            sent += count
            advance(count)
    return sent


def _chunks_of(tensor: Tensor, outlet: int | None) -> Iterator[memoryview]:
    if isinstance(tensor.storage, Extent) and tensor.whole:
        sent = _lend(tensor.storage, outlet)
        return tensor.storage.chunks(sent, tensor.nbytes - sent)
    from tensorcli.engine.strided import staged_chunks

    return staged_chunks(tensor if tensor.dtype.packed else in_order(tensor))


def in_order(tensor: Tensor) -> Tensor:
    """A large transpose goes through scratch space, or each of its blocks would read the whole source."""
    from tensorcli.engine.blocks import reads_in_order

    return tensor if reads_in_order(tensor) else spilled(tensor)
