"""What view, split and concat do to a quantised weight, done to its scales."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice

from tensorcli.errors import about
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.tensor import Tensor, concatenate
from tensorcli.kernel.layout import Shape
from tensorcli.models.blocks import EVERY, forms_of, stated_blocks
from tensorcli.models.quantised import Unit, parted
from tensorcli.models.scales import Scales
from tensorcli.models.schemes import MARKS
from tensorcli.ops.groups import Sizes, new_axis, part_lengths, parts_of, sizes_in, whole_of
from tensorcli.ops.rules import Rule
from tensorcli.ops.share import all_identical
from tensorcli.syntax.numbers import parse_index, parse_integers


class Carrier:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.stated = bundle, stated_blocks(bundle)

    def _scales(self, bundle: Bundle, unit: Unit) -> dict[str, Scales]:
        shape, forms = bundle[unit.weight].shape, forms_of(unit, bundle, self.stated)
        return {form.role: Scales.read(form, shape, bundle[unit.companions[form.role]]) for form in forms}

    def viewed(
        self, unit: Unit, steps: Sequence[tuple[str, str]], trail: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """By name. `trail` is the weight as it is, and after each step."""
        results = {name: self.bundle[name] for name in unit.companions.values()}
        for role, scales in self._scales(self.bundle, unit).items():
            if not scales.per_tensor or scales.form.packed_axes:
                for (name, argument), before, after in zip(steps, trail, trail[1:]):
                    scales = _after_step(scales, name, argument, before, after)
                results[unit.companions[role]] = scales.stored()
        return results

    def cut(self, unit: Unit, axis: int, sizes: Sizes) -> dict[str, list[Tensor]]:
        """By name, each companion's parts. What serves the whole axis goes to every part."""
        lengths = part_lengths(sizes)
        results = {name: [self.bundle[name]] * len(lengths) for name in unit.companions.values()}
        for role, scales in self._scales(self.bundle, unit).items():
            if scales.blocks[axis] != EVERY:
                parts = zip(lengths, parts_of(scales.tensor, axis, _its_sizes(scales, axis, sizes)))
                shaped = (
                    scales.part(_with_length(scales.weight, axis, length), part) for length, part in parts
                )
                results[unit.companions[role]] = [part.stored() for part in shaped]
        return results

    def joined(self, members: Sequence[tuple[Bundle, Unit]], rule: Rule) -> dict[str, Tensor]:
        """By role. The weights have been joined already, so their shapes agree."""
        unit, each = members[0][1], [self._scales(*member) for member in members]
        results = {}
        for role in unit.companions:
            stored = [bundle[own.companions[role]] for bundle, own in members]
            if role not in MARKS:
                results[role] = _joined([scales[role] for scales in each], stored, rule)
            elif _identical(stored):
                results[role] = stored[0]
            else:
                raise parted(unit, "the parts are stored in different ways")
        return results

    def fused(
        self, sets: Mapping[tuple[str, ...], str], units: Mapping[str, Unit], rule: Rule
    ) -> dict[str, tuple[str, Tensor]]:
        """For a join inside the bundle: each companion's new name and tensor, by its first part."""
        results = {}
        for members, name in sets.items():
            found = [units[member] for member in members if member in units]
            if not found:
                continue
            unit = found[0]
            with about(None, name):
                if len(found) < len(members) or any(
                    u.companions.keys() != unit.companions.keys() for u in found
                ):
                    raise parted(unit, "the parts are not quantised alike")
                for role, tensor in self.joined([(self.bundle, each) for each in found], rule).items():
                    results[unit.companions[role]] = unit.name_for(role, name), tensor
        return results


def _after_step(scales: Scales, step: str, argument: str, before: Tensor, after: Tensor) -> Scales:
    if step == "slice":
        return scales.sliced(parse_index(argument), after.shape)
    if step in ("permute", "transpose"):
        return scales.permuted(parse_integers(argument) if argument else range(len(before.shape))[::-1])
    if step == "dtype" and before.dtype.bits != after.dtype.bits:
        raise scales.form.refusal(
            "as a dtype of another width, the weight's items are not those that it serves"
        )
    return scales if before.shape == after.shape else scales.reshaped(after.shape)


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _its_sizes(scales: Scales, axis: int, sizes: Sizes) -> Sizes:
    own = iter(scales.sizes(axis, list(chain(*sizes))))
    return [list(islice(own, len(shares))) for shares in sizes]


def _identical(tensors: Sequence[Tensor]) -> bool:
    return all(all_identical([(tensors[0], other) for other in tensors[1:]]))


def _joined(parts: list[Scales], stored: list[Tensor], rule: Rule) -> Tensor:
    """Side by side, like the weights; or once, if it serves the whole axis and is the same in every part."""
    if rule.stack:
        index = new_axis(rule.axis, len(parts[0].weight))
        parts = [part.sliced(index, _stackable(part.weight, len(index) - 1)) for part in parts]
        return _side_by_side(parts, len(index) - 1, Rule()).stored()
    first, axis = parts[0], rule.axis % len(parts[0].weight)
    if all(part.blocks[axis] == EVERY for part in parts) and not _are_single_blocks(parts, axis):
        if _identical(stored):
            return stored[0]
        if any(part.weight[axis] != 1 for part in parts):
            why = f"each part has its own for the whole of axis {axis}, and one weight can have only one"
            raise first.form.refusal(why)
    return _side_by_side(parts, axis, rule).stored()


def _are_single_blocks(parts: list[Scales], axis: int) -> bool:
    """With no config, one value on an axis may mean that a part is one block long. Blocks are square."""
    first = parts[0]
    sides = {block for block in first.blocks if 1 < block < EVERY}
    if not sides and first.form.role.endswith("_inv") and not first.spare:
        sides = {128}  # the name is DeepSeek's, and so is the size
    *whole, last = (part.weight[axis] for part in parts)
    return first.form.stated is None and any(set(whole) == {side} and last <= side for side in sides)


def _stackable(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis:])


def _side_by_side(parts: list[Scales], axis: int, rule: Rule) -> Scales:
    first, lengths = parts[0], [part.weight[axis] for part in parts]
    tensors, weight = [part.tensor for part in parts], _with_length(first.weight, axis, sum(lengths))
    whole = Scales.read(first.form, weight, concatenate(tensors, axis))
    whole = whole._replace(spare=first.spare, leading=first.leading)
    if whole.blocks[axis] == EVERY:  # there is just one part
        return whole
    sizes = _its_sizes(whole, axis, sizes_in(lengths, rule))
    if part_lengths(sizes) != [tensor.shape[axis] for tensor in tensors]:
        raise first.form.refusal(f"the parts do not have blocks of one size on axis {axis}")
    return whole._replace(tensor=whole_of(tensors, axis, sizes))
