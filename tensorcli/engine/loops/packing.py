"""Floats of 4 and 6 bits fill bytes from the lowest bit up."""

from math import lcm

import numpy as np

from tensorcli.engine.loops.casting import Array


def regroup(codes: Array, from_bits: int, to_bits: int) -> Array:
    """The same stream of bits, cut into codes of another width."""
    group = lcm(from_bits, to_bits)
    columns = codes.reshape(-1, group // from_bits)
    word: Array = np.zeros(len(columns), np.uint8 if group == 8 else np.uint32)
    for number, column in enumerate(columns.T):
        word |= column.astype(word.dtype) << number * from_bits
    out = np.empty((len(word), group // to_bits), np.uint8)
    for number, column in enumerate(out.T):
        column[...] = word >> number * to_bits & (1 << to_bits) - 1
    return out.reshape(-1)
