"""The ways in which quantised weights are stored: what their tensors are called, and how they are packed."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tensorcli.kernel.dtypes import DType

Packing = Literal[
    "by dtype",  # a value an item, unless the dtypes say that the last axis is packed
    "last axis",
    "blocks",  # the last axis is the bytes of one block
    "gptq",  # and AWQ: the last two axes, in ways that the shapes tell apart
    "opaque",  # it holds its shape as data, or is in some kernel's own order
]


class Scheme(NamedTuple):
    """In a weight's name, a companion's role takes the place of `leaf`: l.weight has l.weight_scale."""

    name: str
    leaf: str
    holds: Callable[[DType], bool]
    packing: Packing
    roles: list[str]  # any of these makes a unit, and the weight's values depend on them
    extras: list[str] = []  # noqa: RUF012  (they belong to it too, but it can do without them)


def _anything(dtype: DType) -> bool:
    return True


def _integer(dtype: DType) -> bool:
    return dtype.kind == "int" and dtype.bits <= 32


def _tiny_float(dtype: DType) -> bool:
    return dtype.kind == "float" and dtype.bits <= 8


def _quantised(dtype: DType) -> bool:
    return _integer(dtype) or _tiny_float(dtype)


def _roles(before: str, words: str) -> list[str]:
    return [before + word for word in words.split()]


_SCALES = "scale scale_inv scale_2 global_scale zero_point offset g_idx shape"
_ACTIVATIONS = (
    "input_scale input_zero_point input_global_scale output_scale activation_scale scale_input qscale_act"
)
ACTIVATIONS = tuple(_ACTIVATIONS.split())
MARKS = ("weight_format", "comfy_quant")  # they say how it is stored, whatever its shape
_BITSANDBYTES = "absmax quant_map nested_absmax nested_quant_map"
_BITSANDBYTES += " quant_state.bitsandbytes__nf4 quant_state.bitsandbytes__fp4"
SCHEMES = (
    # Its packed bytes may be stored under any dtype, bfloat16 included.
    Scheme("bitsandbytes 4-bit", "", _anything, "opaque", _roles(".", _BITSANDBYTES)),
    Scheme("GPTQ or AWQ", "qweight", _integer, "gptq", ["scales", "qzeros", "g_idx", "scaled_zeros"]),
    Scheme(
        "compressed-tensors",
        "weight_packed",
        _integer,
        "last axis",
        _roles("weight_", _SCALES),
        [*ACTIVATIONS],
    ),
    Scheme("MXFP4", "blocks", lambda dtype: dtype.name == "uint8", "blocks", ["scales"]),
    Scheme("MLX", "weight", lambda dtype: dtype.name == "uint32", "last axis", ["scales", "biases"]),
    Scheme(
        "this scaled weight",
        "weight",
        _quantised,
        "by dtype",
        _roles("weight_", _SCALES) + _roles("", "SCB scale scales scale_weight qscale_weight zero_point"),
        [*ACTIVATIONS, *MARKS],
    ),
    Scheme(
        "these fused experts",
        "proj",
        _quantised,
        "by dtype",
        _roles("proj_", _SCALES) + _roles("proj_weight_", _SCALES),
        _roles("proj_", _ACTIVATIONS),
    ),
    Scheme("this scaled weight", "", _tiny_float, "by dtype", _roles("_", _SCALES)),
    Scheme("torchao", "_qdata", _quantised, "opaque", ["_scale", "_zero_point", "_scale_and_zero"]),
    Scheme("EETQ", "weight", _integer, "opaque", ["weight_scales"]),
    Scheme("quanto", "._data", _quantised, "opaque", ["._scale", "._shift"]),
    Scheme("HQQ", "W_q", _integer, "opaque", ["scale", "zero"], ["shape", "nbits", "group_size", "axis"]),
    Scheme("AQLM", ".codes", _integer, "opaque", [".codebooks"], [".scales"]),
    Scheme("EXL2", "q_weight", _integer, "opaque", _roles("q_", "scale scale_max groups invperm")),
)
# Every unit has a name with one of these in it, which rules most files out at a glance.
TELLTALES = ("scale", "absmax", "SCB", "qzeros", "zero_point")
