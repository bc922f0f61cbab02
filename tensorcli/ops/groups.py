"""An axis may be fused groups (q, k, v), of which each part has a share: `sizes[group][part]`."""

from collections.abc import Sequence
from itertools import chain

from tensorcli.errors import TensorError
from tensorcli.kernel.layout import check_axis
from tensorcli.kernel.split import check_units
from tensorcli.kernel.view import Index
from tensorcli.ops.rules import Rule
from tensorcli.tensor import Tensor, concatenate
from tensorcli.text import tuple_text

Sizes = Sequence[Sequence[int]]


def parts_of(tensor: Tensor, axis: int, sizes: Sizes) -> list[Tensor]:
    if len(sizes) == 1:
        return tensor.split(axis, sections=sizes[0])
    groups = tensor.split(axis, sections=[sum(shares) for shares in sizes])
    pieces = [group.split(axis, sections=shares) for group, shares in zip(groups, sizes)]
    return [concatenate(one_of_each, axis) for one_of_each in zip(*pieces)]


def whole_of(parts: Sequence[Tensor], axis: int, sizes: Sizes) -> Tensor:
    """The inverse of `parts_of`."""
    pieces = [part.split(axis, sections=shares) for part, shares in zip(parts, zip(*sizes))]
    return concatenate(list(chain(*zip(*pieces))), axis)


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
