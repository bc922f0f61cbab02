"""split: into a bundle for each part, or into more tensors of one bundle."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tensorcli import limits
from tensorcli.errors import TensorError, about
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel import split as kernel
from tensorcli.kernel.integers import integer
from tensorcli.kernel.layout import check_axis
from tensorcli.models.quantised import Unit
from tensorcli.ops.groups import parts_of
from tensorcli.ops.rules import Rule, Rules, assigned
from tensorcli.ops.selection import EVERYTHING, Pick, acting_on, as_list, followers, replaced, with_units
from tensorcli.syntax.numbers import parse_shares
from tensorcli.syntax.patterns import Captures, matches, searchable
from tensorcli.syntax.templates import Part, fields_in, tensor_name
from tensorcli.text import listed


class Cut(NamedTuple):
    """Where to cut: one of the first five. `into` names the parts, and alone implies `num`."""

    num: int | None = None
    sections: Sequence[int] | None = None
    at: Sequence[int] | None = None
    size: int | None = None
    ratio: str | Sequence[float] | None = None
    into: Sequence[str] | None = None

    def checked(self) -> "Cut":
        into = None if self.into is None else list(map(str, self.into))
        given = [f"--{way}" for way, value in zip(self._fields[:5], self) if value is not None]
        if len(given) > 1 or not (given or into):
            cause = f"{' and '.join(given)} cannot go together" if given else "say where to cut"
            raise TensorError(cause, "give one of --num, --sections, --at, --size, --ratio, or just --into")
        if into and len(set(into)) < len(into):
            raise TensorError(f"--into names a part twice: {listed(into, 10)}")
        num = len(into) if into and not given else self.num
        return self._replace(num=None if num is None else integer(num, "the number of parts"), into=into)

    def sizes(self, length: int, rule: Rule) -> list[list[int]]:
        """For each of the rule's groups, the size of each part."""
        if self.num is not None:
            return rule.shares(length, self.num)
        if rule.groups != 1 or rule.uneven:
            raise TensorError("--groups and --uneven share an axis out equally, so they need --num")
        if self.sections is not None:
            sizes = kernel.section_sizes(length, self.sections)
        elif self.at is not None:
            sizes = kernel.sizes_at(length, self.at)
        elif self.size is not None:
            sizes = kernel.sizes_of(length, self.size)
        else:
            assert self.ratio is not None
            kernel.check_units([length], rule.unit)
            units = kernel.ratio_sizes(length // rule.unit, parse_shares(self.ratio))
            sizes = [count * rule.unit for count in units]
        kernel.check_units(sizes, rule.unit)
        return [sizes]


class Pieces(NamedTuple):
    """The parts of each tensor that was cut, ready to be gathered in either of two ways."""

    bundle: Bundle
    pick: Pick
    parts: list[Part]
    tensors: dict[str, list[Tensor]]
    captures: dict[str, Captures]
    lengths: dict[int, str]  # of the axes that were cut, each with a tensor that has it
    companions: Mapping[str, tuple[Unit, str]] = {}  # of quantised weights: each one's unit and role

    def only(self, part: str | int) -> "Pieces":
        """One part, by its number or its name. It keeps the number that it had."""
        wanted = [p for p in self.parts if p.label == part]
        wanted = wanted or [p for p in self.parts if str(part).lstrip("0") == str(p.number).lstrip("0")]
        if not wanted or part == "":
            raise TensorError(f"there is no part '{part}': they are numbered 0 to {len(self.parts) - 1}")
        return self._replace(parts=wanted, bundle=self.bundle.narrowed_by("--part"))

    def as_bundles(self, template: str | None = None) -> list[Bundle]:
        """A bundle for each part. Tensors keep their names, unless a template renames them."""
        limits.TENSORS.check(len(self.parts) * len(self.bundle))
        each = ((part, self._gathered([part], template or "{name}")) for part in self.parts)
        return [bundle.amended(origin=bundle.origin._replace(part=part)) for part, bundle in each]

    def as_tensors(self, template: str | None = None) -> Bundle:
        """One bundle, in which each tensor gives way to its parts."""
        return self._gathered(self.parts, template or "{name}.{part}")

    def _gathered(self, parts: list[Part], template: str) -> Bundle:
        results = {
            name: [(self._name(name, part, template), cut[part.number]) for part in parts]
            for name, cut in self.tensors.items()
        }
        following = {
            alias: [self._name(alias, part, template) for part in parts]
            for alias in followers(self.bundle, results, self.pick)
            if alias not in results and self._can_name(alias, self.bundle.aliases[alias], template)
        }
        return replaced(self.bundle, results, following, self.pick)

    def _can_name(self, alias: str, target: str, template: str) -> bool:
        """If the template gives an alias no name of its own, the alias stays whole, as a tensor."""
        known = {"name", "stem", "i", "part", *self.captures.get(alias, {})}
        first = self.parts[0]
        if not fields_in(template).keys() <= known:
            return False
        return self._name(alias, first, template) != self._name(target, first, template)

    def _name(self, name: str, part: Part, template: str) -> str:
        if template == "{name}":
            return name
        if name in self.companions:
            unit, role = self.companions[name]
            return unit.name_for(role, self._name(unit.weight, part, template))
        known = {"name": name, "stem": self.bundle.origin.stem, **self.captures.get(name, {})}
        return tensor_name(template, name, known | part.fields())


def split(bundle: Bundle, cut: Cut, how: Rule | Rules = Rule(), pick: Pick = EVERYTHING) -> Pieces:
    cut, rules = cut.checked(), assigned(bundle, how, pick)
    captures: dict[str, Captures] = {}
    patterns = as_list(pick.tensors) if isinstance(how, Rule) else [pattern for pattern, _ in how]
    aliases = searchable(bundle.aliases, patterns)
    for pattern in patterns if aliases else ():
        captures |= matches(pattern, aliases)  # an alias that follows its tensor needs a name too
    captures |= {name: captured for name, (_, captured) in rules.items()}
    bundle, rules, units = with_units(bundle, rules, pick)
    if isinstance(how, Rule) and not pick.tensors:
        _check_paired(bundle, rules, how.axis)
    tensors: dict[str, list[Tensor]] = {}
    lengths: dict[int, str] = {}
    quantised = {}  # where each such weight is cut
    sizes_for = cache(cut.sizes)
    for name, (rule, _) in rules.items():
        with acting_on(bundle, name):
            axis = check_axis(rule.axis, len(bundle[name].shape))
            lengths.setdefault(length := bundle[name].shape[axis], name)
            sizes = sizes_for(length, rule)
            tensors[name] = parts_of(bundle[name], axis, sizes)
            if name in units:
                quantised[name] = axis, sizes
            limits.TENSORS.check(len(rules) * len(tensors[name]))
    if units:
        from tensorcli.ops.units import Carrier

        carrier = Carrier(bundle)
        for weight, unit in units.items():
            with about(bundle.origin.path, weight):
                tensors |= carrier.cut(unit, *quantised[weight])
    with about(bundle.origin.path):
        total = _part_count(tensors, cut)
    parts = [Part(number, total, cut.into[number] if cut.into else None) for number in range(total)]
    companions = {name: (unit, role) for unit in units.values() for role, name in unit.companions.items()}
    empty = any(not part.nbytes for name, each in tensors.items() if bundle[name].nbytes for part in each)
    bundle = bundle.amended(note="some parts are empty" * empty)
    return Pieces(bundle, pick, parts, tensors, captures, lengths, companions)


def _check_paired(bundle: Bundle, names: Iterable[str], axis: int) -> None:
    """With nothing picked, rows are taken to belong together, as x and y do."""
    lengths: dict[int, str] = {}
    for name in names:
        with acting_on(bundle, name):
            shape = bundle[name].shape
            lengths.setdefault(shape[check_axis(axis, len(shape))], name)
    if len(lengths) > 1:
        told = listed((f"'{name}' has {length}" for length, name in lengths.items()), 3)
        cause = f"the tensors differ in length on axis {axis}, so their parts would not pair up: {told}"
        with about(bundle.origin.path):
            raise TensorError(cause, "pick the ones to split with -t (-t '*' for all), or give --rules")


def check_in_step(inputs: Sequence[Pieces]) -> None:
    """Files that are one dataset, as x.npy and y.npy are, must be cut at the same rows."""
    lengths = {length: (each, name) for each in reversed(inputs) for length, name in each.lengths.items()}
    if len(inputs) > 1 and len(lengths) > 1:
        told = (
            f"{each.bundle.origin.path}{f'::{name}' * (len(each.bundle) > 1)} has {length:,}"
            for length, (each, name) in reversed(lengths.items())
        )
        raise TensorError(
            f"the inputs differ in length, so their parts would not pair up: {listed(told, 3)}",
            "if they are not one dataset, add --each to split them one by one",
        )


def _part_count(tensors: Mapping[str, list[Tensor]], cut: Cut) -> int:
    counts = {len(parts): name for name, parts in tensors.items()}
    if not counts:
        raise TensorError("there is no tensor to split")
    if len(counts) > 1:
        told = listed(f"'{name}' into {count}" for count, name in counts.items())
        raise TensorError(f"the tensors would be cut into different numbers of parts: {told}", "use --num")
    (total,) = counts
    if cut.into and len(cut.into) != total:
        raise TensorError(f"--into has {len(cut.into)} names, but there are {total} parts")
    return total
