"""A tensor's bytes in order, for whatever cannot seek: pipes, zip members and digests."""

from collections.abc import Iterator, Sequence

from tensorcli.engine.copy import moves_in_order
from tensorcli.engine.staging import spilled, staged_moves
from tensorcli.engine.workers import advance
from tensorcli.storage.ranges import Extent
from tensorcli.tensor import Tensor


def chunks(tensors: Sequence[Tensor]) -> Iterator[memoryview]:
    """Their C-order bytes, end to end. A chunk is good until the next is asked for."""
    for move in staged_moves(moves_in_order(tensors), in_order=True):
        for chunk in _chunks_of(move.tensor):
            yield chunk
            advance(len(chunk))


def _chunks_of(tensor: Tensor) -> Iterator[memoryview]:
    if isinstance(tensor.storage, Extent) and tensor.whole:
        return tensor.storage.chunks(0, tensor.nbytes)
    from tensorcli.engine.strided import staged_chunks

    return staged_chunks(tensor if tensor.dtype.packed else in_order(tensor))


def in_order(tensor: Tensor) -> Tensor:
    """A large transpose goes through scratch space, or each of its blocks would read the whole source."""
    from tensorcli.engine.blocks import reads_in_order

    return tensor if reads_in_order(tensor) else spilled(tensor)
