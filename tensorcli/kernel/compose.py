"""A view of a view. The outer layout lies over the C order of some shape, as if that had been written out."""

from collections.abc import Iterator, Sequence
from operator import mul
from typing import NamedTuple

from tensorcli.kernel.layout import Layout, Shape, c_strides
from tensorcli.kernel.regions import Box, unravel, whole_box


class Course(NamedTuple):
    """How one coordinate changes with the index of a view: `first + sum(index * steps)`."""

    first: int
    steps: Shape

    def at_corner(self, box: Box) -> int:
        return self.first + sum([side.start * step for side, step in zip(box, self.steps)])

    def extremes(self, box: Box) -> tuple[int, int]:
        """The least and the greatest that it is in the box."""
        reaches = [(side.stop - side.start - 1) * step for side, step in zip(box, self.steps)]
        corner = self.at_corner(box)
        return corner + sum([r for r in reaches if r < 0]), corner + sum([r for r in reaches if r > 0])

    def within(self, box: Box, start: int, stop: int) -> Iterator[Box]:
        """The parts of the box in which it is at least `start`, and less than `stop`."""
        least, most = self.extremes(box)
        if most < start or least >= stop:
            return
        if start <= least and most < stop:
            yield box
            return
        moving = [axis for axis, side in enumerate(box) if side.stop - side.start > 1]
        axis = max(moving, key=lambda axis: abs(self.steps[axis]))
        side, step = box[axis], self.steps[axis]

        def narrowed(first: int, end: int) -> Box:
            """Counted from the end at which the coordinate is least."""
            kept = range(side.start, side.stop)[:: 1 if step > 0 else -1][first:end]
            return (*box[:axis], slice(min(kept[0], kept[-1]), max(kept[0], kept[-1]) + 1), *box[axis + 1 :])

        def reaching(goal: int, coordinate: int) -> int:
            return min(max(-(-(goal - coordinate) // abs(step)), 0), side.stop - side.start)

        most = self.extremes(narrowed(0, 1))[1]
        met = range(reaching(start, most), reaching(stop, least))
        inside = range(reaching(start, least), reaching(stop, most))
        if inside:
            yield narrowed(inside.start, inside.stop)
        for at in [*range(met.start, inside.start), *range(inside.stop, met.stop)] if inside else met:
            yield from self.within(narrowed(at, at + 1), start, stop)


def courses(outer: Layout, shape: Shape) -> list[Course] | None:
    """One for each axis of the shape. None if the view runs off the end of an axis, and into its next row."""
    start = outer.offset * 8 // outer.dtype.bits
    first = unravel(start, shape)
    nexts = [unravel(start + step, shape) if n > 1 else first for n, step in zip(outer.shape, outer.strides)]
    found, box = [], whole_box(outer.shape)
    for axis, size in enumerate(shape):
        course = Course(first[axis], tuple([index[axis] - first[axis] for index in nexts]))
        least, most = course.extremes(box)
        if least < 0 or most >= size:
            return None
        found.append(course)
    return found


def following(outer: Layout, ways: Sequence[Course], strides: Shape, offset: int) -> Layout:
    """The view, where the shape that it lies over has those strides and that offset."""
    skipped = sum([way.first * stride for way, stride in zip(ways, strides)])
    steps = tuple([sum(map(mul, steps, strides)) for steps in zip(*[way.steps for way in ways])])
    return Layout(outer.dtype, outer.shape, steps, offset + skipped * outer.dtype.bits // 8)


def composed(outer: Layout, inner: Layout) -> Layout | None:
    """One layout over the inner one's storage, if there is one."""
    if inner.contiguous:
        return Layout(outer.dtype, outer.shape, outer.strides, inner.offset + outer.offset)
    inner = inner.merged()
    ways = courses(outer, inner.shape) if same_items(outer, inner) else None
    return None if ways is None else following(outer, ways, inner.strides, inner.offset)


def same_items(outer: Layout, inner: Layout) -> bool:
    """Whether each element of the outer layout is exactly one of the inner."""
    return outer.dtype.bits == inner.dtype.bits and outer.offset * 8 % inner.dtype.bits == 0


def refined(outer: Layout, shape: Shape) -> Layout:
    """The same elements in the same order. An axis that takes in whole rows of the shape becomes several."""
    sizes, strides = [], []
    for run in outer.runs():
        size, step = run.size, abs(run.stride)
        for row in c_strides(shape) if step else ():
            if row % step == 0 and 1 < (inside := row // step) < size and size % inside == 0:
                sizes.append(size // inside)
                strides.append(inside * run.stride)
                size = inside
        sizes.append(size)
        strides.append(run.stride)
    return Layout(outer.dtype, tuple(sizes), tuple(strides), outer.offset)
