"""show: a tensor's values, all of them or abbreviated as numpy does. Only those that are shown are read."""

from collections.abc import Iterator
from itertools import product, tee
from math import prod
from typing import NamedTuple

import numpy as np

from tensorcli.engine import workers
from tensorcli.engine.blocks import crop
from tensorcli.engine.boxes import box_shape, c_order, cut, grown, whole_box
from tensorcli.engine.convert import Array, numpy_dtype
from tensorcli.engine.inputs import reading
from tensorcli.engine.values import in_runs, readable, values_of
from tensorcli.errors import TensorError
from tensorcli.tensor import Tensor

THRESHOLD, EDGE = 1000, 3  # numpy's own defaults
_MOST_SHOWN = 200_000
_PIECE_VALUES, _PIECE_BYTES = 1 << 16, 1 << 19  # as Python objects and as text, they take many times that


class Excerpt(NamedTuple):
    values: Array  # on each abbreviated axis: the first three, one filler, and the last three
    abbreviated: tuple[bool, ...]


def show(tensor: Tensor) -> Excerpt:
    shape = tensor.shape
    abbreviated = tuple(tensor.layout.numel > THRESHOLD and size > 2 * EDGE for size in shape)
    shown = tuple(2 * EDGE + 1 if short else size for size, short in zip(shape, abbreviated))
    if prod(shown) > _MOST_SHOWN:
        raise TensorError(
            f"even abbreviated, it is {prod(shown):,} values", "narrow it with --slice, or add --all"
        )
    with reading([tensor]) as checks:
        if tensor.whole and not any(abbreviated):  # all of it is being read anyway
            workers.run(checks, 0)
        if not tensor.nbytes:
            return Excerpt(np.zeros(shown, numpy_dtype(tensor.dtype)), abbreviated)
        tensor = readable(tensor)
        values = np.zeros(shown, numpy_dtype(tensor.dtype))
        ends = [
            [(slice(0, EDGE),) * 2, (slice(size - EDGE, size), slice(-EDGE, None))]
            if short
            else [(slice(0, size),) * 2]
            for size, short in zip(shape, abbreviated)
        ]
        for corner in product(*ends):
            box, place = tuple(side[0] for side in corner), tuple(side[1] for side in corner)
            values[place] = values_of(crop(tensor, box))
    return Excerpt(values, abbreviated)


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
    with reading([tensor]) as checks:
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
