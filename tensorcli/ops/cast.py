"""cast: the same values in another dtype."""

from collections import Counter
from collections.abc import Collection

from tensorcli.errors import about
from tensorcli.graph import elementwise
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.tensor import tensor_of
from tensorcli.kernel.dtypes import DType, parse_dtype
from tensorcli.models.quantised import Units, parted
from tensorcli.ops.selection import EVERYTHING, Pick, acting_on, followers, picked, updated
from tensorcli.text import counted, listed


def cast(
    bundle: Bundle, dtype: str | DType, pick: Pick = EVERYTHING, lossy: bool = False, stage: str | None = None
) -> Bundle:
    """Values are converted when the result is written or read. A refusal of one then names this `stage`."""
    dtype, names, units = parse_dtype(dtype), picked(bundle, pick), Units(bundle)
    if units and pick.tensors:
        with about(bundle.origin.path):
            _check_whole_units({*names, *followers(bundle, names, pick)}, units)
    quantised = [name for name in names if name in units] if units else []
    spared = {"of quantised weights and their scales alone (--as-stored casts them as they are)": quantised}
    if dtype.kind == "float" and not pick.tensors and len(bundle.tensors) > 1:
        rest = [name for name in names if name not in units] if units else names
        # Indices, masks and labels mean something else as another type.
        others = [name for name in rest if not _is_plain_float(bundle[name].dtype)]
        spared["of other kinds alone (pick them with -t)"] = others
        on_purpose = _kept_wide_on_purpose(bundle, rest, units) if dtype.bits < 32 else []
        spared["in float32, as this narrower model keeps them (pick them with -t)"] = on_purpose
    results, left = {}, {name for group in spared.values() for name in group}
    with acting_on(bundle, None) as context:
        for name in (name for name in names if name not in left):
            context.tensor, blame = name, (bundle.origin.path, name, stage)
            results[name] = tensor_of(elementwise.cast(bundle[name], dtype, lossy, blame))
    result = updated(bundle, results, pick)
    result = result.amended(origin=result.origin._replace(cast_to=dtype))
    for why, group in spared.items():
        result = result.amended(
            note=f"left {counted(len(group), 'tensor')} {why}: {listed(group)}" if group else ""
        )
    return result


def _is_plain_float(dtype: DType) -> bool:
    return dtype.kind == "complex" or (dtype.kind == "float" and dtype.bits > 8)


def _check_whole_units(names: Collection[str], units: Units) -> None:
    for unit in units.touched_by(names).values():
        if not all(name in names for name in unit.needed):
            raise parted(unit, "a cast of the weight alone would give values that lack their scale")


def _kept_wide_on_purpose(bundle: Bundle, names: Collection[str], units: Units) -> list[str]:
    """In a model that is mostly 16-bit or narrower, float32 is for what needs it, as a router does."""
    values = Counter[bool]()
    # All of the model counts, though some of it was dropped; but after a cast, it is another model.
    for stored in (bundle,) if bundle.origin.cast_to else bundle.origin.opened:
        for name, tensor in stored.tensors.items():
            layout = tensor.layout
            if name in units.by_weight or layout.dtype.kind == "float":
                values[name in units.by_weight or layout.dtype.bits <= 16] += layout.numel
    if not 0 < values[False] < values[True]:
        return []
    from tensorcli.models.folder import model_of

    return [name for name in names if bundle[name].dtype.name == "float32"] if model_of(bundle) else []
