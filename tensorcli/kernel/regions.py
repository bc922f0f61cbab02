"""Regions of an index space: boxes, and the ways to cut a shape into them."""

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod

from tensorcli.kernel.layout import Layout, Shape, c_strides

Box = tuple[slice, ...]
Order = tuple[int, ...]  # axes, from the slowest in memory to the fastest


def whole_box(shape: Shape) -> Box:
    return tuple([slice(0, size) for size in shape])


def box_shape(box: Box) -> Shape:
    return tuple([side.stop - side.start for side in box])


def box_at(corner: Shape, shape: Shape) -> Box:
    return tuple([slice(at, at + size) for at, size in zip(corner, shape)])


def corner_of(box: Box) -> Shape:
    return tuple([side.start for side in box])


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


def boxes_between(shape: Shape, start: int, stop: int) -> Iterator[Box]:
    """The elements from `start` to `stop` in C order, as the fewest boxes, each of them unbroken."""
    steps = c_strides(shape)
    while start < stop:
        corner = unravel(start, shape)
        axis = next((a for a, step in enumerate(steps) if start % step == 0 and step <= stop - start), None)
        if axis is None:  # 0-d
            yield ()
            return
        count = min(shape[axis] - corner[axis], (stop - start) // steps[axis])
        outer = (slice(at, at + 1) for at in corner[:axis])
        yield (*outer, slice(corner[axis], corner[axis] + count), *whole_box(shape[axis + 1 :]))
        start += count * steps[axis]


def unravel(position: int, shape: Shape) -> Shape:
    """The index of that element in C order. The first axis takes whatever is left."""
    index = []
    for size in shape[:0:-1]:
        position, at = divmod(position, size)
        index.append(at)
    return (position, *reversed(index)) if shape else ()
