"""The reads that fetch a layout, and the rows that it has. Arithmetic only."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from tensorcli.kernel.layout import Layout, Shape

CACHE_LINE = 64


def addresses(first: int, shape: Sequence[int], steps: Sequence[int]) -> Sequence[int]:
    """first + sum(index * steps), for every index in C order."""
    if len(shape) == 1 and steps[0]:
        return range(first, first + shape[0] * steps[0], steps[0])
    found = [first]
    for size, step in zip(shape, steps):
        found = [base + index * step for base in found for index in range(size)]
    return found


def rows_of(layout: Layout) -> tuple[Sequence[int], int]:
    """Where its unbroken rows start, in C order, and the bytes in each."""
    flat = layout.as_bytes()
    return addresses(flat.offset, flat.shape[:-1], flat.strides[:-1]), flat.shape[-1]


def row_bytes(layout: Layout) -> int:
    return layout.as_bytes().shape[-1]


def padded(length: int, item: int) -> int:
    """A pitch for rows of that length. At an odd number of cache lines, a column uses every cache set."""
    if length < 8 * CACHE_LINE or CACHE_LINE % item:
        return length
    return (-(-length // CACHE_LINE) | 1) * CACHE_LINE


class Reads(NamedTuple):
    """Reads of one length that fetch a layout, and how it lies in the buffer that they fill."""

    first: int
    shape: Shape
    steps: Shape
    length: int
    pitch: int  # in the buffer, from one read to the next
    in_buffer: Layout

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.pitch

    @property
    def fetched(self) -> int:
        """The bytes that are read, which the buffer's padding is not."""
        return prod(self.shape) * self.length


def plan_reads(layout: Layout, gap: int, apart: int | None = None) -> Reads:
    """Axes with gaps of at most `gap` are read across; each index of the others is a read of its own.

    So is each index of the axis `apart`, which puts them at a padded pitch.
    """
    item = layout.dtype.bits // 8
    strides = list(layout.strides)
    length, shape, steps = item, list[int](), list[int]()
    for step, axis in sorted((abs(stride) * item, axis) for axis, stride in enumerate(strides)):
        size = layout.shape[axis]
        if size == 1:
            continue
        if not shape and step - length <= gap and axis != apart:
            length += step * (size - 1)
        else:
            strides[axis] = prod(shape) * padded(length, item) // item * (1 if strides[axis] > 0 else -1)
            shape.insert(0, size)
            steps.insert(0, step)
    first = -sum((size - 1) * stride for size, stride in zip(layout.shape, strides) if stride < 0) * item
    in_buffer = Layout(layout.dtype, layout.shape, tuple(strides), first)
    pitch = padded(length, item) if shape else length
    return Reads(layout.span()[0], tuple(shape), tuple(steps), length, pitch, in_buffer)
