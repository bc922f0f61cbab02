"""Blocks as numpy arrays. They hold bits (unsigned or void items), so that moving them changes nothing."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from tensorcli.engine.loops.casting import Array, bits_of
from tensorcli.engine.pages import unfilled, unzeroed
from tensorcli.engine.reads import CACHE_LINE, padded
from tensorcli.kernel.layout import Layout, Shape
from tensorcli.kernel.regions import Order, c_order, covering, cut, grown, memory_order, whole_box

_FEW = 8  # an inner loop this short costs numpy more to start than to run
_SHORT_ROW = 256  # bytes; up to this, a row moves faster as one item
_CACHED = 512 << 10  # a transposed piece and its scratch copy both fit the second-level cache
_FIRST_LEVEL_ROWS = 512  # walking down more rows than this evicts them before the next column


def over(buffer: memoryview, layout: Layout) -> Array:
    bits = bits_of(layout.dtype.bits // 8)
    strides = [stride * bits.itemsize * (size > 1) for size, stride in zip(layout.shape, layout.strides)]
    return np.ndarray(layout.shape, bits, buffer, layout.offset, strides)


def in_c_order(array: Array) -> Array:
    if array.flags.c_contiguous:
        return array
    out = unfilled(array.shape, array.dtype)
    assign(out, array)
    return out


def as_buffer(array: Array) -> memoryview:
    return in_c_order(array).reshape(-1).view(np.uint8).data


def assign(out: Array, source: Array) -> None:
    """`out[...] = source`, without the two cases that numpy is slow at: short rows and transposes."""
    out, source = out.squeeze(), source.squeeze()
    if out.ndim < 2:
        out[...] = source
    elif source.strides[-1] == out.strides[-1] == out.itemsize and out.shape[-1] * out.itemsize <= _SHORT_ROW:
        row = bits_of(out.shape[-1] * out.itemsize)
        if row.kind == "V" and out.shape[-1] <= 3:
            _assign_in_pieces(out, source)
        else:
            assign(out.view(row), source.view(row))
    elif out.shape[-1] > _FEW and memory_order(source.shape, source.strides)[-1] == out.ndim - 1:
        out[...] = source
    else:
        _assign_in_pieces(out, source)


@lru_cache(maxsize=64)
def _piece_extents(shape: Shape, order: Order, item: int) -> Shape:
    """Small enough for the cache, and as long as can be in the order of both source and output."""
    count, extents = 16, (1,) * len(shape)
    while prod(extents) * item * 2 < _CACHED and extents != shape:
        count *= 2
        longer = covering([grown(shape, c_order(shape), count), grown(shape, order, count)])
        if longer[-1] > _FIRST_LEVEL_ROWS and prod(extents) * item >= _CACHED // 8:
            break
        extents = longer
    return extents


@lru_cache(maxsize=64)
def _crowds_the_cache(stride: int) -> bool:
    """Whether rows at this stride compete for a few of the first-level cache's 64 sets."""
    sets = {row * stride // CACHE_LINE % 64 for row in range(128)}
    return abs(stride) >= 8 * CACHE_LINE and len(sets) < 16


def _padded_array(shape: Shape, order: Order, dtype: np.dtype[Any]) -> Array:
    """With its axes in that order in memory, and the steps of its last axis padded."""
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis] = padded(step, dtype.itemsize) if axis == len(shape) - 1 else step
        step = strides[axis] * shape[axis]
    return np.ndarray(shape, dtype, unzeroed(step), 0, strides)


def _assign_in_pieces(out: Array, source: Array) -> None:
    shape, order = source.shape, memory_order(source.shape, source.strides)
    extents, scratch = _piece_extents(shape, order, out.itemsize), None
    if shape[-1] > _FEW and source.size > 4096 and _crowds_the_cache(source.strides[-1]):
        scratch = _padded_array(extents, order, out.dtype)
    for box in cut(whole_box(shape), extents, order):
        piece, place = source[box], out[box]
        if scratch is not None:
            piece = scratch[whole_box(piece.shape)]
            piece[...] = source[box]
        if shape[-1] > _FEW:
            place[...] = piece
        else:
            for column in range(piece.shape[-1]):
                place[..., column] = piece[..., column]
