"""A weight file that changes in place may be part of a checkpoint, whose index and config must keep up."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorcli.bundle import Bundle
from tensorcli.errors import about
from tensorcli.formats.base import Segment
from tensorcli.formats.checkpoint.finding import entries_in, indexes_naming
from tensorcli.formats.checkpoint.names import WEIGHTS, is_shard
from tensorcli.formats.checkpoint.reading import Checkpoint, as_bundle, load
from tensorcli.formats.checkpoint.writing import check_only_index, same_tensor, with_shards
from tensorcli.models.folder import MARKERS, Model
from tensorcli.models.quantised import Units, parted
from tensorcli.models.saving import Wishes, revised
from tensorcli.storage.locations import LocalFolder
from tensorcli.storage.sources import Source


class Companions(NamedTuple):
    folder: str
    bundles: list[Bundle]  # the weight files that they go with
    files: dict[str, list[Segment]]
    inputs: list[Source]
    notes: list[str]


def companions_of(bundles: Sequence[Bundle], wishes: Wishes) -> Iterator[Companions]:
    by_folder: dict[str, dict[str, Bundle]] = defaultdict(dict)
    for bundle in bundles:
        folder, file = os.path.split(bundle.origin.path)
        if file.endswith(WEIGHTS):
            by_folder[folder][file] = bundle
    for name, changed in by_folder.items():
        for entry, files in _checkpoints(LocalFolder(name), changed).items():
            with about(changed[files[0]].origin.path):
                yield _companions(LocalFolder(name), entry, {file: changed[file] for file in files}, wishes)


def _checkpoints(folder: LocalFolder, files: dict[str, Bundle]) -> dict[str, list[str]]:
    """By its entry, the files of each checkpoint that has any of them."""
    entries = entries_in(folder)
    checkpoints = indexes_naming(folder, files, entries)
    indexed = {file for named in checkpoints.values() for file in named}
    if any(map(folder.has, MARKERS)):
        alone = (file for file in files if file not in indexed and not is_shard(file))
        checkpoints |= {file: [file] for file in alone if Model(folder, file).owns_folder}
    return checkpoints


def _companions(folder: LocalFolder, entry: str, changed: dict[str, Bundle], wishes: Wishes) -> Companions:
    stored, bundles = load(folder, folder.open(entry)), list(changed.values())
    now, files = with_shards(stored, changed)
    if files:
        check_only_index(stored, folder)
    before = as_bundle(stored, folder)
    after = as_bundle(now, folder).but(origin=bundles[0].origin._replace(opened=(before,)))
    if not after.origin.as_stored:
        _check_units_across_shards(stored, before, after)
    inputs, notes = list(stored.sources), list[str]()
    if wishes.side_files:
        _, revision, config_file, notes = revised(after, Model(folder, entry, before), wishes)
        files |= {name: [text] for name, text in config_file.items()}
        inputs += filter(None, [revision.config.source])
    return Companions(os.path.join(folder.name, ""), bundles, files, inputs, notes)


def _check_units_across_shards(stored: Checkpoint, before: Bundle, after: Bundle) -> None:
    """A command that saw one shard saw only a part of such a unit."""
    shard_of = {name: shard for shard, held in stored.shards.items() for name in held.tensors}
    for unit in Units(before).by_weight.values():
        across = len({shard_of.get(name) for name in unit.names}) > 1
        if across and not all(
            name in after and same_tensor(after[name], before[name]) for name in unit.names
        ):
            raise parted(unit, "this shard holds only a part of what would change", "name the folder")
