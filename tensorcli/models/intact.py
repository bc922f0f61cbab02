"""Whatever was done to a bundle, it must be whole when it is written: no half of a model, or of a unit."""

from tensorcli.bundle import Bundle
from tensorcli.errors import about
from tensorcli.models.lineage import Heirs, heirs_of
from tensorcli.models.mentions import metadata_with_new_names, new_names
from tensorcli.models.quantised import Unit, Units, parted
from tensorcli.text import listed


def intact(bundle: Bundle) -> Bundle:
    """The bundle, with metadata that names its units as they are called now. Or a refusal."""
    origin = bundle.origin
    if len(origin.opened) > 1 and not origin.narrowed_by and not (bundle.reported and bundle.reported.chosen):
        from tensorcli.models.sharding import check_all_shards

        with about(origin.path):
            check_all_shards(bundle, "name them all, or their folder; or pick what you want of these with -t")
    if origin.as_stored:
        return bundle
    for stored in bundle.origin.opened:
        if stored.tensors is bundle.tensors or not (units := Units(stored)).by_weight:
            continue
        heirs, now = heirs_of(stored, bundle), Units(bundle)
        with about(stored.origin.path):
            for unit in units.by_weight.values():
                if not all(name in bundle and heirs[name] in ([name], []) for name in unit.names):
                    _check(unit, heirs, now, picked=bool(bundle.origin.narrowed_by))
        metadata = metadata_with_new_names(bundle.metadata, stored.metadata, new_names(heirs))
        if metadata != bundle.metadata:
            bundle = bundle.but(metadata=metadata)
    return bundle


def _check(unit: Unit, heirs: Heirs, now: Units, picked: bool) -> None:
    """Scales may be picked out to be looked at. A weight without them only looks like one."""
    if not heirs[unit.weight] and not picked and (left := [name for name in unit.needed if heirs[name]]):
        raise parted(unit, f"{listed(left)} would be written without the weight", "drop them all")
    successors = [now.by_weight.get(heir) for heir in heirs[unit.weight]]
    members = {name for successor in successors if successor for name in successor.names}
    if any(not successor or len(successor.needed) < len(unit.needed) for successor in successors) or (
        successors and not all(members.issuperset(heirs[name]) for name in unit.needed)
    ):
        raise parted(
            unit, "a weight would be parted from its scales", "keep them together, under names that match"
        )
