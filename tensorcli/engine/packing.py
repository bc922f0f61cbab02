"""Floats of 4 and 6 bits. They fill bytes from the lowest bit up; numpy sees them one to a byte."""

from collections.abc import Iterable, Iterator, Sequence
from math import lcm
from typing import TYPE_CHECKING

from tensorcli.storage.ranges import Extent
from tensorcli.storage.sources import Source, slots
from tensorcli.tensor import Computed, Tensor

if TYPE_CHECKING:
    from tensorcli.engine.convert import Array


def _regroup(codes: "Array", from_bits: int, to_bits: int) -> "Array":
    """The same stream of bits, cut into codes of another width."""
    import numpy as np

    group = lcm(from_bits, to_bits)
    columns = np.pad(codes, (0, -len(codes) % (group // from_bits))).reshape(-1, group // from_bits)
    word: Array = np.zeros(len(columns), np.uint8 if group == 8 else np.uint32)
    for number, column in enumerate(columns.T):
        word |= column.astype(word.dtype) << number * from_bits
    out = np.empty((len(word), group // to_bits), np.uint8)
    for number, column in enumerate(out.T):
        column[...] = word >> number * to_bits & (1 << to_bits) - 1
    return out.reshape(-1)


class _Unpacked(Source):
    """A packed extent, as if each value had a byte to itself."""

    def __init__(self, packed: Extent, bits: int) -> None:
        self.packed, self.bits = packed, bits
        self.name, self.size, self.remote = packed.source.name, packed.size * 8 // bits, packed.source.remote

    def read_runs(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        import numpy as np

        for offset, slot in zip(offsets, slots(into, len(offsets), length)):
            lead = offset % 4  # every fourth value starts a byte, at either width
            start, nbytes = (offset - lead) * self.bits // 8, -(-(lead + length) * self.bits // 8)
            data = np.frombuffer(self.packed.source.read(self.packed.start + start, nbytes), np.uint8)
            slot[:] = _regroup(data, 8, self.bits)[lead : lead + length].data


def passes_through_packed(tensor: Tensor) -> bool:
    parts = tensor.storage.parts if isinstance(tensor.storage, Computed) else ()
    return tensor.dtype.packed or any(map(passes_through_packed, parts))


def unpacked(tensor: Tensor) -> Tensor:
    """The same values, with every packed dtype on the way from their source widened to 8 bits."""
    if not passes_through_packed(tensor):
        return tensor
    storage, layout, dtype = tensor.storage, tensor.layout, tensor.dtype
    wide = dtype._replace(bits=8) if dtype.packed else dtype
    if isinstance(storage, Computed):
        return storage.of([unpacked(part) for part in storage.parts], wide).tensor()
    assert isinstance(storage, Extent)
    source = _Unpacked(Extent(storage.source, storage.start + layout.span()[0], storage.size), dtype.bits)
    offset = (layout.offset - layout.span()[0]) * 8 // dtype.bits
    return Tensor(Extent(source, 0, source.size), layout._replace(dtype=wide, offset=offset))


def packed(blocks: "Iterable[Array]", bits: int) -> Iterator[memoryview]:
    """A block may end inside a byte, so its last few values wait for the next."""
    import numpy as np

    waiting = np.empty(0, np.uint8)
    for block in blocks:
        codes = np.concatenate([waiting, block.reshape(-1)])
        ready = len(codes) - len(codes) % (lcm(bits, 8) // bits)
        waiting = codes[ready:]
        yield _regroup(codes[:ready], bits, 8).data
