"""An axis may be fused groups (q, k, v), of which each part has a share: `sizes[group][part]`."""

from collections.abc import Sequence
from itertools import chain

from tensorcli.errors import TensorError
from tensorcli.graph.tensor import Tensor, concatenate
from tensorcli.kernel.layout import check_axis
from tensorcli.kernel.split import check_units
from tensorcli.kernel.view import Index
from tensorcli.ops.rules import Rule
from tensorcli.text import tuple_text

Sizes = Sequence[Sequence[int]]


def parts_of(tensor: Tensor, axis: int, sizes: Sizes) -> list[Tensor]:
    if len(sizes) == 1:
        return tensor.split(axis, sections=sizes[0])
    if _all_alike(sizes):  # the groups are then an axis of their own, however many they are
        grouped = _regrouped(tensor, axis, 1, (len(sizes), sum(sizes[0])))
        parts = zip(grouped.split(axis + 1, sections=sizes[0]), part_lengths(sizes))
        return [_regrouped(part, axis, 2, (length,)) for part, length in parts]
    groups = tensor.split(axis, sections=[sum(shares) for shares in sizes])
    pieces = [group.split(axis, sections=shares) for group, shares in zip(groups, sizes)]
    return [concatenate(one_of_each, axis) for one_of_each in zip(*pieces)]


def whole_of(parts: Sequence[Tensor], axis: int, sizes: Sizes) -> Tensor:
    """The inverse of `parts_of`."""
    if _all_alike(sizes):
        grouped = [_regrouped(part, axis, 1, (len(sizes), share)) for part, share in zip(parts, sizes[0])]
        return _regrouped(concatenate(grouped, axis + 1), axis, 2, (sum(part_lengths(sizes)),))
    pieces = [part.split(axis, sections=shares) for part, shares in zip(parts, zip(*sizes))]
    return concatenate(list(chain(*zip(*pieces))), axis)


def _all_alike(sizes: Sizes) -> bool:
    return all(shares == sizes[0] for shares in sizes)


def _regrouped(tensor: Tensor, axis: int, count: int, sizes: Sequence[int]) -> Tensor:
    """With those sizes in place of `count` axes."""
    return tensor.reshape((*tensor.shape[:axis], *sizes, *tensor.shape[axis + count :]))


def part_lengths(sizes: Sizes) -> list[int]:
    return [sum(shares) for shares in zip(*sizes)]


def sizes_in(lengths: list[int], rule: Rule) -> Sizes:
    """How parts of those lengths were cut by that rule."""
    check_units(lengths, rule.unit)
    sizes = [lengths] if rule.groups == 1 else rule.shares(sum(lengths), len(lengths))
    if (expected := part_lengths(sizes)) != lengths:
        cause = (
            f"these groups make parts of {tuple_text(expected)}, but the inputs have {tuple_text(lengths)}"
        )
        raise TensorError(cause, "give the --groups, --unit and --uneven that the split was made with")
    return sizes


def new_axis(axis: int, rank: int) -> tuple[Index, ...]:
    """The index that gives a tensor an axis to be stacked on."""
    return (slice(None),) * check_axis(axis, rank + 1) + (None,)
