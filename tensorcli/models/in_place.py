"""A weight file that changes in place may be part of a checkpoint, whose index and config must keep up."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tensorcli.errors import TensorError, about
from tensorcli.formats.base import Segment
from tensorcli.formats.checkpoint.finding import entries_in, indexes_naming
from tensorcli.formats.checkpoint.names import WEIGHTS, is_shard
from tensorcli.formats.checkpoint.reading import as_bundle, load
from tensorcli.formats.checkpoint.writing import check_only_index, with_shards
from tensorcli.graph.bundle import Bundle
from tensorcli.models.folder import Model, is_marked
from tensorcli.models.loose_shards import check_units_in_view
from tensorcli.models.quantised import Units
from tensorcli.models.saving import Wishes, revised
from tensorcli.storage.locations import LocalFolder
from tensorcli.storage.sources import Source


class Upkeep(NamedTuple):
    """What else changes in one checkpoint."""

    folder: str
    bundles: list[Bundle]  # the weight files that they go with
    files: dict[str, list[Segment]]
    inputs: list[Source]
    notes: list[str]


def upkeep_for(bundles: Sequence[Bundle], wishes: Wishes) -> Iterator[Upkeep]:
    by_folder: dict[str, dict[str, Bundle]] = defaultdict(dict)
    for bundle in bundles:
        folder, file = os.path.split(bundle.origin.path)
        if file.endswith(WEIGHTS):
            by_folder[folder][file] = bundle
    for name, changed in by_folder.items():
        _check_no_index_above(name, changed)
        for entry, files in _checkpoints(LocalFolder(name), changed).items():
            with about(changed[files[0]].origin.path):
                yield _upkeep(LocalFolder(name), entry, {file: changed[file] for file in files}, wishes)


def _checkpoints(folder: LocalFolder, files: dict[str, Bundle]) -> dict[str, list[str]]:
    """By its entry, the files of each checkpoint that has any of them."""
    entries = entries_in(folder)
    checkpoints = indexes_naming(folder, files, entries)
    indexed = {file for named in checkpoints.values() for file in named}
    if is_marked(folder):
        alone = (file for file in files if file not in indexed and not is_shard(file))
        checkpoints |= {file: [file] for file in alone if Model(folder, file).owns_folder}
    return checkpoints


def _upkeep(folder: LocalFolder, entry: str, changed: dict[str, Bundle], wishes: Wishes) -> Upkeep:
    stored, bundles = load(folder, folder.open(entry)), list(changed.values())
    now, files = with_shards(stored, changed)
    if files:
        check_only_index(stored, folder)
    before = as_bundle(stored, folder)
    earlier = bundles[0].origin.earlier if len(stored.shards) == 1 else ()  # or it is of one shard alone
    after = as_bundle(now, folder).amended(
        origin=bundles[0].origin._replace(opened=(before,), earlier=earlier)
    )
    if not after.origin.as_stored:
        units = Units(before).by_weight.values()
        for bundle in bundles:
            check_units_in_view(bundle, units)
    inputs, notes = list(stored.sources), list[str]()
    if wishes.side_files:
        _, _, configs, replaced, notes = revised(after, Model(folder, entry, before), wishes)
        files |= {name: [text] for name, text in configs.items()}
        inputs += replaced
    return Upkeep(os.path.join(folder.name, ""), bundles, files, inputs, notes)


def _check_no_index_above(folder: str, files: Collection[str]) -> None:
    above, name = os.path.split(os.path.abspath(folder))
    if os.access(above, os.R_OK):
        parent = LocalFolder(above)
        for index, (file, *_) in indexes_naming(
            parent, [f"{name}/{file}" for file in files], entries_in(parent)
        ).items():
            raise TensorError(
                f"{file} is a shard of {index}, in the folder above", f"name that folder: {above}"
            )
