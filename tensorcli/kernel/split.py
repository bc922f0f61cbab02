"""Cut a layout along an axis. Every way of saying where comes down to a list of sizes."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, SupportsIndex

from tensorcli import limits
from tensorcli.errors import Refusal
from tensorcli.kernel.integers import Integers, integer, integers
from tensorcli.kernel.layout import Layout, check_axis
from tensorcli.kernel.view import placed
from tensorcli.text import listed

if TYPE_CHECKING:
    from fractions import Fraction


def split(
    layout: Layout,
    axis: SupportsIndex = 0,
    *,
    num: SupportsIndex | None = None,
    sections: Integers | None = None,
) -> list[Layout]:
    """`num` equal parts, or parts of the given sizes. Each keeps the strides and has its own offset."""
    axis = check_axis(axis, len(layout.shape))
    length = layout.shape[axis]
    if num is not None and sections is None:
        sizes = equal_sizes(length, num)
    elif sections is not None and num is None:
        sizes = section_sizes(length, sections)
    else:
        raise Refusal("one-way", "a split takes exactly one of num and sections")
    return list(_parts(layout, axis, tuple(sizes)))


@lru_cache(maxsize=64)  # a model's many tensors have few layouts, so their parts can share these
def _parts(layout: Layout, axis: int, sizes: tuple[int, ...]) -> Sequence[Layout]:
    before, after, stride = layout.shape[:axis], layout.shape[axis + 1 :], layout.strides[axis]
    return [
        placed(layout, (*before, size, *after), layout.strides, start * stride)
        for start, size in zip(accumulate(sizes, initial=0), sizes)
    ]


def equal_sizes(length: int, num: SupportsIndex, uneven: bool = False, unit: int = 1) -> list[int]:
    """`num` parts of whole units. If `uneven`, the first parts take one more, as in numpy.array_split."""
    num, unit = integer(num, "the number of parts"), integer(unit, "a unit")
    if num < 1:
        raise Refusal("part-count", f"the number of parts must be at least 1, not {num}", num=num)
    limits.PARTS.check(num)
    check_units([length], unit)
    size, spare = divmod(length // unit, num)
    if spare and not uneven:
        what = f"{length}" if unit == 1 else f"{length} ({length // unit} units of {unit})"
        raise Refusal(
            "divide-evenly",
            f"a length of {what} does not divide into {num} equal parts: {spare} left over",
            length=length,
            num=num,
        )
    return [(size + (part < spare)) * unit for part in range(num)]


def section_sizes(length: int, sections: Integers) -> list[int]:
    sections = integers(sections, "the size of a part")
    limits.PARTS.check(len(sections))
    if not sections or min(sections) < -1 or sections.count(-1) > 1:
        typed = listed(map(str, sections), 12)
        cause = f"the sizes ({typed}) are impossible: each is 0 or more, and at most one is -1"
        raise Refusal("section-form", cause, sections=sections)
    known = sum(size for size in sections if size != -1)
    if known > length or (known < length and -1 not in sections):
        raise Refusal(
            "section-sum",
            f"the sizes ({listed(map(str, sections), 12)}) sum to {known}, but the axis has length {length}",
            "one size may be -1, which takes what is left",
            total=known,
            length=length,
        )
    return [length - known if size == -1 else size for size in sections]


def sizes_at(length: int, points: Sequence[int]) -> list[int]:
    """Cut before each point. A negative one counts from the end."""
    points = integers(points, "a cut point")
    edges = [0, *(point + length if point < 0 else point for point in points), length]
    if edges != sorted(edges):
        cause = f"the cut points ({listed(map(str, points), 12)}) must rise, within 0 to {length}"
        raise Refusal("cut-order", cause, points=points, length=length)
    return [end - start for start, end in pairwise(edges)]


def sizes_of(length: int, size: int) -> list[int]:
    """Parts of one size; the last may be shorter."""
    size = integer(size, "the size of a part")
    if size < 1:
        raise Refusal("part-size", f"the size of a part must be at least 1, not {size}", size=size)
    limits.PARTS.check(-(-length // size))
    return sizes_at(length, range(size, length, size))


def ratio_sizes(length: int, shares: "Sequence[Fraction]") -> list[int]:
    """Each cut is the floor of its exact running share."""
    total = sum(shares)
    if total <= 0 or min(shares) < 0:
        raise Refusal("ratio-form", "shares must be 0 or more, and not all 0", shares=shares)
    return sizes_at(length, [length * running // total for running in accumulate(shares[:-1])])


def check_units(sizes: Sequence[int], unit: int) -> None:
    if integer(unit, "a unit") < 1:
        raise Refusal("unit", f"a unit must be at least 1, not {unit}", unit=unit)
    for size in sizes:
        if size % unit:
            cause = f"a length of {size} is not a whole number of units of {unit}"
            raise Refusal("unit", cause, size=size, unit=unit)
