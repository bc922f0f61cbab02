"""The small route: computed tensors of one block each, where the calls cost more than the bytes."""

from collections.abc import Iterator, Sequence

from tensorcli.engine import arrays, tuning
from tensorcli.engine.copy import moves_in_order
from tensorcli.engine.packing import unpacked
from tensorcli.engine.targets import Move, Writer
from tensorcli.errors import Refusal
from tensorcli.kernel.layout import dense
from tensorcli.tensor import Computed, Tensor, concatenate


def copy_small(moves: Sequence[Move]) -> None:
    """They have one target."""
    with Writer(moves[0].target) as writer:
        for batch in _batches(moves):
            try:
                data = arrays.read(unpacked(_joined(batch)))
            except Refusal:
                for move in batch:  # alone, the one at fault is named
                    arrays.read(unpacked(move.tensor))
                raise
            writer.write([arrays.as_buffer(data)], batch[0].at)


def _plain_cast(tensor: Tensor) -> object:
    """Equal for casts of unbroken bytes that can be done as one. None for anything else."""
    storage = tensor.storage
    assert isinstance(storage, Computed)
    part = storage.parts[0]
    if len(storage.parts) > 1 or not part.unbroken or part.dtype.packed:
        return None
    return part.dtype, tensor.dtype, storage.lossy


def _batches(moves: Sequence[Move]) -> Iterator[Sequence[Move]]:
    """Neighbours in the target that are one kind of cast."""
    first, kind, end = 0, None, 0
    for number, (tensor, _, at) in enumerate(moves):
        before, kind = kind, _plain_cast(tensor)
        fits = kind is not None and kind == before and at == end and at - moves[first].at <= tuning.LONG_WRITE
        if number and not fits:
            yield moves[first:number]
            first = number
        end = at + tensor.nbytes
    yield moves[first:]


def _joined(batch: Sequence[Move]) -> Tensor:
    """One cast of the ranges that the batch's sources come to."""
    casts = [move.tensor.storage for move in batch if isinstance(move.tensor.storage, Computed)]
    if len(casts) == 1:
        return batch[0].tensor
    parts = [cast.parts[0] for cast in casts]
    dtype, ranges = parts[0].dtype, (move.tensor for move in moves_in_order(parts))
    flat = [Tensor(run.storage, dense(dtype, (run.nbytes * 8 // dtype.bits,))) for run in ranges]
    return casts[0].of([concatenate(flat)]).tensor()
