"""A view file: JSON that lays tensors over byte ranges of other files. docs/formats.md has the schema."""

import hashlib
import json
import os
import shlex
from functools import lru_cache
from typing import Any

from tensorcli import formats, limits
from tensorcli.errors import DamagedFile, TensorError, UnsupportedFile, about
from tensorcli.formats.base import (
    Format,
    Request,
    Segment,
    check_nesting,
    read_json,
    text_map,
    whole_numbers,
)
from tensorcli.formats.npy import dtype_of_text
from tensorcli.graph.bundle import Bundle, Origin
from tensorcli.graph.pushdown import pushed
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.dtypes import DType, parse_dtype
from tensorcli.kernel.layout import Layout, within
from tensorcli.storage.extents import Extent, Storage
from tensorcli.storage.hidden import real_path
from tensorcli.storage.locations import stem_of
from tensorcli.storage.members import CheckedExtent, Member
from tensorcli.storage.sources import File, Source, open_regular
from tensorcli.text import listed, shortened

VERSION = 1
Json = dict[str, Any]


@lru_cache(maxsize=256)
def _header_digest(file: File) -> str:
    # The file says how long its header is. If the view did, one from elsewhere could claim an empty header.
    kind = formats.detect(file)
    size = formats.named(kind if kind in formats.NAMES else "raw").header_size(file)
    return hashlib.sha256(file.read(0, size)).hexdigest()


def _real_folder(path: str | None) -> str | None:
    return None if path is None else os.path.join(os.path.realpath(os.path.dirname(path)), "")


def _stamp(file: File, folder: str | None) -> Json:
    """`folder` is the view's own. A view in a pipe has none, so every source is outside it."""
    real = real_path(file.path)
    stamp = {
        "path": os.path.relpath(real, folder) if folder else real,
        "size": file.size,
        "mtime_ns": file.stamp.mtime_ns,
        "header_sha256": _header_digest(file),
    }
    if os.path.islink(file.path):  # as in a Hub cache, where the rest of the model lies beside the link
        link = f"{_real_folder(file.path)}{os.path.basename(file.path)}"
        stamp["link"] = os.path.relpath(link, folder) if folder else link
    return stamp if folder and real.startswith(folder) else {**stamp, "inode": file.stamp.inode}


def read(source: Source, refresh: bool = False) -> Bundle:
    document = read_json(source)
    check_nesting(document)
    if document["tview"] != VERSION:
        cause = (
            f"it is a view of version {shortened(repr(document['tview']))}, and this release reads {VERSION}"
        )
        raise UnsupportedFile(cause, "upgrade tensorcli")
    if source.remote:
        raise TensorError("a view file names local files, so it cannot be read from a URL")
    folder = _real_folder(real_path(source.path)) if isinstance(source, File) else None
    try:
        opened = [_open_source(stamp, source, folder, refresh) for stamp in document["files"]]
        files = dict(enumerate(file for file, _ in opened))
        storages = dict(enumerate(_storage(entry, files[entry["file"]]) for entry in document["storages"]))
        tensors = {}
        for name, entry in document["tensors"].items():
            with about(None, name):
                tensors[name] = _tensor(entry, storages[entry["storage"]])
        aliases = text_map(document["aliases"], "its aliases")
        metadata = text_map(document["metadata"], "its metadata")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedFile(f"the view is damaged: a field is missing or of the wrong type ({error})") from None
    if any(alias in tensors or target not in tensors for alias, target in aliases.items()):
        raise DamagedFile("the view is damaged: each alias must be a new name for one of its tensors")
    renewed = [file.name for file, moved in opened if moved]
    notes = (f"stamped anew: {listed(renewed, len(renewed))}",) if renewed else ()
    origin = Origin(source.name, "tview", stem_of(source.name), (source, *files.values()))
    return Bundle(tensors, metadata, aliases, origin, notes)


