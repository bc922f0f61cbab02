"""A quantised weight and its companions (scales, zero points and the like) are one unit."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from tensorcli.bundle import Bundle
from tensorcli.errors import TensorError
from tensorcli.kernel.dtypes import DType
from tensorcli.text import listed

AS_STORED = "--as-stored takes them for unrelated tensors"


class Scheme(NamedTuple):
    """In a weight's name, a companion's role takes the place of `leaf`: l.weight has l.weight_scale."""

    name: str
    leaf: str
    holds: Callable[[DType], bool]
    roles: tuple[str, ...]  # any of these makes a unit, and the weight's values depend on them
    extras: tuple[str, ...] = ()  # they belong to it too, but its values do not depend on them


def _integer(dtype: DType) -> bool:
    return dtype.kind == "int" and dtype.bits <= 32


def _tiny_float(dtype: DType) -> bool:
    return dtype.kind == "float" and dtype.bits <= 8


_SCALES = ("_scale", "_scale_inv", "_scale_2", "_global_scale", "_zero_point", "_offset", "_g_idx", "_shape")
_WEIGHT_SCALES = tuple(f"weight{suffix}" for suffix in _SCALES)
ACTIVATIONS = (
    "input_scale",
    "input_zero_point",
    "input_global_scale",
    "output_scale",
    "activation_scale",
    "scale_input",
)
MARKS = ("weight_format", "comfy_quant")  # they say how it is stored, whatever its shape
_BNB = ("absmax", "quant_map", "nested_absmax", "nested_quant_map")
_BNB_STATES = ("quant_state.bitsandbytes__nf4", "quant_state.bitsandbytes__fp4")
SCHEMES = (
    # Its packed bytes may be stored under any dtype, bfloat16 included.
    Scheme("bitsandbytes 4-bit", "", lambda dtype: True, tuple(f".{role}" for role in (*_BNB, *_BNB_STATES))),
    Scheme("GPTQ or AWQ", "qweight", _integer, ("scales", "qzeros", "g_idx", "scaled_zeros")),
    Scheme("compressed-tensors", "weight_packed", _integer, _WEIGHT_SCALES, ACTIVATIONS),
    Scheme("MXFP4", "blocks", _integer, ("scales",)),
    Scheme("MLX", "weight", lambda dtype: dtype.name == "uint32", ("scales", "biases")),
    Scheme(
        "scaled",
        "weight",
        lambda dtype: _integer(dtype) or _tiny_float(dtype),
        (*_WEIGHT_SCALES, "SCB", "scale", "scales", "scale_weight", "zero_point"),
        ACTIVATIONS + MARKS,
    ),
    Scheme("scaled", "", _tiny_float, _SCALES),
    Scheme("quanto", "_data", lambda dtype: _integer(dtype) or _tiny_float(dtype), ("_scale", "_shift")),
    Scheme("HQQ", "W_q", lambda dtype: True, ("scale", "zero"), ("shape", "nbits", "group_size", "axis")),
    Scheme("EXL2", "q_weight", _integer, ("q_scale", "q_scale_max", "q_groups", "q_invperm")),
)
_ANY_ROLE = ("scale", "absmax", "SCB", "qzeros", "zero_point")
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
    dtype = bundle[name].layout.dtype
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
        if bundle.origin.as_stored or len(bundle) < 2 or not any(word in every_name for word in _ANY_ROLE):
            return
        wide_too = "absmax" in every_name or "W_q" in every_name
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
                raise TensorError(f"'{name}' belongs to a quantised weight that is not here", AS_STORED)
            if (unit := self.by_companion.get(name)) and unit.weight not in names:
                raise parted(unit, f"'{name}' is picked without its weight")
        return {name: unit for name, unit in self.by_weight.items() if name in names}


def parted(unit: Unit, what: str, hint: str = "") -> TensorError:
    cause = (
        f"{what}, but '{unit.weight}' is quantised, and is one unit with {listed(unit.companions.values())}"
    )
    return TensorError(cause, f"{hint}; {AS_STORED}" if hint else AS_STORED)
