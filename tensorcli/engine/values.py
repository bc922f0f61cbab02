"""Blocks as numbers, for whatever looks at values: show, stats and diff."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from tensorcli.engine import arrays, convert
from tensorcli.engine.packing import unpacked
from tensorcli.engine.staging import staged
from tensorcli.engine.streams import chunks
from tensorcli.kernel.dtypes import DTYPES, NUMPY_CODES, DType
from tensorcli.tensor import Tensor


def readable(tensor: Tensor) -> Tensor:
    """Ready to be cropped into blocks: staged, one value to an item, and little-endian."""
    tensor = unpacked(*staged([tensor]))
    return tensor.cast(tensor.dtype.little())


def values_of(block: Tensor) -> convert.Array:
    return arrays.read_in_c_order(block).view(convert.numpy_dtype(block.dtype))


def in_runs(tensor: Tensor, counts: Iterable[int]) -> Iterator[convert.Array]:
    """Its values in C order, so many at a time. Floats of under 32 bits that numpy lacks come as float32."""
    dtype = tensor.dtype
    if dtype.packed:
        tensor = tensor.cast(dtype := DTYPES["float32"])
    held, item = bytearray(), dtype.bits // 8
    with closing(chunks([tensor])) as stream:
        for count in counts:
            while len(held) < count * item:
                held += next(stream)
            bits = np.ndarray(count, convert.bits_of(item), held[: count * item])
            del held[: count * item]
            native = dtype.descr or dtype.name in NUMPY_CODES
            yield bits.view(convert.numpy_dtype(dtype)) if native else numbers_of(bits, dtype)
        for _ in stream:  # a compressed member's CRC is checked at its end
            pass


def numbers_of(bits: convert.Array, dtype: DType) -> convert.Array:
    """A C-order block, flat, and in a type that numpy computes on quickly. No value changes."""
    bits = bits.reshape(-1)
    if dtype.kind == "bool":
        return (bits != 0).view(np.uint8)
    if dtype.kind == "float" and dtype.bits < 32:
        return convert.convert(bits, dtype, DTYPES["float32"]).view(np.float32)
    return bits.view(convert.numpy_dtype(dtype))