def _open_source(stamp: Json, view: Source, folder: str | None, refresh: bool) -> tuple[File, bool]:
    """The file, and whether it needs a new stamp."""
    path = stamp["path"]
    if folder is None and not os.path.isabs(path):
        raise TensorError(
            "this view names files beside it, so it cannot come through a pipe", "give its path"
        )
    real = os.path.realpath(os.path.join(folder or "", path))
    link = os.path.normpath(os.path.join(folder or "", stamp.get("link", real)))
    name = link if os.path.realpath(link) == real else real
    try:
        file = open_regular(name.removeprefix(os.path.join(os.getcwd(), "")))
    except TensorError as error:
        raise DamagedFile(f"the view's source {path} is missing: {error.cause}") from None
    now = _stamp(file, folder)
    differing = [key for key in now if key not in ("path", "link") and now[key] != stamp.get(key)]
    if "size" in differing or "header_sha256" in differing:
        cause = f"the view is stale: its source {path} has another size or header than when the view was made"
        raise DamagedFile(cause, "make the view again")
    if differing and not refresh:
        what = (
            "was rewritten or copied" if "mtime_ns" in differing else "is not the very file that was stamped"
        )
        command = f"tensorcli share {shlex.quote(view.name)} --refresh --in-place"
        hint = f"if it was only copied or moved, run: {command}" if folder else "make the view again"
        raise DamagedFile(f"the view is stale: its source {path} {what}", hint)
    return file, bool(differing)


def _storage(entry: Json, file: File) -> Storage:
    start, size = whole_numbers([entry["start"], entry["size"]], "a storage's start and size")
    member = entry.get("zip")
    skip, crc = (
        whole_numbers([member["skip"], member["crc"]], "a member's skip and crc") if member else (0, 0)
    )
    if start + size > file.size or skip > start:
        raise DamagedFile(f"the view is damaged: bytes {start:,} to {start + size:,} lie outside {file.name}")
    if not member:
        return Extent(file, start, size)
    stored = Extent(file, start - skip, skip + size)
    return CheckedExtent(Member(str(member["name"]), stored, 0, stored.size, crc, skip))


def _tensor(entry: Json, storage: Storage) -> Tensor:
    dtype = dtype_of_text(entry["descr"]) if "descr" in entry else parse_dtype(entry["dtype"]).as_found()
    shape = whole_numbers(entry["shape"], "its shape")
    strides = whole_numbers(entry["strides"], "its strides", least=-(2**63))
    (offset,) = whole_numbers([entry["offset"]], "its offset")
    return Tensor(storage, within(Layout(dtype, shape, strides, offset), storage.size))


def encode(bundle: Bundle, request: Request) -> list[Segment]:
    files: dict[File, int] = {}
    storages: dict[Storage, int] = {}
    storage_entries, tensors = [], {}
    for name, given in bundle.tensors.items():
        tensor = below if (below := pushed(given)).layout.contiguous else given  # a join may be undone
        storage = tensor.storage
        if not isinstance(storage, Extent) or not isinstance(storage.source, File):
            with about(bundle.origin.path, name):
                raise TensorError(
                    "a .tview points at bytes in a local file, and this tensor has none there (it is cast, "
                    "joined, made contiguous, compressed, piped or remote)",
                    "write .npy or .safetensors instead",
                )
        if storage not in storages:
            storages[storage] = len(storages)
            storage_entries.append(_storage_entry(storage, files.setdefault(storage.source, len(files))))
        _, shape, strides, offset = tensor.layout
        layout = {"shape": shape, "strides": strides, "offset": offset}
        tensors[name] = {"storage": storages[storage], **_dtype_entry(tensor.dtype), **layout}
    document = {
        "tview": VERSION,
        "files": [_stamp(file, _real_folder(request.path)) for file in files],
        "storages": storage_entries,
        "tensors": tensors,
        "aliases": bundle.aliases,
        "metadata": bundle.metadata,
    }
    text = (json.dumps(document, separators=(",", ":")) + "\n").encode()
    limits.JSON_BYTES.check(len(text))
    return [text]


def _storage_entry(storage: Extent, file: int) -> Json:
    entry: Json = {"file": file, "start": storage.start, "size": storage.size}
    if isinstance(storage, CheckedExtent):
        entry["zip"] = {"name": storage.member.name, "skip": storage.member.skip, "crc": storage.member.crc}
    return entry


def _dtype_entry(dtype: DType) -> Json:
    return {"descr": dtype.descr} if dtype.descr else {"dtype": ">" * dtype.big_endian + dtype.name}


FORMAT = Format(
    "tview",
    read,
    encode,
    stored_dtype=lambda tensor, bundle: tensor.dtype,
    metadata=True,
    kinds=True,
    holds_alias=lambda name, bundle: True,
    holds_views=True,
)
