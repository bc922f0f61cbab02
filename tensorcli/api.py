"""Opening and saving, for Python programs. The operations between the two are in `ops`."""

import os
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, TypedDict, Unpack

from tensorcli.errors import TensorError
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.dtypes import DType, parse_dtype
from tensorcli.kernel.integers import integer
from tensorcli.opening import OpenOptions, open_bundles
from tensorcli.outputs.destination import Destination
from tensorcli.outputs.prepare import make_plan
from tensorcli.outputs.write import Written, write
from tensorcli.storage.sources import close_files
from tensorcli.syntax.numbers import parse_size

if TYPE_CHECKING:
    from concurrent.futures import Executor

Path = str | os.PathLike[str]


class SaveOptions(TypedDict, total=False):
    format: str
    force: bool
    sync: bool
    compress: bool
    config: Mapping[str, object]


def open(
    source: Path,
    raw: str | DType | None = None,
    offset: int | None = None,
    as_stored: bool = False,
    stream: bool = False,
) -> Bundle:
    """Read the headers of a file, a checkpoint folder, `-` or a URL. It may end in `::PATTERN`.

    A pipe is kept whole. With `stream`, it is read as it comes, and so only once.
    """
    offset = None if offset is None else integer(offset, "the offset")
    bundle, *others = _opened(
        source,
        OpenOptions(None if raw is None else parse_dtype(raw), offset, as_stored=as_stored, stream=stream),
    )
    if others:
        hint = f"open one of them, such as {bundle.origin.path}, or all with open_components"
        raise TensorError("it is a pipeline, which is several models", hint)
    return bundle


def open_components(source: Path, as_stored: bool = False) -> list[Bundle]:
    """Each model of a diffusers pipeline. Saving the list to a folder gives a pipeline again."""
    return _opened(source, OpenOptions(as_stored=as_stored))


def _opened(source: Path, how: OpenOptions) -> list[Bundle]:
    try:
        return open_bundles(os.fspath(source), how)
    finally:
        close_files()


def save(
    what: Tensor | Mapping[str, Tensor] | Bundle | Sequence[Bundle],
    path: Path | None,
    *,
    max_shard_size: int | str | None = None,
    side_files: Path | bool = True,
    executor: "Executor | None" = None,
    **options: Unpack[SaveOptions],
) -> Written:
    """Write whole or not at all. `path` is a template, as for -o; None replaces a bundle's own file."""
    if isinstance(what, Tensor):
        what = {"tensor": what}
    if isinstance(what, Mapping) and not isinstance(what, Bundle):
        if not all(isinstance(tensor, Tensor) for tensor in what.values()):
            raise TypeError("save takes tensorcli's tensors; write arrays with numpy or safetensors")
        what = Bundle(what)
    shard_bytes = None if max_shard_size is None else parse_size(max_shard_size)
    destination = Destination(
        None if path is None else os.fspath(path),
        max_shard_size=shard_bytes,
        side_files=side_files if isinstance(side_files, bool) else os.fspath(side_files),
        **options,
    )
    bundles = [what] if isinstance(what, Bundle) else what
    for bundle in bundles:
        for text in chain(bundle, *bundle.metadata.items()):
            if not isinstance(text, str):
                raise TensorError(
                    f"names and metadata are text, and {text!r} is not", "pass it through str()"
                )
    return write(make_plan(bundles, destination), executor)
