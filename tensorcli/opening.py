"""From a location to a bundle, whatever the format. Only headers are read."""

import os
from typing import NamedTuple

from tensorcli import formats, limits
from tensorcli.errors import DamagedFile, Refusal, TensorError, about
from tensorcli.formats.base import read_json
from tensorcli.graph.bundle import Bundle
from tensorcli.kernel.dtypes import DType
from tensorcli.storage.locations import Folder, locate, stem_of
from tensorcli.storage.pipes import IN_MEMORY, Pipe
from tensorcli.storage.sources import Source
from tensorcli.syntax.patterns import matches
from tensorcli.text import public_name, shortened


class OpenOptions(NamedTuple):
    raw: DType | None = None
    offset: int | None = None
    refresh: bool = False  # accept a view whose sources have moved, if their sizes and headers match
    as_stored: bool = False
    stream: bool = False  # a pipe will be read once, so it need not be kept whole first
    rows: int | None = None  # how many along the first axis will be read at most, if that is known


def open_bundles(source: str, how: OpenOptions = OpenOptions()) -> list[Bundle]:
    """One bundle, or for a pipeline, one for each component. `source` may end in `::PATTERN`."""
    location, pattern = separate_pattern(source)
    with about(public_name(location)):
        found = locate(location)
        try:
            bundles = [_read_file(found, how)] if isinstance(found, Source) else _read_folder(found, how)
            limits.TENSORS.check(sum(map(len, bundles)))
        except Refusal as error:  # here, it is the file that breaks the rule
            with about(error.file, error.tensor):
                raise DamagedFile(error.cause) from None
        bundles = [_remembered(bundle, how) for bundle in bundles]
        if pattern is None:
            return bundles
        matching = [bundle for bundle in bundles if matches(pattern, bundle.names())]
        return [bundle.narrowed(pattern) for bundle in matching or bundles]


def _remembered(stored: Bundle, how: OpenOptions) -> Bundle:
    return stored.amended(origin=stored.origin._replace(opened=(stored,), as_stored=how.as_stored))


def separate_pattern(source: str) -> tuple[str, str | None]:
    """A path that exists is a path, so the longest one that does wins."""
    if "::" not in source or os.path.lexists(source):
        return source, None
    host_ends = source.find("]") if "://[" in source else 0  # an IPv6 address has its own colons
    marks = [at for at in range(host_ends + 1, len(source)) if source.startswith("::", at)]
    if not marks:
        return source, None
    at = next((at for at in reversed(marks) if os.path.lexists(source[:at])), marks[0])
    return source[:at], source[at + 2 :]


def _read_file(source: Source, how: OpenOptions) -> Bundle:
    kind = formats.detect(source)
    if isinstance(source, Pipe):
        source = _from_pipe(source, kind, how)
    if how.raw:
        from tensorcli.formats import raw

        return raw.read_as(source, how.raw, how.offset, kind)
    if how.offset is not None:
        raise TensorError("--offset goes with --raw DTYPE")
    if kind is None:
        return formats.named("raw").read(source)
    if kind == "json":
        return _read_json(source, how)
    if kind == "pdiparams":
        from tensorcli.formats import pdtensor

        return pdtensor.read_records(source)
    return formats.named(kind).read(source)


def _from_pipe(pipe: Pipe, kind: str | None, how: OpenOptions) -> Source:
    """A stream, if its header says how long it is. Otherwise as much of it as is needed, kept whole."""
    if how.raw and not (how.stream and how.rows is not None):
        return pipe.whole()
    if how.raw:
        items = -(-(how.rows or 0) // 4) * 4  # whole bytes, whatever the width
        return pipe.whole((how.offset or 0) + items * how.raw.bits // 8) if items else pipe.measured()
    if kind is None:
        return pipe.whole(1 << 16)  # enough to say what it looks like
    if kind == "json":
        return pipe.whole(limits.JSON_BYTES.most + 1)
    size = formats.named(kind).stated_size(pipe) if how.stream and kind in formats.NAMES else None
    # A short pipe is looked at to its end, since more may follow what its header describes.
    if size is None or pipe.ends_within(IN_MEMORY if size <= IN_MEMORY else 0) or pipe.size < size:
        return pipe.whole()
    return pipe.ends_at(size)


def _read_folder(folder: Folder, how: OpenOptions) -> list[Bundle]:
    from tensorcli.models.folder import read_folder
    from tensorcli.models.pipelines import components

    if how.raw or how.offset is not None:
        raise TensorError("--raw and --offset read a file, and this is a folder")
    bundles = []
    for component in components(folder) or [""]:
        place = folder.inside(component) if component else folder
        with about(place.name):
            bundle = read_folder(place)
        origin = bundle.origin._replace(path=place.name, folder=folder, component=component)
        bundles.append(bundle.amended(origin=origin))
    return bundles


def _read_json(source: Source, how: OpenOptions) -> Bundle:
    from tensorcli.formats import checkpoint, tview
    from tensorcli.formats.impostors import misfit

    document = read_json(source)
    if "tview" in document:
        return tview.read(source, how.refresh)
    if "weight_map" in document:
        return checkpoint.read(source)
    opening = shortened(" ".join(source.head().decode(errors="replace").split()))
    hint = "name the folder that holds it" if stem_of(source.name) == "config" else ""
    raise misfit(source, f"it is JSON text, but not a view file or a checkpoint's index: {opening}", hint)
