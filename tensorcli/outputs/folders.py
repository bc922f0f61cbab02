"""Plan the files that must change as one: a model's folder, or a weight file with its index and config."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial

from tensorcli.errors import TensorError, about
from tensorcli.formats.base import FileSet
from tensorcli.graph.node import bytes_of
from tensorcli.models.in_place import upkeep_for
from tensorcli.models.leftovers import leftovers
from tensorcli.models.saving import Saved, Saver, Wishes
from tensorcli.models.side_files import notes_on
from tensorcli.outputs.destination import Destination, Place
from tensorcli.outputs.files import (
    check_twin,
    file_output,
    fitted,
    output_at,
    request_for,
    status_of,
    twin_of,
)
from tensorcli.outputs.plan import Contents, Group, Output, Plan
from tensorcli.storage.extents import Extent
from tensorcli.storage.sources import File, Source
from tensorcli.text import listed

Planned = dict[Place, list[Output]]


def _wishes(destination: Destination) -> Wishes:
    return Wishes(
        destination.side_files, destination.config, destination.max_shard_size, destination.path is None
    )


def plan_folders(places: Sequence[Place], plan: Plan) -> Planned:
    by_root: dict[object, list[Place]] = defaultdict(list)
    for place in places:
        origin = place.bundle.origin
        by_root[(place.path, origin.folder) if origin.component else place].append(place)
    saver, planned = Saver(_wishes(plan.destination), [place.path for place in places]), Planned()
    for together in by_root.values():
        planned |= _plan_root(together, saver, plan)
    return planned


def _plan_root(places: list[Place], saver: Saver, plan: Plan) -> Planned:
    """One model, or the components of one pipeline."""
    root = places[0].path
    around, left = saver.around([place.bundle for place in places])
    planned = {places[0]: [_side_output(root + name, file, plan) for name, file in around.items()]}
    superseding, models, copied = [], list[Saved](), list(around)
    for place in places:
        inside = os.path.join(place.bundle.origin.component, "")
        with about(place.bundle.origin.path):
            models.append(saved := saver.model(fitted(place, plan), root + inside))
            weights, supersedes = _weights(place._replace(path=root + inside), saved, plan)
        if plan.destination.path is None or not saved.at_home:
            plan.inputs.update(dict.fromkeys(saved.revised))
        sides = [_side_output(root + inside + name, file, plan) for name, file in saved.files.items()]
        planned.setdefault(place, []).extend([*sides, *weights])
        superseding.append(supersedes)
        plan.notes.extend(f"{inside[:-1]}: {note}" if inside else note for note in saved.notes)
        left += [inside + name for name in saved.left]
        copied += [inside + name for name in saved.files]
    plan.notes.extend(notes_on(copied, left, cast=any(place.bundle.origin.cast_to for place in places)))

    outputs = [output for each in planned.values() for output in each]
    group = _group(root, outputs, lambda: [path for supersedes in superseding for path in supersedes()])
    _check_what_stays(group, models, plan)
    plan.groups.append(group)
    return planned


def _check_what_stays(group: Group, models: list[Saved], plan: Plan) -> None:
    root, at_home = group.folder, all(model.at_home for model in models)
    written = {path.removeprefix(root) for path in (*(output.path for output in group.outputs), *group.old)}
    _check_no_linked_folders(root, written)
    stay = leftovers(root, written)
    if plan.destination.side_files and not at_home:
        stay.check(root, other_config=any(model.other_config for model in models))
    if kept := stay.copies if at_home else [*stay.loaded, *stay.copies, *stay.others]:
        plan.notes.append(f"{root} still holds these as they were: {listed(kept, 30)}")


def _check_no_linked_folders(root: str, written: Collection[str]) -> None:
    """A link to a file is replaced. Behind a link to a folder are files that are some other model's too."""
    for folder in set(map(os.path.dirname, written)) - {""}:
        if os.path.realpath(root + folder) != os.path.join(os.path.realpath(root), folder):
            cause = f"{root}{folder} is a link to another folder, and links are never written through"
            raise TensorError(cause, "remove the link, or write to a new folder")


def _weights(place: Place, saved: Saved, plan: Plan) -> tuple[list[Output], Callable[[], list[str]]]:
    destination, origin = plan.destination, place.bundle.origin
    encoded = place.format.encode(
        saved.bundle, request_for(place.path, destination)._replace(sharding=saved.sharding)
    )
    assert isinstance(encoded, FileSet)
    files: dict[str, Contents] = dict(encoded.files)
    if destination.twin:
        check_twin(place, origin.format == place.format.name, plan)
        base = os.path.dirname(origin.sources[0].name) or "."
        files = {os.path.relpath(s.name, base): twin_of(s, destination) for s in reversed(origin.sources)}
    supersedes = partial(_paths_in, place.path, encoded.supersedes)
    # Under whatever names, the new weights are as private as the old.
    like = next(map(status_of, reversed(supersedes())), None)
    return [output_at(place.path + name, contents, like) for name, contents in files.items()], supersedes


def _paths_in(folder: str, names: Callable[[], list[str]]) -> list[str]:
    return [folder + name for name in names()]


def _side_output(path: str, file: Source | bytes, plan: Plan) -> Output:
    if isinstance(file, bytes):
        return output_at(path, [file])
    plan.inputs[file] = None
    if plan.destination.twin:
        return output_at(path, twin_of(file, plan.destination))
    output = output_at(path, [bytes_of(Extent(file, 0, file.size))])
    # As with cp, a private file stays private, and a script can still be run.
    return (
        output._replace(mode=os.stat(file.path).st_mode & 0o777 | 0o600) if isinstance(file, File) else output
    )


def _group(folder: str, outputs: list[Output], supersedes: Callable[[], list[str]]) -> Group:
    return Group(
        folder, outputs, supersedes, {path: status for path in supersedes() if (status := status_of(path))}
    )


def plan_weight_files(places: Sequence[Place], plan: Plan) -> Planned:
    """Those of the files, all changed in place, that are a part of a checkpoint."""
    planned, place_of = Planned(), {place.bundle: place for place in places}
    for folder, bundles, files, inputs, notes in upkeep_for(list(place_of), _wishes(plan.destination)):
        plan.inputs.update(dict.fromkeys(inputs))
        plan.notes.extend(notes)
        own = [place_of[bundle] for bundle in bundles]
        for place in own:
            with about(place.path):
                # A patch cannot be made at the same instant as anything else.
                planned[place] = [file_output(place, plan, may_patch=not files)]
        planned[own[-1]] += [output_at(folder + name, segments) for name, segments in files.items()]
        if files:
            plan.groups.append(_group(folder, [output for place in own for output in planned[place]], list))
    if plan.destination.config and len(planned) < len(places):
        raise TensorError("--config needs a model's folder, or its weight file, to change")
    return planned
