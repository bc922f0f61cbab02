"""Shards that were named one by one: a command that sees only those sees only a part of their model."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from tensorcli.errors import DamagedFile, TensorError, about
from tensorcli.formats.checkpoint.finding import shards_named
from tensorcli.formats.checkpoint.names import USUAL_STEMS, is_index, is_shard, missing_shards, naming_of
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.node import same_tensor
from tensorcli.graph.outcome import was_picked_from
from tensorcli.models.folder import Model, models_at
from tensorcli.models.lineage import as_opened, heirs_of
from tensorcli.models.quantised import Unit, Units, parted
from tensorcli.text import listed


def _sets_of_shards(bundle: Bundle) -> dict[object, list[Model]]:
    files = (opened for opened in bundle.origin.opened if opened.origin.format == "safetensors")
    sets: dict[object, list[Model]] = defaultdict(list)
    for shard in (model for opened in files for model in models_at(opened) if is_shard(model.file)):
        sets[naming_of(shard.file)].append(shard)
    return sets


def check_all_shards(bundle: Bundle, way_out: str) -> None:
    for shards in _sets_of_shards(bundle).values():
        first, given = shards[0], {shard.file for shard in shards}
        if is_index(first.entry):  # it knows better than their names do: a shard may have been emptied
            missing = [shard for shard in shards_named(first.folder, first.entry) if shard not in given]
        else:  # datasets have such names too, and any of their shards is a dataset
            missing = missing_shards(given) if naming_of(first.file).stem in USUAL_STEMS else []
        if missing:
            cause = f"it is only a part of a model, and the output would lack the rest: {listed(missing, 3)}"
            raise TensorError(cause, f"name the model's folder, with every shard in it; {way_out}")


def check_loose_shards(bundles: Sequence[Bundle]) -> None:
    units: dict[object, Collection[Unit]] = {}  # of each whole checkpoint, which is read once
    for bundle in bundles:
        origin = bundle.origin
        with about(origin.path):
            picked = origin.narrowed_by or was_picked_from(bundle)
            if len(origin.opened) > 1 and not picked:
                check_all_shards(bundle, "or pick what you want of these with -t")
            for naming, (shard, *_) in _sets_of_shards(bundle).items() if not origin.as_stored else ():
                if (key := (shard.folder.name, naming)) not in units:
                    units[key] = _units_of(shard)
                check_units_in_view(bundle, units[key])


def _units_of(shard: Model) -> Collection[Unit]:
    with suppress(DamagedFile):  # the other shards need not have been fetched
        if shard.weights is not None:
            return Units(shard.weights).by_weight.values()
    return ()


def check_units_in_view(bundle: Bundle, units: Collection[Unit]) -> None:
    """A unit that reaches into a shard that was not opened may be copied, but not changed."""
    seen = as_opened(bundle)
    for unit in units:
        here = {name: seen[name] for name in unit.names if name in seen}
        if not here or all(name in here for name in unit.names):
            continue
        if all(name in bundle and same_tensor(bundle[name], tensor) for name, tensor in here.items()):
            continue
        if any(heirs_of(here, bundle).values()) or not bundle.origin.narrowed_by:
            raise parted(unit, "this shard holds only a part of what would change", "name the folder")
