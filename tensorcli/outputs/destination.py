"""What the user asked for, and the path and format that it comes to for each bundle."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Literal, NamedTuple

from tensorcli import formats
from tensorcli.errors import TensorError, about
from tensorcli.formats.base import Format
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import picked_in
from tensorcli.storage.locations import folder_of, is_url, stem_of_folder
from tensorcli.storage.sources import File
from tensorcli.syntax.templates import Part, check_path, fields_in, file_safe, fill

STDOUT = "-"


class Destination(NamedTuple):
    path: str | None = None  # a template; None means in place
    format: str | None = None
    force: bool = False
    sync: bool = False
    max_shard_size: int | None = None
    compress: bool = False
    # For a model: the folder whose config and other files go with it, if not its own. False: none do.
    side_files: str | bool = True
    config: Mapping[str, object] = {}
    # For `share`: an output that is not a view is a second name for the input's own disk blocks.
    twin: Literal["clone", "link"] | None = None


class Place(NamedTuple):
    """One file or folder, and the bundle that goes there. A pipeline's components all have its root."""

    path: str
    format: Format
    bundle: Bundle
    stdout: bool = False
    numbered: str | None = None  # the path with NUL for the part's number, if it holds one
    number_spec: str = ""

    def is_part(self, digits: str) -> bool:
        """Whether this split numbers a part so. With --part, other tasks write the parts that this skips."""
        part = self.bundle.origin.part
        number, total = int(digits), part.total if part else 0
        return number < total and format(Part(number, total), self.number_spec) == digits


def places(bundles: Iterable[Bundle], destination: Destination) -> Iterator[tuple[Bundle, Place]]:
    resolve = cache(partial(_resolve, destination))
    for bundle in bundles:
        with about(bundle.origin.path):
            if destination.path is None:
                found = [_in_place(bundle, destination)]
            else:
                found = list(_filled(bundle, *resolve(bundle.origin.format, bundle.origin.part is not None)))
        yield from ((bundle, place) for place in found)


def _filled(bundle: Bundle, template: str, format: Format) -> Iterator[Place]:
    origin = bundle.origin
    stem = stem_of_folder(origin.folder) if origin.folder and format.folder else origin.stem
    values: dict[str, str | Part] = {"stem": file_safe(stem)}
    numbers: dict[str, str] = {}
    if part := bundle.origin.part:
        values |= part._replace(label=part.label and file_safe(part.label)).fields()
        numbers = dict.fromkeys(fields_in(template).keys() & ({"i"} if part.label else {"i", "part"}), "\0")
    spec = next((spec for field, spec in fields_in(template).items() if field in numbers), "")
    for name, held in _one_by_one(bundle) if "name" in fields_in(template) else [("", bundle)]:
        values["name"] = file_safe(name)
        numbered = fill(template, values | numbers) if numbers else None
        yield Place(fill(template, values), format, held, template == STDOUT, numbered, spec)


def _one_by_one(bundle: Bundle) -> Iterator[tuple[str, Bundle]]:
    picked = picked_in(bundle)
    for name in bundle:
        if name in picked or bundle.aliases.get(name) in picked:
            yield name, bundle.with_tensors({name: bundle[name]}, {})


def _resolve(destination: Destination, source_format: str, in_parts: bool) -> tuple[str, Format]:
    """The template and the format."""
    path, asked = destination.path, formats.named(destination.format) if destination.format else None
    if not path or "\0" in path:
        raise TensorError("the output path is empty, or holds a NUL", "write to stdout with -o -")
    if is_url(path):
        raise TensorError("an output cannot be a URL", "write a local file, or pipe -o - into an uploader")
    existing = path
    while existing and not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    check_path(path, path[len(existing) :], in_parts)
    if path != STDOUT and (path.endswith("/") or os.path.isdir(path)):
        folder = os.path.join(path, "")
        asked = formats.in_a_folder(source_format, asked, destination.max_shard_size is not None)
        if asked.folder:
            return folder, asked
        per_tensor = asked.one_tensor and formats.holds_many(source_format)
        number = "-{i}" if in_parts and not fields_in(path).keys() & {"i", "part"} else ""
        return f"{folder}{'{name}' if per_tensor else '{stem}'}{number}.{asked.name}", asked
    if asked:
        return path, asked
    if by_extension := formats.EXTENSIONS.get("." + path.rpartition(".")[2].lower()) if "." in path else None:
        return path, formats.named(by_extension)
    if path == STDOUT or is_stream(path):
        return path, formats.as_one_file(formats.rewriting(source_format))
    hint = f"end it in {', '.join(formats.EXTENSIONS)}, or in / for a folder; or add --format"
    raise TensorError(f"the output '{path}' does not say which format to write", hint)


def is_stream(path: str) -> bool:
    """A FIFO, a device or an open descriptor is written to, and never replaced."""
    if os.path.abspath(path).startswith(
        ("/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
    ):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _in_place(bundle: Bundle, destination: Destination) -> Place:
    origin = bundle.origin
    if not origin.sources or not isinstance(origin.sources[0], File) or is_stream(origin.path):
        raise TensorError("--in-place needs a local file or folder", "write elsewhere with -o")
    if origin.narrowed_by:
        cause = f"--in-place cannot go with {origin.narrowed_by}: the rest of the file would be lost"
        raise TensorError(cause, "write a new file with -o, or say which tensors to drop with -x")
    format = formats.rewriting(origin.format)
    if destination.format and formats.named(destination.format) is not formats.as_one_file(format):
        raise TensorError(f"--in-place keeps the format ({format.name})", "write the other one with -o")
    if not format.folder:
        return Place(origin.path, format, bundle)
    folder = origin.folder or folder_of(origin.sources[0])
    return Place(os.path.join(folder.name, ""), format, bundle)


def splits_into_files(destination: Destination, source_format: str) -> bool:
    """Whether each part of a split gets files of its own."""
    if destination.path is None:
        return False
    return bool(fields_in(_resolve(destination, source_format, True)[0]).keys() & {"i", "part"})


def one_per_input(destination: Destination, source_formats: Iterable[str]) -> bool:
    """Whether inputs are kept apart, each with outputs of its own."""
    if destination.path is None:
        return True
    return all("stem" in fields_in(_resolve(destination, each, False)[0]) for each in source_formats)


def format_for(destination: Destination, source_format: str) -> Format:
    if destination.path is None:
        return formats.rewriting(source_format)
    return _resolve(destination, source_format, False)[1]
