"""How a companion lies beside its quantised weight.

Given the weight's rank, along each axis one of its items serves a block of the weight's.
"""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from math import inf, prod
from typing import Any, NamedTuple

from tensorcli.errors import TensorError
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.layout import Shape
from tensorcli.models.config import QUANTISATION_KEYS, entries
from tensorcli.models.folder import model_of
from tensorcli.models.quantised import Unit, parted, unit_error
from tensorcli.models.schemes import ACTIVATIONS, MARKS
from tensorcli.text import tuple_text

# A block is under 1 where the weight is packed and its companion is not.
Block = Fraction | float
EVERY = inf  # one item serves the whole axis
UNKNOWN = 0.0  # so the axis must stay as it is
# The block sizes that a config gives, by axis from the end. None if it says nothing of quantisation.
Stated = Mapping[int, set[int]] | None


def stated_blocks(bundle: Bundle) -> Stated:
    model = model_of(bundle)
    sections = [model.config.document.get(key) for key in QUANTISATION_KEYS] if model else []
    found = [entry for section in sections if isinstance(section, dict) for entry in entries(section)]
    stated: dict[int, set[int]] = {}
    for (*section, name), value in found:
        if name in ("weight_block_size", "block_structure", "group_size") and "activ" not in str(section):
            sizes: list[Any] = value if isinstance(value, list) else [value]
            for axis, size in enumerate(sizes, -len(sizes)):
                if type(size) is int and size > 0:
                    stated.setdefault(axis, set()).add(size)
    return stated if found else None


class Form(NamedTuple):
    """What is known of a companion, whatever shape it and its weight have."""

    unit: Unit
    role: str
    packed_axes: int  # the weight's last so many axes have several values in an item, so they stay last
    stated: Stated

    def read(self, weight: Shape, stored: Shape) -> tuple[Shape, tuple[Block, ...]]:
        """Its shape in the weight's rank, and its block on each axis."""
        shape = self._aligned(weight, stored)
        if shape is None:
            raise self.refusal(
                f"its shape {tuple_text(stored)} does not say how it lies on {tuple_text(weight)}"
            )
        axes = enumerate(zip(weight, shape), -len(weight))
        if len(stored) < len(weight) or self.role.endswith(ACTIVATIONS):
            blocks = [Fraction(1) if count > 1 else EVERY for count in shape]
        else:
            blocks = [self._block(length, count, axis) for axis, (length, count) in axes]
        if self.unit.scheme.packing == "blocks":
            blocks[-1] = UNKNOWN
        if self.role.endswith("g_idx"):  # its values are row numbers of the scales
            blocks[-2:] = [UNKNOWN, EVERY] if self.role == "g_idx" else [EVERY, UNKNOWN]
        return shape, tuple(blocks)

    def _aligned(self, weight: Shape, shape: Shape) -> Shape | None:
        spare = len(weight) - len(shape)
        if prod(shape) == 1:
            return (1,) * len(weight)
        if spare < 0 or (self.role.endswith(ACTIVATIONS) and len(weight) < 3):
            return None
        if not spare or self.role.endswith("g_idx"):
            return shape + (1,) * spare
        # With axes missing, it is for each output channel or each expert, and failing that, for each column.
        for aligned in (shape + (1,) * spare, (1,) * spare + shape):
            if all(count in (1, length) for count, length in zip(aligned, weight)):
                return aligned
        return None

    def _block(self, length: int, count: int, axis: int) -> Block:
        if axis >= -self.packed_axes and length and count:
            return self._packed_block(Fraction(length, count))
        if count == length > 1:
            return Fraction(1)
        powers_of_two = [1 << power for power in range(length.bit_length())] if count > 1 else []
        fitting = [
            size for size in (self.stated or {}).get(axis, powers_of_two) if -(-length // size) == count
        ]
        if len(fitting) == 1:
            return Fraction(fitting[0])
        return EVERY if count == 1 else UNKNOWN

    def _packed_block(self, ratio: Fraction) -> Block:
        """A config counts values and not items. Packed blocks are whole, so the shapes give the size."""
        if ratio.numerator != 1 and ratio.denominator != 1:
            return UNKNOWN
        guessed = self.unit.scheme.packing == "by dtype"
        return UNKNOWN if guessed and ratio.numerator.bit_count() != 1 else ratio

    def refusal(self, why: str, hint: str = "") -> TensorError:
        return unit_error(
            f"'{self.unit.companions[self.role]}' cannot follow its quantised weight: {why}", hint
        )


def forms_of(unit: Unit, bundle: Bundle, stated: Stated) -> Iterator[Form]:
    """Of the companions that depend on the weight's shape. A packing that cannot be cut is refused."""
    packed_axes = _packed_axes(unit, bundle)
    if packed_axes is None:
        raise parted(unit, f"the packing of {unit.scheme.name} cannot be cut, joined or reordered")
    return (Form(unit, role, packed_axes, stated) for role in unit.companions if role not in MARKS)


def _packed_axes(unit: Unit, bundle: Bundle) -> int | None:
    """How many of the weight's last axes are packed. None if that cannot be known, or is not enough."""
    weight, packing = bundle[unit.weight], unit.scheme.packing
    companions = {role: bundle[name] for role, name in unit.companions.items()}
    if packing == "opaque" or any(role.endswith("_shape") for role in companions):
        return None
    if packing == "gptq":
        return 2 if _is_gptq_or_awq(weight.shape, companions) else None
    if packing == "by dtype" and _is_a_value_an_item(weight, companions):
        return 2 if "weight_g_idx" in companions else 0
    # With one scale in all, nothing says which axis is packed. ComfyUI may store the scales in tiles.
    tiled = "comfy_quant" in companions or "_quantization_metadata" in bundle.metadata
    return None if tiled or all(tensor.layout.numel == 1 for tensor in companions.values()) else 1


def _is_gptq_or_awq(weight: Shape, companions: Mapping[str, Tensor]) -> bool:
    """Under the same names, other shapes are some kernel's own order."""
    scales, zeros = (companions[role].shape if role in companions else () for role in ("scales", "qzeros"))
    if not len(weight) == len(scales) == len(zeros) or scales[:-1] != zeros[:-1]:
        return False
    return scales[-1] == weight[-1] != zeros[-1] or (zeros[-1] == weight[-1] and scales[-1] == 8 * zeros[-1])


def _is_a_value_an_item(weight: Tensor, companions: Mapping[str, Tensor]) -> bool:
    if weight.dtype.name != "int8":
        return weight.dtype.kind == "float" or (weight.dtype.bits == 8 and "weight_zero_point" in companions)
    # Pairs of float4 are stored as int8 too. They have a scale for every 16 bytes, or one of a single byte.
    scales = [(role, t) for role, t in companions.items() if "scale" in role and t.layout.numel > 1]
    per_16 = (*weight.shape[:-1], weight.shape[-1] // 16)
    return not any(t.dtype.bits == 8 or (t.shape == per_16 and role.endswith("_inv")) for role, t in scales)
