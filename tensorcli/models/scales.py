"""A companion of a quantised weight, as that weight is cut, joined and viewed."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from math import ceil, prod
from typing import NamedTuple

from tensorcli.errors import TensorError
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.layout import Shape
from tensorcli.kernel.view import Index, without_ellipsis
from tensorcli.models.blocks import EVERY, UNKNOWN, Block, Form
from tensorcli.text import tuple_text


class Scales(NamedTuple):
    form: Form
    weight: Shape
    tensor: Tensor  # in the weight's rank
    blocks: tuple[Block, ...]
    spare: int  # how many axes fewer it has as stored
    leading: bool  # the axes that it has are the weight's first, not its last

    @staticmethod
    def read(form: Form, weight: Shape, stored: Tensor) -> "Scales":
        shape, blocks = form.read(weight, stored.shape)
        rank = len(stored.shape)
        return Scales(
            form, weight, stored.reshape(shape), blocks, len(weight) - rank, prod(shape[rank:]) == 1
        )

    @property
    def per_tensor(self) -> bool:
        return all(block == EVERY for block in self.blocks)

    def stored(self) -> Tensor:
        """In the shape that it is written in: one from which a reader gets the same blocks."""
        shape, rank = self.tensor.shape, max(len(self.weight) - self.spare, 0)
        for short in (shape[:rank] if self.leading else shape[len(shape) - rank :], shape):
            if prod(short) == prod(shape) and self._is_read_from(short):
                return self.tensor.reshape(short)
        raise self.form.refusal(
            f"as {tuple_text(shape)} beside {tuple_text(self.weight)}, it would be misread"
        )

    def _is_read_from(self, stored: Shape) -> bool:
        try:
            shape, blocks = self.form.read(self.weight, stored)
        except TensorError:
            return False
        each = zip(shape, self.blocks, blocks)
        return shape == self.tensor.shape and all(count <= 1 or ours == read for count, ours, read in each)

    def at(self, axis: int, point: int) -> int:
        """Where the companion is cut, for a cut of the weight before that index."""
        block, length = self.blocks[axis], self.weight[axis]
        if point in (0, length):
            return self.tensor.shape[axis] if point else 0
        if block == UNKNOWN:
            counts = f"{self.tensor.shape[axis]} of its items lie on the {length} of axis {axis}"
            raise self.form.refusal(f"{counts}, and it is not known which serves which")
        if point % block:
            step = Fraction(block).numerator
            why = f"a cut at {point} on axis {axis} falls inside a block of {step}"
            raise self.form.refusal(why, f"cut at multiples of {step}")
        return ceil(point / block)

    def sizes(self, axis: int, sizes: Sequence[int]) -> list[int]:
        """Its share of each of the weight's pieces along that axis."""
        return [
            end - start for start, end in pairwise(self.at(axis, at) for at in accumulate(sizes, initial=0))
        ]

    def part(self, weight: Shape, tensor: Tensor) -> "Scales":
        return self._replace(weight=weight, tensor=tensor)

    def sliced(self, index: Sequence[Index], weight: Shape) -> "Scales":
        items, axes = without_ellipsis(index, len(self.weight)), iter(range(len(self.weight)))
        for item in items[::-1][: self.form.packed_axes]:
            if not isinstance(item, slice) or item.step not in (None, 1):
                raise self._packed()
        own: list[Index] = []
        blocks: list[Block] = []
        for item in items:
            if item is None:
                own.append(None)
                blocks.append(EVERY)
            else:
                own.append(self._own_index(axis := next(axes), item))
                blocks += [self.blocks[axis]] * isinstance(item, slice)
        return self._replace(weight=weight, tensor=self.tensor[tuple(own)], blocks=tuple(blocks))

    def _own_index(self, axis: int, item: int | slice) -> int | slice:
        if self.blocks[axis] == EVERY:
            return slice(None) if isinstance(item, slice) else 0
        if self.blocks[axis] == 1:
            return item
        kept = range(self.weight[axis])[item]
        if isinstance(kept, int) or (kept.step != 1 and kept):
            raise self.form.refusal(f"axis {axis} is in blocks, and this index takes them apart")
        return slice(self.at(axis, kept.start), self.at(axis, kept.stop)) if kept else slice(0)

    def permuted(self, axes: Sequence[int]) -> "Scales":
        order, free = [axis % len(axes) for axis in axes], len(axes) - self.form.packed_axes
        if order[free:] != list(range(free, len(axes))):
            raise self._packed()
        weight, blocks = tuple(self.weight[a] for a in order), tuple(self.blocks[a] for a in order)
        return self._replace(weight=weight, tensor=self.tensor.permute(order), blocks=blocks)

    def reshaped(self, weight: Shape) -> "Scales":
        if weight[::-1][: self.form.packed_axes] != self.weight[::-1][: self.form.packed_axes]:
            raise self._packed()
        if 0 in weight:
            raise self.form.refusal("the weight is empty, so nothing says where its blocks go")
        blocks = [block for old, new in _runs(self.weight, weight) for block in self._regrouped(old, new)]
        kept = (count for count, block in zip(self.tensor.shape, self.blocks) if block == UNKNOWN)
        shape = [
            1 if block == EVERY else next(kept) if block == UNKNOWN else ceil(length / block)
            for length, block in zip(weight, blocks)
        ]
        return self._replace(weight=weight, tensor=self.tensor.reshape(shape), blocks=tuple(blocks))

    def _regrouped(self, old: range, new: Shape) -> list[Block]:
        """The blocks of new axes that hold the same items as those old ones."""
        axes = [axis for axis in old if self.weight[axis] != 1 or self.tensor.shape[axis] != 1]
        if len(axes) == 1 and new == (self.weight[axes[0]],):
            return [self.blocks[axes[0]]]
        why = f"as {tuple_text(new)}, the items that share one of its values would no longer be a block"
        run = 1  # how many items in a row share a value
        spread = False  # whether an inner axis has several values
        for axis in reversed(axes):
            length, count, block = self.weight[axis], self.tensor.shape[axis], self.blocks[axis]
            if (spread and count != length) or (count != 1 and block * count != length) or 0 <= block < 1:
                raise self.form.refusal(why)
            run, spread = run * (length // count), spread or count != 1
        blocks: list[Block] = []
        for length in reversed(new):
            if run % length and length % run:
                raise self.form.refusal(why)
            blocks.append(Fraction(run) if run % length else EVERY)
            run = max(run // length, 1)
        return blocks[::-1]

    def _packed(self) -> TensorError:
        return self.form.refusal(
            "the weight's items hold several values each, so its last axis must stay as it is"
        )


def _runs(old: Shape, new: Shape) -> Iterator[tuple[range, Shape]]:
    """The shortest runs of old axes, each with the new sizes for the same items. A size of 1 goes alone."""
    at = to = 0
    while at < len(old) or to < len(new):
        old_one, new_one = old[at : at + 1] == (1,), new[to : to + 1] == (1,)
        end, until = (at + old_one, to + new_one) if old_one or new_one else (at + 1, to + 1)
        while (have := prod(old[at:end])) != (want := prod(new[to:until])):
            end, until = (end + 1, until) if have < want else (end, until + 1)
        yield range(at, end), new[to:until]
        at, to = end, until
