"""Deal tensors out to shards: afresh, or in place, where each stays in the shard that it is in."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import partial

from tensorcli.errors import TensorError
from tensorcli.formats import CHECKPOINT, safetensors
from tensorcli.formats.base import FileSet, Request, Segment, Sharding
from tensorcli.formats.checkpoint.finding import entries_in, indexes_naming, shards_named
from tensorcli.formats.checkpoint.names import WEIGHTS, Naming, is_index, naming_of
from tensorcli.formats.checkpoint.reading import (
    Checkpoint,
    Index,
    Shard,
    as_bundle,
    index_metadata,
    index_texts,
    load,
    read_index,
)
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.node import leaves, same_tensor
from tensorcli.graph.tensor import Tensor
from tensorcli.storage.extents import Extent
from tensorcli.storage.locations import Folder, LocalFolder, folder_of
from tensorcli.text import listed, size_text

DEFAULT_SHARD_BYTES = 5 * 10**9
Tensors = Mapping[str, Tensor]


def encode(bundle: Bundle, request: Request) -> FileSet:
    safetensors.check_metadata(bundle)
    assert request.path is not None
    naming = naming_of(request.sharding.entry)
    if not request.in_place:
        return FileSet(_afresh(bundle, request), partial(_files_named, LocalFolder(request.path), naming))
    folder = folder_of(bundle.origin.sources[0])
    stored = load(folder, bundle.origin.sources[0])
    check_only_index(stored, folder)
    if request.sharding.most_bytes is None:
        return _in_place(bundle, stored, folder, request)
    old = _files_of(folder, stored.entry)
    if others := [name for name in _files_named(folder, naming) if name not in old]:
        cause = f"the new shards would take the place of another checkpoint beside it: {listed(others)}"
        raise TensorError(cause, "remove whichever is stale, or write to a new folder with -o FOLDER/")
    return FileSet(_afresh(bundle, request), lambda: old)


def check_only_index(stored: Checkpoint, folder: Folder) -> None:
    others = [entry for entry in entries_in(folder) if entry != stored.entry]
    for index in indexes_naming(folder, stored.shards, others):
        cause = f"--in-place would break another checkpoint: {index} names the same shards"
        raise TensorError(cause, "remove whichever index is stale, or write to a new folder with -o FOLDER/")


def _afresh(bundle: Bundle, request: Request) -> dict[str, list[Segment]]:
    if bundle.metadata or bundle.aliases:  # Hugging Face's loaders refuse metadata that has no format
        bundle = bundle.amended(metadata={"format": "pt", **bundle.metadata})
    sharding, naming = request.sharding, naming_of(request.sharding.entry)
    groups = _packed(bundle.tensors, sharding)
    if len(groups) == 1 and sharding.shards != "indexed":
        name = sharding.entry if sharding.shards == "never" else naming.single
        return {name: safetensors.encode(bundle, request)}
    shards = {naming.shard(number, len(groups)): group for number, group in enumerate(groups, 1)}
    source = bundle.origin.sources[0] if bundle.origin.format == CHECKPOINT else None
    old = read_index(source) if source and not source.name.endswith(WEIGHTS) else {}
    index = _index(old, shards, _texts(bundle, index_texts(old)))
    files = {
        shard: safetensors.encode(bundle.with_tensors(group, {}), request) for shard, group in shards.items()
    }
    return {**files, sharding.entry if sharding.shards == "indexed" else naming.index_file: _encoded(index)}


def _packed(tensors: Tensors, sharding: Sharding) -> list[Tensors]:
    """Greedily, and in order, as Hugging Face packs them."""
    most = DEFAULT_SHARD_BYTES if sharding.most_bytes is None else sharding.most_bytes
    if sharding.shards == "never":
        total = sum(tensor.nbytes for tensor in tensors.values())
        if sharding.most_bytes is not None and total > most:
            cause = f"its loader reads only {sharding.entry}, so its {size_text(total)} cannot be in shards"
            raise TensorError(cause, "leave out --max-shard-size")
        return [tensors]
    sizes: dict[str, int] = {}
    for name, tensor in tensors.items():
        leader = sharding.together.get(name, name)
        sizes[leader] = sizes.get(leader, 0) + tensor.nbytes
    groups: list[dict[str, Tensor]] = [{}]
    group_of: dict[str, dict[str, Tensor]] = {}
    filled = 0
    for leader, nbytes in sizes.items():
        if group_of and filled + nbytes > most:
            groups.append({})
            filled = 0
        group_of[leader] = groups[-1]
        filled += nbytes
    for name, tensor in tensors.items():
        group_of[sharding.together.get(name, name)][name] = tensor
    return list(groups)


def _in_place(bundle: Bundle, stored: Checkpoint, folder: Folder, request: Request) -> FileSet:
    """Only the files that change."""
    before = as_bundle(stored, folder)
    was, now = _texts(before, before.metadata), _texts(bundle, bundle.metadata)
    edits = {key: value for key, value in now.items() if was.get(key) != value}
    # What an index holds, it holds for every shard.
    in_index = {*index_texts(stored.document), *bundle.aliases} if stored.document else ()
    dealt = _as_they_lie(bundle.tensors, stored)
    files: dict[str, list[Segment]] = {}
    for name, tensors in dealt.items():
        old = stored.shards.get(name, Shard({}, {}))
        metadata = {key: value for key, value in old.metadata.items() if key in now}
        metadata |= {key: value for key, value in edits.items() if key in metadata or key not in in_index}
        if metadata != old.metadata or not _same(tensors, old.tensors):
            ties = {key: value for key, value in metadata.items() if key in bundle.aliases}
            rest = {"format": "pt"} | {k: v for k, v in metadata.items() if k not in ties} if metadata else {}
            files[name] = safetensors.encode(Bundle(tensors, rest, ties), request)
    if stored.document is not None:
        index = _index(stored.document, dealt, _texts(bundle, index_texts(stored.document)))
        if files or len(dealt) < len(stored.shards) or index_texts(index) != index_texts(stored.document):
            files |= _index_if_changed(stored, index)
    emptied = [name for name in stored.shards.keys() - dealt.keys() if _is_own(folder, name)]
    return FileSet(files, lambda: sorted(emptied))


def _as_they_lie(tensors: Tensors, stored: Checkpoint) -> dict[str, Tensors]:
    """A tensor goes to the shard that its bytes, or else its name, came from; a new one to the last."""
    by_file = {source.name: name for source, name in zip(reversed(stored.sources), reversed(stored.shards))}
    by_name = {name: shard for shard, held in stored.shards.items() for name in held.tensors}
    dealt: dict[str, dict[str, Tensor]] = {shard: {} for shard in stored.shards}
    last = next(reversed(stored.shards), naming_of(stored.entry).shard(1, 1))
    for name, tensor in tensors.items():
        storage = leaves(tensor)[0].storage
        home = by_file.get(storage.source.name) if isinstance(storage, Extent) else None
        dealt.setdefault(home or by_name.get(name, last), {})[name] = tensor
    return {shard: held for shard, held in dealt.items() if held or stored.document is None}


def _same(new: Tensors, old: Tensors) -> bool:
    return new.keys() == old.keys() and all(same_tensor(new[name], tensor) for name, tensor in old.items())


def with_shards(
    stored: Checkpoint, changed: Mapping[str, Bundle]
) -> tuple[Checkpoint, dict[str, list[Segment]]]:
    """The checkpoint once those of its files hold these bundles, and its index if that must change too."""
    new = {name: Shard(dict(b.tensors), _texts(b, b.metadata)) for name, b in changed.items()}
    shards = {name: new.get(name, shard) for name, shard in stored.shards.items()}
    if stored.document is None:
        return stored._replace(shards=shards), {}
    owners: dict[str, str] = {}
    whole = "name the folder, so that the command sees every shard"
    for shard, (tensors, _) in shards.items():
        for name in tensors:
            if owners.setdefault(name, shard) != shard:
                raise TensorError(f"the tensor '{name}' would be in both {owners[name]} and {shard}", whole)
    texts = {key: value for key, value in index_texts(stored.document).items() if key not in owners}
    for alias, target in texts.items():
        if target in stored.document["weight_map"] and target not in owners:
            raise TensorError(f"the index ties '{alias}' to '{target}', which would be gone", whole)
    index = _index(stored.document, {name: shard.tensors for name, shard in shards.items()}, texts)
    return stored._replace(document=index, shards=shards), _index_if_changed(stored, index)


def _texts(bundle: Bundle, keys: Iterable[str]) -> dict[str, str]:
    """Those entries of its metadata, and its ties, as they are stored."""
    return {key: bundle.metadata[key] for key in keys if key in bundle.metadata} | dict(bundle.aliases)


def _index(old: Index, shards: Mapping[str, Tensors], texts: Mapping[str, str]) -> Index:
    """Whatever else the old index holds is kept."""
    tensors = [tensor for held in shards.values() for tensor in held.values()]
    old_texts = index_texts(old)
    metadata = {key: value for key, value in index_metadata(old).items() if key not in old_texts}
    metadata["total_size"] = sum(tensor.nbytes for tensor in tensors)
    if "total_parameters" in metadata:
        metadata["total_parameters"] = sum(tensor.layout.numel for tensor in tensors)
    weight_map = {name: shard for shard, held in shards.items() for name in held}
    return {**old, "metadata": metadata | dict(texts), "weight_map": weight_map}


def _index_if_changed(stored: Checkpoint, index: Index) -> dict[str, list[Segment]]:
    return {} if index == stored.document else {stored.entry: _encoded(index)}


def _encoded(index: Index) -> list[Segment]:
    return [(json.dumps(index, indent=2) + "\n").encode()]


def _files_named(folder: Folder, naming: Naming) -> list[str]:
    """The files that the folder holds now under that naming, those that a loader opens first."""
    entries = entries_in(folder) if os.path.isdir(folder.name) else []
    files = (file for entry in entries if naming_of(entry) == naming for file in _files_of(folder, entry))
    return list(dict.fromkeys(files))


def _files_of(folder: Folder, entry: str) -> list[str]:
    shards = shards_named(folder, entry) if is_index(entry) or not entry.endswith(WEIGHTS) else []
    return [entry, *(shard for shard in shards if _is_own(folder, shard))]


def _is_own(folder: Folder, shard: str) -> bool:
    """An index from elsewhere may name any file, or reach through a link. Those are not ours to remove."""
    place = os.path.realpath(os.path.join(folder.name, os.path.dirname(shard))) + "/"
    inside = place.startswith(os.path.join(os.path.realpath(folder.name), ""))
    return shard.endswith(WEIGHTS) and inside and folder.has(shard)
