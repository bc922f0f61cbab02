"""Blocks are read at random. Bytes that cannot be are first written, once, to scratch space."""

from collections.abc import Iterator, Sequence
from itertools import chain

from tensorcli.engine.copy import copy, moves_of
from tensorcli.engine.inputs import crc_checked
from tensorcli.engine.targets import Move, Target
from tensorcli.kernel.layout import dense
from tensorcli.storage.ranges import Extent, Member, Storage
from tensorcli.storage.sources import Scratch
from tensorcli.tensor import Computed, Tensor, bytes_of


def spill(tensors: Sequence[Tensor]) -> list[Extent]:
    """Each tensor's C-order bytes, in one scratch file."""
    scratch = Scratch()
    target = Target(scratch.place, scratch)
    extents = [Extent(scratch, scratch.reserve(tensor.nbytes), tensor.nbytes) for tensor in tensors]
    copy(staged_moves(moves_of([(t, extent.start) for t, extent in zip(tensors, extents)], target)))
    return extents


def spilled(tensor: Tensor) -> Tensor:
    return Tensor(spill([tensor])[0], dense(tensor.dtype, tensor.shape))


def staged_moves(moves: Sequence[Move], in_order: bool = False) -> Sequence[Move]:
    """Unbroken parts of a compressed member need no staging: it inflates straight into their targets.

    If the moves are to be made one by one, `in_order`, that holds only for a whole member.
    """

    def streams(tensor: Tensor) -> bool:
        return isinstance(tensor.storage, Member) and (tensor.whole if in_order else tensor.layout.contiguous)

    others = [m for m in moves if type(m.tensor.storage) is not Extent and not streams(m.tensor)]
    if not others:
        return moves
    before = [move.tensor for move in others]
    ready = {old: new for old, new in zip(before, staged(before)) if new is not old}
    again = (moves_of([(ready[m.tensor], m.at)], m.target) if m.tensor in ready else [m] for m in moves)
    return list(chain.from_iterable(again))


def staged(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The same tensors, made only of extents, and of computed storages that are seen as they are."""
    spans: dict[Storage, tuple[int, int]] = {}
    for tensor in tensors:
        for view in _unready(tensor):
            low, high = view.layout.span()
            known = spans.get(view.storage, (low, high))
            spans[view.storage] = min(low, known[0]), max(high, known[1])
    if not spans:
        return list(tensors)
    needed = [_bytes_under(storage, *span) for storage, span in spans.items()]
    extents = spill([tensor for tensor, _ in needed])
    stand_ins = {
        storage: Extent(extent.source, extent.start - skipped, storage.size)
        for storage, extent, (_, skipped) in zip(spans, extents, needed)
    }

    def restaged(tensor: Tensor) -> Tensor:
        storage = crc_checked(tensor).storage
        if isinstance(storage, Computed) and tensor.layout == storage.layout:
            return storage.of([restaged(part) for part in storage.parts]).tensor()
        return Tensor(stand_ins.get(storage, storage), tensor.layout)

    return [restaged(tensor) for tensor in tensors]


def _unready(tensor: Tensor) -> Iterator[Tensor]:
    tensor = crc_checked(tensor)
    storage = tensor.storage
    if not tensor.nbytes:
        return
    if isinstance(storage, Computed) and tensor.layout == storage.layout:
        for part in storage.parts:
            yield from _unready(part)
    elif not isinstance(storage, Extent):
        yield tensor


def _bytes_under(storage: Storage, low: int, high: int) -> tuple[Tensor, int]:
    """What to write so that those bytes of the storage exist, and how many of its bytes that skips."""
    if not isinstance(storage, Computed):
        return bytes_of(storage), 0
    from tensorcli.engine.blocks import crop
    from tensorcli.engine.boxes import whole_box
    from tensorcli.engine.packing import passes_through_packed

    (whole,), shape = staged([storage.tensor()]), storage.layout.shape
    if not shape or passes_through_packed(whole):
        return whole, 0
    row = storage.size // shape[0]
    rows = slice(low // row, -(-high // row))
    return crop(whole, (rows, *whole_box(shape)[1:])), rows.start * row
