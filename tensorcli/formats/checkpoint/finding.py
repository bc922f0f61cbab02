"""Which of a folder's files are its checkpoint."""

import os
import re
import shlex
from collections.abc import Collection
from contextlib import suppress

from tensorcli.errors import DamagedFile, TensorError, UnsupportedFile
from tensorcli.formats.checkpoint.names import (
    USUAL_STEMS,
    Naming,
    is_entry,
    is_index,
    is_shard,
    missing_shards,
    naming_of,
)
from tensorcli.formats.checkpoint.reading import read_index
from tensorcli.formats.impostors import PICKLE_HINT
from tensorcli.storage.locations import Folder
from tensorcli.text import listed

USUAL_ENTRIES = [file for stem in USUAL_STEMS for file in (Naming(stem).index_file, Naming(stem).single)]


def entries_in(folder: Folder) -> list[str]:
    """The files that a loader could start from."""
    return [name for name in folder.names(USUAL_ENTRIES) if name[0] != "." and is_entry(name)]


def find_entry(folder: Folder) -> str:
    """The file that stands for the folder: the one that a loader opens, if there is no doubt of that."""
    entries = entries_in(folder)
    usual = [name for stem in USUAL_STEMS for name in entries if naming_of(name).stem == stem]
    plain = [name for name in usual if naming_of(name) == Naming(naming_of(usual[0]).stem)]
    found = plain or usual or [name for name in entries if is_index(name)] or entries
    _check_no_shards_without_index(folder, found)
    indexed = {file for files in indexes_naming(folder, found, found).values() for file in files}
    found = [name for name in found if name not in indexed]
    if len(found) == 1:
        return found[0]
    if not found:
        raise _no_checkpoint(folder)
    paths = " or ".join(os.path.join(folder.name, name) for name in found[:4])
    if len({naming_of(name) for name in found}) == 1:
        cause = f"it holds both {' and '.join(found)}, so one of them is stale, and loaders differ on which"
        raise TensorError(cause, f"remove the stale one, or name the one that you mean: {paths}")
    raise TensorError(
        f"it holds several checkpoints: {listed(found)}", f"name the one that you mean: {paths}"
    )


def _check_no_shards_without_index(folder: Folder, entries: list[str]) -> None:
    """They are the checkpoint, unless a loader would find another under its usual name."""
    if any(is_index(name) or name in (Naming(stem).single for stem in USUAL_STEMS[:2]) for name in entries):
        return
    if shards := [name for name in folder.names() if name[0] != "." and is_shard(name)]:
        cause = f"it holds shards ({listed(shards, 2)}), but their index is missing"
        if missing := missing_shards(shards):
            cause += f", and so {'is' if len(missing) == 1 else 'are'} {listed(missing, 2)}"
            raise DamagedFile(cause, "the download or copy did not finish; fetch the rest")
        numbers = sorted(re.findall("-([0-9]+)-of-", " ".join(shards)), key=int)
        each = re.sub("-[0-9]+-of-", f"-{{{numbers[0]}..{numbers[-1]}}}-of-", shards[0])
        command = f"tensorcli convert {shlex.quote(os.path.join(folder.name, each))} -o joined/"
        raise DamagedFile(cause, f"fetch the index, or join them: {command}")


def _no_checkpoint(folder: Folder) -> TensorError:
    if pickles := [n for n in folder.names() if re.fullmatch(r".*pytorch_model.*\.bin|.*\.(pth?|ckpt)", n)]:
        cause = f"its weights are torch pickles ({listed(pickles, 2)}), not safetensors"
        return UnsupportedFile(cause, PICKLE_HINT)
    return TensorError(
        "the folder holds no safetensors file or index",
        "name its files, as in FOLDER/*.npy; in a Hub cache, FOLDER/snapshots/*/",
    )


def indexes_naming(folder: Folder, files: Collection[str], entries: Collection[str]) -> dict[str, list[str]]:
    """Those of the entries that are an index with any of these files for a shard."""
    files = [file for file in files if not is_index(file)]
    found = {}
    for entry in filter(is_index, entries if files else ()):
        shards = set(shards_named(folder, entry))
        found[entry] = [file for file in files if file in shards]
    return {entry: named for entry, named in found.items() if named}


def shards_named(folder: Folder, index: str) -> list[str]:
    """A damaged index names none."""
    with suppress(DamagedFile, UnsupportedFile):
        return list(dict.fromkeys(read_index(folder.open(index))["weight_map"].values()))
    return []
