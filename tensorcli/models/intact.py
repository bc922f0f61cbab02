"""Whatever was done to a bundle, it must be whole when it is written: no half of a model, or of a unit."""

from collections.abc import Iterator, Sequence

from tensorcli.errors import about
from tensorcli.graph.bundle import Bundle
from tensorcli.models.lineage import Heirs, heirs_of, unmoved
from tensorcli.models.mentions import metadata_with_new_names, new_names
from tensorcli.models.quantised import Unit, Units, parted
from tensorcli.text import listed


def intact(bundles: Sequence[Bundle]) -> Iterator[Bundle]:
    """Each bundle, with metadata that names its units as they are called now. Or a refusal."""
    of_shards = [b for b in bundles if any("-of-" in opened.origin.path for opened in b.origin.opened)]
    if of_shards:
        from tensorcli.models.loose_shards import check_loose_shards

        check_loose_shards(of_shards)
    return (bundle if bundle.origin.as_stored else _with_whole_units(bundle) for bundle in bundles)


def _with_whole_units(bundle: Bundle) -> Bundle:
    for stored in _last_known_whole(bundle):
        if not (units := Units(stored)).by_weight or (
            stored.aliases == bundle.aliases and unmoved(stored.tensors, bundle.tensors)
        ):
            continue
        heirs, now = heirs_of(stored, bundle), Units(bundle)
        with about(stored.origin.path):
            for unit in units.by_weight.values():
                if not all(name in bundle and heirs[name] in ([name], []) for name in unit.names):
                    _check(unit, heirs, now, picked=bool(bundle.origin.narrowed_by))
        metadata = metadata_with_new_names(bundle.metadata, stored.metadata, new_names(heirs))
        if metadata != bundle.metadata:
            bundle = bundle.amended(metadata=metadata)
    return bundle


def _last_known_whole(bundle: Bundle) -> Sequence[Bundle]:
    """Its inputs. But what a stage did with --as-stored was meant, so its result counts as an input."""
    opened = bundle.origin.opened
    for state in reversed(bundle.origin.earlier):
        if state.origin.as_stored:
            meant = state.amended(origin=state.origin._replace(as_stored=False))
            return [meant, *(each for each in opened if each not in state.origin.opened)]
    return opened


def _check(unit: Unit, heirs: Heirs, now: Units, picked: bool) -> None:
    """Scales may be picked out to be looked at. A weight without them only looks like one."""
    if not heirs[unit.weight]:
        if not picked and (left := [name for name in unit.needed if heirs[name]]):
            raise parted(unit, f"{listed(left)} would be written without the weight", "drop them all")
        return
    successors = [now.by_weight[heir] for heir in heirs[unit.weight] if heir in now.by_weight]
    whole = [successor for successor in successors if len(successor.needed) >= len(unit.needed)]
    members = {name for successor in whole for name in successor.names}
    if not all(members.issuperset(heirs[name]) for name in (unit.weight, *unit.needed)):
        raise parted(unit, "a weight would be parted from its scales", "keep them, under names that match")
