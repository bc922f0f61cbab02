"""show: a tensor's values, all of them or abbreviated as numpy does. Only those that are shown are read."""

from collections.abc import Iterable, Iterator
from itertools import product, tee
from math import prod
from typing import NamedTuple

import numpy as np

from tensorcli.engine import workers
from tensorcli.engine.copy import staged, tell_pipes
from tensorcli.engine.loops.casting import Array, numpy_dtype
from tensorcli.engine.planner import piping
from tensorcli.engine.planner.spilling import for_random_reads
from tensorcli.engine.reading import reading
from tensorcli.engine.values import in_runs, values_of
from tensorcli.errors import TensorError
from tensorcli.graph.elementwise import as_numbers
from tensorcli.graph.node import View
from tensorcli.graph.packing import unpacked
from tensorcli.graph.pushdown import pushed
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.regions import Box, box_shape, boxed, c_order, cut, grown, whole_box

THRESHOLD, EDGE = 1000, 3  # numpy's own defaults
_MOST_SHOWN = 200_000
_PIECE_VALUES, _PIECE_BYTES = 1 << 16, 1 << 19  # as Python objects and as text, they take many times that


class Excerpt(NamedTuple):
    values: Array  # on each abbreviated axis: the first three, one filler, and the last three
    abbreviated: tuple[bool, ...]


def expect(tensors: Iterable[Tensor], every: bool) -> None:
    """Those that are about to be shown, in that order, so that a pipe keeps no more than it must."""
    piped = [tensor for tensor in tensors if piping.spans_in_pipes([tensor])]
    if every:
        turns = piping.one_by_one((), [unpacked(tensor) for tensor in piped])
    else:
        turns = [piping.in_c_order([corner]) for tensor in piped for corner in _corners(tensor).values()]
    tell_pipes(piping.must_keep(turns))


def show(tensor: Tensor) -> Excerpt:
    abbreviated, corners = _abbreviated(tensor), _corners(tensor)
    with reading([*corners.values()] or [tensor], to_the_end=False) as checks:
        if tensor.whole and not any(abbreviated):  # all of it is being read anyway
            workers.run(checks, 0)
        values = np.zeros(_shown_shape(tensor), numpy_dtype(tensor.dtype.little()))
        for place, corner in zip(corners, staged(for_random_reads(list(corners.values())))):
            values[tuple(slice(*side) for side in place)] = values_of(corner)
    return Excerpt(values, abbreviated)


def _abbreviated(tensor: Tensor) -> tuple[bool, ...]:
    return tuple(tensor.layout.numel > THRESHOLD and size > 2 * EDGE for size in tensor.shape)


def _shown_shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(2 * EDGE + 1 if short else size for size, short in zip(tensor.shape, _abbreviated(tensor)))


def _corners(tensor: Tensor) -> dict[tuple[tuple[int, int], ...], View]:
    """The blocks that are shown, by where they go in the excerpt."""
    if (count := prod(_shown_shape(tensor))) > _MOST_SHOWN:
        raise TensorError(f"even abbreviated, it is {count:,} values", "narrow it with --slice, or add --all")
    ends = [
        [((0, EDGE), slice(0, EDGE)), ((EDGE + 1, 2 * EDGE + 1), slice(size - EDGE, size))]
        if short
        else [((0, size), slice(0, size))]
        for size, short in zip(tensor.shape, _abbreviated(tensor))
    ]
    view, corners = as_numbers(tensor), {}
    for sides in product(*ends) if tensor.nbytes else ():
        box: Box = tuple(side for _, side in sides)
        corners[tuple(place for place, _ in sides)] = pushed(View(view.storage, boxed(view.layout, box)))
    return corners


class Piece(NamedTuple):
    """Neighbouring items of one axis of a tensor. As nested lists, they are what is inside the brackets."""

    values: Array
    axis: int
    opens: int  # how many lists start just before it
    closes: int


def pieces(tensor: Tensor) -> Iterator[Piece]:
    """Every value, in C order and in constant memory. A 0-d tensor is one piece, in no list."""
    shape = tensor.shape
    outer = shape[: shape.index(0)] if 0 in shape else shape  # an empty tensor still has lists, of nothing
    most = min(_PIECE_VALUES, _PIECE_BYTES * 8 // (tensor.dtype.bits or 1))
    extents = grown(outer, c_order(outer), most)
    axis = max((axis for axis, size in enumerate(outer) if extents[axis] < size), default=0)
    boxes, again = tee(cut(whole_box(outer), extents))
    with reading([tensor], to_the_end=False) as checks:
        workers.run(checks, 0)
        runs = in_runs(tensor, (prod(box_shape(box)) * (outer == shape) for box in again))
        for values, box in zip(runs, boxes):
            box += whole_box(shape[len(outer) :])
            opens = _trailing([side.start == 0 for side in box[: axis + 1]])
            closes = _trailing([side.stop == size for side, size in zip(box[: axis + 1], shape)])
            yield Piece(values.reshape(box_shape(box)[axis:]), axis, opens, closes)


def _trailing(flags: list[bool]) -> int:
    """How many at the end are true."""
    return [*reversed(flags), False].index(False)
