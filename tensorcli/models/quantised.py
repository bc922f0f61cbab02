"""A quantised weight and its companions (scales, zero points and the like) are one unit."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from tensorcli.bundle import Bundle
from tensorcli.errors import TensorError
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


def _unit_of(name: str, bundle: Bundle) -> Unit | None:
    dtype, shape = bundle[name].layout[:2]
    if len(shape) < 2:  # a dataset's columns may well be called weight and scale
        return None
    for body, tail in _readings(name):
        for scheme in SCHEMES:
            if body.endswith(scheme.leaf) and scheme.holds(dtype):
                head = body.removesuffix(scheme.leaf)
                if any(head + role + tail in bundle for role in scheme.roles):
                    names = {role: head + role + tail for role in scheme.roles + scheme.extras}
                    return Unit(name, scheme, {role: n for role, n in names.items() if n in bundle})
    return None


class Units:
    """The units of a bundle. `name in units` is true of a weight and of its companions."""

    def __init__(self, bundle: Bundle) -> None:
        self.by_weight: dict[str, Unit] = {}
        self.by_companion: dict[str, Unit] = {}
        self.strays: set[str] = set()  # companions whose weight is not there
        every_name = "\n".join(bundle)
        if bundle.origin.as_stored or len(bundle) < 2 or not any(word in every_name for word in TELLTALES):
            return
        wide_too = "absmax" in every_name
        for name in bundle:
            dtype = bundle[name].layout.dtype
            if (wide_too or dtype.kind == "int" or dtype.bits <= 8) and (unit := _unit_of(name, bundle)):
                self.by_weight[name] = unit
                self.by_companion |= dict.fromkeys(unit.companions.values(), unit)
        for name in bundle:
            match = name not in self.by_companion and re.fullmatch(_COMPANION, name, re.DOTALL)
            if match and f"{match[1]}.weight" not in bundle:
                self.strays.add(name)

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
