"""Read a checkpoint's index, and the headers of its shards."""

import os
from typing import Any, NamedTuple

from tensorcli import formats
from tensorcli.errors import DamagedFile, TensorError, about
from tensorcli.formats import safetensors
from tensorcli.formats.base import read_json, text_map
from tensorcli.formats.impostors import PICKLE_HINT, explain, misfit
from tensorcli.graph.bundle import Bundle, Origin
from tensorcli.graph.tensor import Tensor
from tensorcli.storage.locations import Folder, folder_of, stem_of_folder
from tensorcli.storage.sources import Source
from tensorcli.text import counted, listed, shortened

Index = dict[str, Any]


class Shard(NamedTuple):
    tensors: dict[str, Tensor]
    metadata: dict[str, str]  # as stored, so ties are among it


class Checkpoint(NamedTuple):
    entry: str
    document: Index | None  # the index; None if the entry is the one weight file
    shards: dict[str, Shard]
    sources: tuple[Source, ...]


def read_index(source: Source) -> Index:
    with about(source.name):
        if formats.detect(source) != "json":
            raise explain(source)
        index = read_json(source)
        weight_map = text_map(index.get("weight_map"), "the index's weight_map")
        plain = {shard: os.path.normpath(shard) for shard in set(weight_map.values())}  # ./x is x
        for shard in plain:
            if not shard or shard[0] == "/" or ".." in shard.split("/") or not shard.isprintable():
                cause = f"the index names '{shortened(shard)}', which is not a path inside its folder"
                raise DamagedFile(cause, "shard paths may not be absolute or hold '..'")
    return {**index, "weight_map": {name: plain[shard] for name, shard in weight_map.items()}}


def index_metadata(index: Index | None) -> dict[str, Any]:
    metadata = (index or {}).get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def index_texts(index: Index | None) -> dict[str, str]:
    """Its ties, and what counts as metadata of the tensors."""
    entries = index_metadata(index).items()
    return {k: v for k, v in entries if isinstance(v, str) and k not in ("total_size", "total_parameters")}


def _read_shard(source: Source) -> Shard:
    with about(source.name):
        kind = formats.detect(source)
        if kind is None:
            raise explain(source)
        if kind != "safetensors":
            cause = "a checkpoint's weights must be safetensors; this may be a torch pickle"
            raise misfit(source, cause, PICKLE_HINT)
        return Shard(*safetensors.read_header(source))


def load(folder: Folder, entry: Source) -> Checkpoint:
    name = os.path.basename(entry.name)
    if name.endswith(".safetensors"):
        return Checkpoint(name, None, {name: _read_shard(entry)}, (entry,))
    index, sources, shards = read_index(entry), [entry], {}
    for shard in dict.fromkeys(index["weight_map"].values()):
        try:
            sources.append(folder.open(shard))
        except TensorError as error:
            raise DamagedFile(
                f"the shard {shard}, which the index names, is missing: {error.cause}"
            ) from None
        shards[shard] = _read_shard(sources[-1])
    return Checkpoint(name, index, shards, tuple(sources))


def read(entry: Source) -> Bundle:
    folder = folder_of(entry)
    return as_bundle(load(folder, entry), folder)


def as_bundle(checkpoint: Checkpoint, folder: Folder) -> Bundle:
    entry, index, shards, sources = checkpoint
    origin = Origin(sources[0].name, formats.CHECKPOINT, stem_of_folder(folder), sources)
    if index is None:
        return safetensors.with_ties(*shards[entry], origin)
    tensors, weight_map = {}, index["weight_map"]
    for name, shard in weight_map.items():
        if name not in shards[shard].tensors:
            raise DamagedFile(
                f"the index puts the tensor '{name}' in {shard}, but it is missing from that shard"
            )
        tensors[name] = shards[shard].tensors[name]
    unlisted = [(name, held) for held, _ in shards.values() for name in held if name not in weight_map]
    for name, held in unlisted:
        if tensors.setdefault(name, held[name]) is not held[name]:
            raise DamagedFile(f"the tensor '{name}' is in two shards, and the index does not choose")
    metadata = {key: value for shard in shards.values() for key, value in shard.metadata.items()}
    bundle = safetensors.with_ties(tensors, metadata | index_texts(index), origin)
    names = listed(name for name, _ in unlisted)
    return bundle.amended(
        note=names and f"included {counted(len(unlisted), 'tensor')} that the index omits: {names}"
    )
