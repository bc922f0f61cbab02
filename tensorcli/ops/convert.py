"""convert: merge, pick, rename, and change metadata. The container is the output's business."""

import shlex
from collections.abc import Collection, Mapping, Sequence

from tensorcli.errors import TensorError, about
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import Outcome
from tensorcli.models.quantised import Units
from tensorcli.ops.selection import distinct
from tensorcli.syntax.patterns import new_names, searchable
from tensorcli.text import listed


def merge(bundles: Sequence[Bundle]) -> Bundle:
    """All their tensors, side by side."""
    if len(bundles) == 1:
        return bundles[0]
    from tensorcli.models.adapters import check_not_side_by_side

    check_not_side_by_side(bundles)
    owners: dict[str, Bundle] = {}
    for bundle in bundles:
        for name in bundle:
            if name in owners:
                with about(bundle.origin.path, name):
                    cause = f"{owners[name].origin.path} has a tensor of that name too"
                    raise TensorError(cause, _ways_around_a_clash(bundle, owners))
            owners[name] = bundle
    tensors = {name: tensor for bundle in bundles for name, tensor in bundle.tensors.items()}
    aliases = {alias: target for bundle in bundles for alias, target in bundle.aliases.items()}
    return merged(bundles, bundles[0].with_tensors(tensors, aliases))


def _ways_around_a_clash(bundle: Bundle, taken: Collection[str]) -> str:
    """-x would drop the name from every input, so one of them has to be changed by itself."""
    clashes, origin = [name for name in bundle if name in taken], bundle.origin
    if len(clashes) < min(len(bundle), 10):
        what, change = "drop it from", [word for name in clashes for word in ("-x", name)]
    else:
        what, change = "rename", ["--rename", "*=other.*"]
    if origin.narrowed_by:
        return f"concat joins tensors of one name; or first {what} this input, with convert {change[0]}"
    file = f"other.{'npz' if origin.format.startswith('np') else 'safetensors'}"
    command = shlex.join(["tensorcli", "convert", origin.path, *change, "-o", file])
    return f"concat joins tensors of one name; or {what} this input first, and merge {file}: {command}"


def merged(bundles: Sequence[Bundle], contents: Bundle) -> Bundle:
    """`contents`, as made from all of those bundles: with their metadata, their notes and their files."""
    metadata: dict[str, str] = {}
    conflicts: dict[str, None] = {}
    for bundle in bundles:
        conflicts |= dict.fromkeys(
            key for key, value in bundle.metadata.items() if metadata.get(key, value) != value
        )
        metadata |= bundle.metadata
    notes = [f"{bundle.origin.path}: {note}" for bundle in bundles[1:] for note in bundle.notes]
    if conflicts:
        notes.append(f"the inputs' metadata differs, and the last value wins, for: {listed(conflicts)}")
    one_component = len({bundle.origin.component for bundle in bundles}) == 1
    parts = {bundle.origin.part for bundle in bundles} - {None}
    origin = contents.origin._replace(
        part=parts.pop() if len(parts) == 1 else None,
        sources=tuple(source for bundle in bundles for source in bundle.origin.sources),
        opened=tuple(opened for bundle in bundles for opened in bundle.origin.opened),
        component=contents.origin.component if one_component else "",
    )
    return Bundle(contents.tensors, metadata, contents.aliases, origin, (*contents.notes, *notes))


def rename(bundle: Bundle, renames: Sequence[tuple[str, str]]) -> Bundle:
    """All at once, so that two names can swap. For each tensor, the first pattern that matches decides.

    Scales that no pattern matches follow their weight.
    """
    new: dict[str, str] = {}
    with about(bundle.origin.path):
        names = searchable(bundle.names(), renames)
        for pattern, template in renames:
            found = new_names(pattern, template, names, bundle.origin.stem)
            if found.keys() <= new.keys():
                raise TensorError(
                    f"the rename '{pattern}={template}' would do nothing: an earlier one takes every name "
                    f"that it matches ({listed(found, 2)})",
                    "put the narrower pattern first; all are matched against the old names",
                )
            new |= {old: name for old, name in found.items() if old not in new}
        for weight, unit in Units(bundle).by_weight.items() if new else ():
            for role, name in unit.companions.items() if weight in new else ():
                new.setdefault(name, unit.name_for(role, new[weight]))
        tensors = [(new.get(name, name), tensor) for name, tensor in bundle.tensors.items()]
        aliases = [
            (new.get(alias, alias), new.get(target, target)) for alias, target in bundle.aliases.items()
        ]
        distinct(
            [*tensors, *aliases], "keep the part that differs with a {word}, as in 'old.{rest}=new.{rest}'"
        )
    renamed = bundle.with_tensors(dict(tensors), dict(aliases))
    if not isinstance(bundle, Outcome):
        return renamed
    picked = bundle.picked and [new.get(name, name) for name in bundle.picked]
    return Outcome(renamed, [new.get(name, name) for name in bundle.shown], picked)


def with_metadata(bundle: Bundle, entries: Mapping[str, str], drop: Sequence[str] = ()) -> Bundle:
    with about(bundle.origin.path):
        if missing := [key for key in drop if key not in bundle.metadata]:
            hint = f"its keys are: {listed(bundle.metadata, 20) or 'none'}; a tie is dropped with -x"
            raise TensorError(f"there is no metadata key {listed(missing)}", hint)
    metadata = {key: value for key, value in bundle.metadata.items() if key not in drop} | dict(entries)
    return bundle.amended(metadata=metadata)
