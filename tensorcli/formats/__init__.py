"""One module a format: header to layouts and back. Nothing here reads or writes a tensor's data."""

import re
from functools import cache
from importlib import import_module

from tensorcli.errors import TensorError
from tensorcli.formats.base import Format
from tensorcli.storage.sources import Source

# The formats that can be written. Each is a module here, imported only when it is used.
EXTENSIONS = {
    ".npy": "npy",
    ".safetensors": "safetensors",
    ".npz": "npz",
    ".tview": "tview",
    ".pdtensor": "pdtensor",
    ".raw": "raw",
    ".bin": "raw",
}
NAMES = list(dict.fromkeys(EXTENSIONS.values()))
CHECKPOINT, SERIES = "checkpoint", "npy_series"


@cache
def _format(module: str) -> Format:
    format: Format = import_module(f"tensorcli.formats.{module}").FORMAT
    return format


def named(name: str) -> Format:
    found = EXTENSIONS.get("." + name.lower().lstrip("."))
    if found is None:
        raise TensorError(
            f"'{name}' is not a format that can be written", f"--format is one of {', '.join(NAMES)}"
        )
    return _format(found)


def rewriting(source_format: str) -> Format:
    """The format that a source is written in again."""
    if source_format == "pdiparams":
        raise TensorError(
            ".pdiparams is read but never written", "write another format, with -o and --format"
        )
    return _format(source_format)


def as_one_file(format: Format) -> Format:
    """What its files are, if it is a folder of them."""
    return named("safetensors") if format.folder else format


def same_files(source_format: str, format: Format) -> bool:
    """Whether a source's own file could go by a name in that format."""
    return format.name in (source_format, "npy" if source_format == SERIES else None)


def holds_many(source_format: str) -> bool:
    return source_format not in NAMES or not named(source_format).one_tensor


def in_a_folder(source_format: str, asked: Format | None, sharded: bool) -> Format:
    """What a folder output holds: a checkpoint, except that a dataset of .npy files stays one."""
    if not asked and not sharded and source_format in ("npy", SERIES):
        return named("npy")
    return asked if asked and asked.name != "safetensors" else _format(CHECKPOINT)


def detect(source: Source) -> str | None:
    """Content decides. Only Paddle's files, which have no magic, go by extension."""
    head = source.head()
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head[5:8] == bytes(3) and re.match(rb'\s*\{\s*(["}]|\Z)', head[8:]):
        return "safetensors"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz"
    if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"[ -~]+"\s*:', head):
        return "json"
    if head.startswith(bytes(4)) and any(head) and source.name.lower().endswith((".pdtensor", ".pdiparams")):
        return source.name.lower().rpartition(".")[2]
    return None
