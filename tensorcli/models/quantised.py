"""A quantised weight and its companions (scales, zero points and the like) are one unit."""

import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from tensorcli.errors import TensorError
from tensorcli.graph.bundle import Bundle
from tensorcli.kernel.dtypes import DType
from tensorcli.models.schemes import SCHEMES, TELLTALES, Scheme
from tensorcli.text import listed

# These say what they are even without their weight, which may be in another shard.
_COMPANION = r"(.+)\.(weight_(scale(_inv|_2)?|global_scale)|SCB|weight\.(nested_)?(absmax|quant_map))"


class Unit(NamedTuple):
    weight: str
    scheme: Scheme
    companions: Mapping[str, str]  # by role

    @property
    def names(self) -> list[str]:
        return [self.weight, *self.companions.values()]

    @property
    def needed(self) -> list[str]:
        return [name for role, name in self.companions.items() if role in self.scheme.roles]

    def name_for(self, role: str, weight: str) -> str:
        """What a companion is called once the weight has that name."""
        leaf = self.scheme.leaf
        for body, tail in _readings(weight):
            if body.endswith(leaf):
                return body.removesuffix(leaf) + role + tail
        return (
            weight + role.removeprefix(leaf)
            if role.startswith(leaf)
            else re.sub("[^.]*$", role, weight, count=1)
        )


def _readings(name: str) -> Iterator[tuple[str, str]]:
    """The name whole, and then as that of a split's part: l.weight.0 has l.weight_scale.0."""
    yield name, ""
    if (dot := name.rfind(".")) > 0:
        yield name[:dot], name[dot:]


def _unit_of(name: str, schemes: Sequence[Scheme], names: Container[str]) -> Unit | None:
    for body, tail in _readings(name):
        for scheme in schemes:
            if body.endswith(scheme.leaf):
                head = body.removesuffix(scheme.leaf)
                found = {role: n for role in scheme.roles if (n := head + role + tail) in names}
                if found:
                    found |= {role: n for role in scheme.extras if (n := head + role + tail) in names}
                    return Unit(name, scheme, found)
    return None


@lru_cache(maxsize=1)  # each step of a command asks, and most of them of the same names
def _find(
    in_order: tuple[str, ...], matrices: tuple[tuple[str, DType], ...]
) -> tuple[dict[str, Unit], dict[str, Unit], set[str]]:
    names, text = set(in_order), "\n".join(in_order)

    @cache
    def schemes_for(dtype: DType) -> list[Scheme]:
        """With just the roles that occur at all, since each is looked for beside every weight."""
        possible = (scheme for scheme in SCHEMES if scheme.holds(dtype))
        narrowed = (
            s._replace(roles=[r for r in s.roles if r in text], extras=[r for r in s.extras if r in text])
            for s in possible
        )
        return [scheme for scheme in narrowed if scheme.roles]

    units = (_unit_of(name, schemes_for(dtype), names) for name, dtype in matrices)
    by_weight = {unit.weight: unit for unit in units if unit}
    by_companion = {name: unit for unit in by_weight.values() for name in unit.companions.values()}
    others = (
        re.fullmatch(_COMPANION, name, re.DOTALL) for name in names - by_companion.keys() - by_weight.keys()
    )
    return by_weight, by_companion, {m[0] for m in others if m and f"{m[1]}.weight" not in names}


class Units:
    """The units of a bundle. `name in units` is true of a weight and of its companions."""

    def __init__(self, bundle: Bundle) -> None:
        self.by_weight: Mapping[str, Unit] = {}
        self.by_companion: Mapping[str, Unit] = {}
        self.strays: Collection[str] = ()  # companions whose weight is not there
        text = "\n".join(bundle) if len(bundle) > 1 and not bundle.origin.as_stored else ""
        if any(word in text for word in TELLTALES):
            wide_too, layouts = "absmax" in text, ((name, bundle[name].layout) for name in bundle)
            # Matrices only: a dataset's columns may well be called weight and scale.
            matrices = tuple(
                (name, dtype)
                for name, (dtype, shape, _, _) in layouts
                if (wide_too or dtype.kind == "int" or dtype.bits <= 8) and len(shape) > 1
            )
            self.by_weight, self.by_companion, self.strays = _find(tuple(bundle), matrices)

    def __bool__(self) -> bool:
        return bool(self.by_weight or self.strays)

    def __contains__(self, name: str) -> bool:
        return name in self.by_weight or name in self.by_companion or name in self.strays

    def touched_by(self, names: Collection[str]) -> dict[str, Unit]:
        """The units whose weights are among these. A companion may not be there without its weight."""
        for name in names if self else ():
            if name in self.strays:
                raise unit_error(f"'{name}' belongs to a quantised weight that is not here")
            if (unit := self.by_companion.get(name)) and unit.weight not in names:
                raise parted(unit, f"'{name}' is picked without its weight")
        return {name: unit for name, unit in self.by_weight.items() if name in names}


def unit_error(cause: str, hint: str = "") -> TensorError:
    return TensorError(cause, "; ".join(filter(None, (hint, "--as-stored takes them for unrelated tensors"))))


def parted(unit: Unit, what: str, hint: str = "") -> TensorError:
    companions = listed(unit.companions.values())
    return unit_error(f"{what}, but '{unit.weight}' is quantised, and is one unit with {companions}", hint)
