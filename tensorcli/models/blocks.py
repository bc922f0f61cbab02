"""How a companion lies beside its quantised weight.

Given the weight's rank, along each axis one of its items serves a block of the weight's.
"""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from math import inf, prod
from typing import Any, NamedTuple

from tensorcli.bundle import Bundle
from tensorcli.errors import TensorError
from tensorcli.kernel.layout import Shape
from tensorcli.models.config import QUANTISATION_KEYS, entries
from tensorcli.models.folder import model_of
from tensorcli.models.quantised import ACTIVATIONS, AS_STORED, MARKS, Unit, parted
from tensorcli.text import tuple_text

# A block is under 1 where the weight is packed and its companion is not.
Block = Fraction | float
EVERY, UNKNOWN = inf, 0.0  # one item serves the whole axis; the axis must stay as it is
# The block sizes that a config gives, by axis from the end. None if it says nothing of quantisation.
Stated = Mapping[int, set[int]] | None


def stated_blocks(bundle: Bundle) -> Stated:
    model = model_of(bundle)
    sections = [model.config.document.get(key) for key in QUANTISATION_KEYS] if model else []
    found = [entry for section in sections if isinstance(section, dict) for entry in entries(section)]
    stated: dict[int, set[int]] = {}
    for key, value in found:
        if key[-1] in ("weight_block_size", "block_structure", "group_size") and "activations" not in str(
            key
        ):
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
        whole_rank = len(stored) == len(weight)
        blocks = [
            self._block(n, k, axis, whole_rank)
            for axis, (n, k) in enumerate(zip(weight, shape), -len(weight))
        ]
        if self.unit.scheme.name == "MXFP4":
            blocks[-1] = UNKNOWN  # the sixteen bytes of a block
        if self.role.endswith("g_idx"):  # its values are row numbers of the scales
            blocks[-2:] = [UNKNOWN, EVERY] if self.role == "g_idx" else [EVERY, UNKNOWN]
        return shape, tuple(blocks)

    def _aligned(self, weight: Shape, shape: Shape) -> Shape | None:
        spare = len(weight) - len(shape)
        if prod(shape) == 1:
            return (1,) * len(weight)
        if spare < 0 or (self.role in ACTIVATIONS and len(weight) < 3):
            return None
        if not spare or self.role.endswith("g_idx"):
            return shape + (1,) * spare
        # With axes missing, it is for each output channel or each expert, and failing that, for each column.
        for aligned in (shape + (1,) * spare, (1,) * spare + shape):
            if all(count in (1, length) for count, length in zip(aligned, weight)):
                return aligned
        return None

    def _block(self, length: int, count: int, axis: int, whole_rank: bool) -> Block:
        if self.packed_axes and whole_rank and self.role not in ACTIVATIONS and length and count:
            return Fraction(length, count) if length % count == 0 or count % length == 0 else UNKNOWN
        stated = (self.stated or {}).get(axis, ()) if whole_rank and not self.packed_axes else ()
        if count == length > 1:
            return Fraction(1)
        sizes = stated or ([] if count == 1 else [1 << power for power in range(length.bit_length())])
        fitting = [size for size in sizes if -(-length // size) == count]
        return Fraction(fitting[0]) if len(fitting) == 1 else EVERY if count == 1 else UNKNOWN

    def refusal(self, why: str, hint: str = "") -> TensorError:
        cause = f"'{self.unit.companions[self.role]}' cannot follow its quantised weight: {why}"
        return TensorError(cause, f"{hint}; {AS_STORED}" if hint else AS_STORED)


def forms_of(unit: Unit, bundle: Bundle, stated: Stated) -> Iterator[Form]:
    """Of the companions that depend on the weight's shape. A packing that cannot be cut is refused."""
    packed_axes = _packed_axes(unit, bundle)
    if packed_axes is None or len(bundle[unit.weight].shape) < 2 * bool(packed_axes):
        packing = "its packing" if unit.scheme.name == "scaled" else f"the packing of {unit.scheme.name}"
        raise parted(unit, f"{packing} cannot be cut, joined or reordered")
    return (Form(unit, role, packed_axes, stated) for role in unit.companions if role not in MARKS)


def _packed_axes(unit: Unit, bundle: Bundle) -> int | None:
    weight, roles = bundle[unit.weight], unit.companions
    shapes = {role: bundle[name].shape for role, name in roles.items()}
    if "weight_shape" in roles or unit.scheme.name in ("bitsandbytes 4-bit", "quanto", "HQQ", "EXL2"):
        return None  # they hold the shape as data, or pack it flat
    if unit.scheme.leaf == "qweight":
        scales, zeros = shapes.get("scales", ()), shapes.get("qzeros", ())
        if not len(weight.shape) == len(scales) == len(zeros) >= 2 or scales[:-1] != zeros[:-1]:
            return None
        gptq = scales[-1] == weight.shape[-1] != zeros[-1]
        awq = zeros[-1] == weight.shape[-1] and scales[-1] == 8 * zeros[-1]
        return 2 if gptq or awq else None  # any other is some kernel's own order
    plain = weight.dtype.kind == "float" or weight.dtype.name == "int8" or "weight_zero_point" in roles
    if unit.scheme.name == "scaled" and plain:
        return 2 * ("weight_g_idx" in roles)
    # With one scale in all, nothing says which axis is packed. ComfyUI may store the scales in tiles.
    tiled = "comfy_quant" in roles or "_quantization_metadata" in bundle.metadata
    return None if tiled or all(prod(shape) == 1 for shape in shapes.values()) else 1
