"""The geometry of copying: how to cut an index space into boxes, and a box into reads. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from tensorcli.kernel.layout import Layout, Shape

Box = tuple[slice, ...]
Order = tuple[int, ...]  # axes, from the slowest in memory to the fastest
CACHE_LINE = 64


def whole_box(shape: Shape) -> Box:
    return tuple([slice(0, size) for size in shape])


def box_shape(box: Box) -> Shape:
    return tuple([side.stop - side.start for side in box])


def relative(box: Box, outer: Box) -> Box:
    return tuple(slice(side.start - base.start, side.stop - base.start) for side, base in zip(box, outer))


def boxed(layout: Layout, box: Box) -> Layout:
    """`view_slice` for a box that is known to fit, at a fraction of the cost."""
    skipped = sum([side.start * stride for side, stride in zip(box, layout.strides)])
    return Layout(
        layout.dtype, box_shape(box), layout.strides, layout.offset + skipped * layout.dtype.bits // 8
    )


def c_order(shape: Shape) -> Order:
    return tuple(range(len(shape)))


def memory_order(shape: Shape, strides: Shape) -> Order:
    """Axes that go nowhere (of size 1 or stride 0) keep their place."""
    moving = [axis for axis in range(len(shape)) if shape[axis] > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(shape)))


def grown(shape: Shape, order: Order, count: int, seed: Shape | None = None) -> Shape:
    """Extents of at most `count` elements (but at least `seed`), as long as can be in that order."""
    extents = list(seed or [1] * len(shape))
    for axis in reversed(order):
        others = prod(extents) // extents[axis]
        extents[axis] = max(extents[axis], min(shape[axis], count // others))
        if extents[axis] < shape[axis]:
            break
    return tuple(extents)


def covering(extents: Iterable[Shape]) -> Shape:
    return tuple(max(sizes) for sizes in zip(*extents))


def cut(region: Box, extents: Shape, order: Order | None = None) -> Iterator[Box]:
    """The region, cut wherever a grid of those extents crosses it. In C order unless another is given."""

    def sides(axis: int) -> list[slice]:
        start, stop, step = region[axis].start, region[axis].stop, extents[axis]
        return [slice(max(at, start), min(at + step, stop)) for at in range(start - start % step, stop, step)]

    if order is None:
        return product(*map(sides, range(len(region))))
    places = [order.index(axis) for axis in range(len(region))]
    return (tuple(box[place] for place in places) for box in product(*map(sides, order)))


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
