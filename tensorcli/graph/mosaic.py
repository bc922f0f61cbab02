"""The mosaic node: boxes that are filled by other views. A join is one, and so is a view put in C order."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import prod

from tensorcli.frozen import set_field
from tensorcli.graph.node import Node, Placed, View, crop, in_bytes, retyped
from tensorcli.kernel.compose import Course, composed, courses, following, same_items
from tensorcli.kernel.dtypes import DType
from tensorcli.kernel.layout import Layout, Shape, c_strides, dense
from tensorcli.kernel.regions import Box, box_shape, boxed, corner_of, whole_box


class Mosaic(Node):
    """Its boxes are not empty, do not overlap, and leave no gap."""

    __slots__ = ("axis", "corners", "cut_axes", "reaches", "starts")
    corners: Sequence[Shape]
    cut_axes: Shape  # those on which boxes meet
    # The boxes are in order along one axis: where each starts, and how far it or an earlier one reaches.
    axis: int
    starts: Sequence[int]
    reaches: Sequence[int]

    def __init__(self, layout: Layout, boxes: Sequence[Placed]) -> None:
        seams = [len(set(starts)) - 1 for starts in zip(*[corner for corner, _ in boxes])]
        set_field(self, "cut_axes", tuple([axis for axis, count in enumerate(seams) if count]))
        if self.cut_axes:
            set_field(self, "axis", axis := seams.index(max(seams)))
            boxes = sorted(boxes, key=lambda box: box[0][axis])
            set_field(self, "starts", [corner[axis] for corner, _ in boxes])
            set_field(self, "reaches", list(accumulate([c[axis] + v.shape[axis] for c, v in boxes], max)))
        set_field(self, "corners", [corner for corner, _ in boxes])
        super().__init__([view for _, view in boxes], layout)

    def on(self, inputs: Sequence[View]) -> "Mosaic":
        return Mosaic(self.layout, list(zip(self.corners, inputs)))

    def _near(self, start: int, stop: int) -> Iterator[Placed]:
        """The boxes that may reach into that range of the axis that they are in order on."""
        near = slice(bisect_right(self.reaches, start), bisect_left(self.starts, stop))
        return zip(self.corners[near], self.inputs[near])

    def crop(self, box: Box) -> View:
        if not self.cut_axes:
            return crop(self.inputs[0], box)
        boxes = []
        for corner, view in self._near(box[self.axis].start, box[self.axis].stop):
            sides = list(zip(box, corner, view.shape))
            share = tuple([slice(max(s.start - at, 0), min(s.stop - at, size)) for s, at, size in sides])
            if all(side.start < side.stop for side in share):
                boxes.append((tuple([max(at - s.start, 0) for s, at, _ in sides]), crop(view, share)))
        return assembled(self.layout.dtype, box_shape(box), boxes)

    def push(self, layout: Layout) -> Sequence[Placed] | None:
        if not self.cut_axes:
            (only,) = self.inputs
            through = composed(layout, only.layout)
            return through and [((0,) * len(layout.shape), View(only.storage, through))]
        if not same_items(layout, self.layout):
            return None
        if layout.shape == self.layout.shape and layout.contiguous:
            return list(zip(self.corners, self.inputs))
        # Axes with no seam count as part of the one before, so that a view may run across them.
        groups = list(pairwise(sorted({0, *self.cut_axes, len(self.layout.shape)})))
        ways = courses(layout, tuple([prod(self.layout.shape[a:b]) for a, b in groups]))
        return None if ways is None else list(self._shares(layout, groups, ways))

    def _shares(self, layout: Layout, groups: list[tuple[int, int]], ways: list[Course]) -> Iterator[Placed]:
        rows = [prod(self.layout.shape[first + 1 : end]) for first, end in groups]
        everything, along = whole_box(layout.shape), [first for first, _ in groups].index(self.axis)
        least, most = ways[along].extremes(everything)
        for corner, view in self._near(least // rows[along], most // rows[along] + 1):
            sizes = [prod(view.shape[first:end]) for first, end in groups]
            starts = [corner[first] * row for (first, _), row in zip(groups, rows)]
            own = [Course(way.first - start, way.steps) for way, start in zip(ways, starts)]
            boxes = [everything]
            for way, size in zip(own, sizes):
                boxes = [inside for box in boxes for inside in way.within(box, 0, size)]
            over_it = following(layout, own, c_strides(sizes), 0)
            yield from ((corner_of(box), view_of(view, boxed(over_it, box))) for box in boxes)

    def end_to_end(self) -> Sequence[View] | None:
        """Its inputs, if its bytes are just theirs, one after another."""
        shape = self.layout.shape
        in_a_row = len(self.cut_axes) < 2 and all(prod(shape[:axis]) == 1 for axis in self.cut_axes)
        return self.inputs if in_a_row else None


def assembled(dtype: DType, shape: Shape, boxes: Sequence[Placed]) -> View:
    return retyped(boxes[0][1], dtype) if len(boxes) == 1 else Mosaic(dense(dtype, shape), boxes).view()


def as_if_written(view: View) -> View:
    """The same values, in C order, in a storage of their own."""
    below = in_bytes(view) if view.dtype.packed else view
    node = Mosaic(dense(below.dtype, below.shape), [((0,) * len(below.shape), below)])
    return View(node, dense(view.dtype, view.shape))


def view_of(view: View, layout: Layout) -> View:
    """A layout over the bytes that the view has in C order."""
    through = composed(layout, view.layout)
    return View(view.storage, through) if through else View(as_if_written(view).storage, layout)


def joined(parts: Sequence[View], axis: int) -> View:
    """They have one dtype, and agree on every other axis."""
    dtype, shape = parts[0].dtype, parts[0].shape
    edges = list(accumulate((part.shape[axis] for part in parts), initial=0))
    layout = dense(dtype, (*shape[:axis], edges[-1], *shape[axis + 1 :]))
    if dtype.packed and layout.nbytes:  # the engine moves whole bytes
        rows, flat = prod(shape[:axis]), map(in_bytes, parts)
        in_rows = [view_of(part, dense(part.dtype, (rows, part.nbytes // rows))) for part in flat]
        return View(joined(in_rows, 1).storage, layout)
    before, after = (0,) * axis, (0,) * (len(shape) - axis - 1)
    return Mosaic(layout, [((*before, edge, *after), part) for edge, part in zip(edges, parts)]).view()
