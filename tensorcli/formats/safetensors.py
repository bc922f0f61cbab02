"""safetensors: a length, a JSON header, then little-endian data with no holes and no overlaps."""

import io
import json
import math
import operator
import re
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from json.encoder import encode_basestring
from typing import Any

from tensorcli import limits
from tensorcli.errors import DamagedFile, TensorError, about
from tensorcli.formats.base import (
    Format,
    Request,
    Segment,
    check_nesting,
    need_bytes,
    padded_size,
    parse_json,
    text_map,
    utf8,
    whole_numbers,
)
from tensorcli.graph.bundle import Bundle, Origin
from tensorcli.graph.node import leaves
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.dtypes import BY_SAFETENSORS_NAME, SAFETENSORS_NAMES, DType
from tensorcli.kernel.layout import Layout, Shape, dense
from tensorcli.storage.extents import Extent
from tensorcli.storage.locations import stem_of
from tensorcli.storage.sources import Source
from tensorcli.text import shortened, tuple_text

METADATA = "__metadata__"


def read(source: Source) -> Bundle:
    tensors, metadata = read_header(source)
    origin = Origin(source.name, "safetensors", stem_of(source.name), (source,), {}, header_size(source))
    return with_ties(tensors, metadata, origin)


def with_ties(tensors: Mapping[str, Tensor], metadata: Mapping[str, str], origin: Origin) -> Bundle:
    """Hugging Face records a tie as the metadata entry {dropped: kept}."""
    ties = _ties_in(metadata, tensors)
    return Bundle(tensors, {k: v for k, v in metadata.items() if k not in ties}, ties, origin)


def _ties_in(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> dict[str, str]:
    return {k: v for k, v in metadata.items() if k != "format" and k not in tensors and v in tensors}


def check_metadata(bundle: Bundle) -> None:
    for key, value in _ties_in(bundle.metadata, bundle.tensors).items():
        raise TensorError(
            f"the metadata {shortened(key)}={shortened(value)} would be read back as a tie, "
            "because its value is a tensor's name",
            "change it with convert --meta or --drop-meta; share --tie makes a real tie",
        )


def header_size(source: Source) -> int:
    length = int.from_bytes(source.read(0, 8), "little")
    limits.JSON_BYTES.check(length)
    return 8 + length


def stated_size(source: Source) -> int:
    """If the header is damaged, `read` will say how."""
    start = header_size(source)
    with suppress(DamagedFile, KeyError, TypeError, IndexError):
        header = _parse(source.read(8, start - 8))
        ends = (
            operator.index(entry["data_offsets"][1]) for name, entry in header.items() if name != METADATA
        )
        return start + max([0, *ends])
    return start


def read_header(source: Source) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The one gate: whatever passes lies inside the file, and covers its data exactly."""
    start = header_size(source)
    need_bytes(source, start, "its header")
    text = source.read(8, start - 8)
    header, may_hold_bools = _parse(text), b"true" in text or b"false" in text
    del text
    metadata = header.pop(METADATA, None)
    layouts: dict[object, tuple[Layout, int]] = {}
    spans = []
    with about(None) as context:
        for name, entry in header.items():
            context.tensor = name
            try:
                shape, (begin, end) = entry["shape"], entry["data_offsets"]
                if may_hold_bools or type(shape) is not list:  # as a key, true is 1, and "" is []
                    whole_numbers(shape, "its shape")
                key = (entry["dtype"], *shape)
                layout, nbytes = layouts.get(key) or layouts.setdefault(key, _layout(entry))
            except (KeyError, TypeError, ValueError):
                raise DamagedFile("its entry must hold a dtype, a shape and two data_offsets") from None
            if type(begin) is not int or type(end) is not int or end - begin != nbytes:
                raise _wrong_size(layout, entry["data_offsets"])
            if len(entry) > 3:
                check_nesting(entry)
            spans.append((begin, end, name))
            header[name] = Tensor(Extent(source, start + begin, nbytes), layout)
    _check_coverage(spans, source, start)
    return header, {} if metadata is None else text_map(metadata, f"its {METADATA}")


def _parse(text: bytes) -> dict[str, Any]:
    entries = text.count(b'"data_offsets"')
    limits.TENSORS.check(entries)
    if text[-4096:].rstrip().endswith(b"\0"):
        cause = "its header is padded with NUL bytes, where the format and the official reader want spaces"
        raise DamagedFile(cause, "mend the program that wrote it; spaces in their place make this file sound")
    # Python's JSON takes more than the official reader's does. A hook costs nothing until it is called.
    hooks: dict[str, object] = {"parse_float": _inexact, "parse_constant": _inexact}
    if b"-0" in text and re.search(rb"[\[,]\s*-0", text):
        hooks["parse_int"] = lambda word: _inexact(word) if word == "-0" else int(word)
    header = parse_json(text, "its header", False, **hooks)
    if b"\\ud" in text or b"\\uD" in text:
        _check_unicode(header)
    if not isinstance(header, dict):
        raise DamagedFile("its header is not a JSON object")
    mentions = text.count(b'"dtype"') + text.count(b'"shape"') + text.count(f'"{METADATA}"'.encode())
    if len(header) - (METADATA in header) != entries or mentions > 2 * entries + (METADATA in header):
        parse_json(text, "its header", unique_keys=True)  # slower, so only when a duplicate is likely
    return header


def _inexact(word: str) -> object:
    """A number that is not whole. It equals no other, so that a shape of [2.0] cannot pass for [2]."""
    if not math.isfinite(float(word)):
        raise ValueError(f"{shortened(word)} is not a number that JSON allows")
    return object()


def _check_unicode(header: object) -> None:
    try:
        json.dumps(header, ensure_ascii=False, default=id).encode()
    except UnicodeEncodeError:
        raise DamagedFile("its header holds half of a surrogate pair, which is not valid Unicode") from None


def _layout(entry: dict[str, Any]) -> tuple[Layout, int]:
    if entry["dtype"] not in BY_SAFETENSORS_NAME:
        raise DamagedFile(f"its dtype {shortened(repr(entry['dtype']))} is not one that safetensors defines")
    layout = dense(BY_SAFETENSORS_NAME[entry["dtype"]], whole_numbers(entry["shape"], "its shape"))
    return layout, layout.nbytes


def _wrong_size(layout: Layout, offsets: object) -> DamagedFile:
    begin, end = whole_numbers(offsets, "its data_offsets")
    return DamagedFile(
        f"{layout.dtype} of shape {tuple_text(layout.shape)} needs {layout.nbytes:,} bytes, "
        f"but its data_offsets give a size of {end - begin:,}"
    )


def _check_coverage(spans: list[tuple[int, int, str]], source: Source, start: int) -> None:
    covered, last = 0, ""
    for begin, end, name in sorted(spans):
        if begin != covered:
            whole_numbers((begin, end), f"the data_offsets of '{shortened(name)}'")
            if begin < covered:
                raise DamagedFile(f"the tensors '{last}' and '{name}' overlap, at data byte {begin:,}")
            raise DamagedFile(
                f"there is a hole: data bytes {covered:,} to {begin:,} are not covered by a tensor"
            )
        covered, last = end, name
    need_bytes(source, start + covered, "its last tensor")
    if spare := source.size - start - covered:
        hint = f"the official reader refuses it too; its first {start + covered:,} bytes are a whole file"
        raise DamagedFile(f"it has {spare:,} trailing bytes after the last tensor", hint)


def encode(bundle: Bundle, request: Request) -> list[Segment]:
    tensors = bundle.tensors
    if METADATA in tensors:
        raise TensorError(f"safetensors reserves the name {METADATA}", "change it with convert --rename")
    check_metadata(bundle)
    # For 100,000 tensors, the header is ten megabytes. It is never copied, and its offsets are no objects.
    listed = list(tensors.values())
    order, starts, at = _data_order(listed), array("Q", bytes(8 * len(listed))), 0
    for number in order:
        starts[number] = at
        at += listed[number].nbytes
    header = io.BytesIO()
    header.write(bytes(8) + b"{")
    comma = ""
    if metadata := {**bundle.metadata, **bundle.aliases}:
        header.write(utf8(f'"{METADATA}":{json.dumps(metadata, separators=(",", ":"), ensure_ascii=False)}'))
        comma = ","
    for name, tensor, start in zip(tensors, listed, starts):
        described, span = _described(tensor.dtype, tensor.shape), f"[{start},{start + tensor.nbytes}]"
        header.write(utf8(f'{comma}{encode_basestring(name)}:{{{described},"data_offsets":{span}}}'))
        comma = ","
    header.write(b"}")
    ordered = [listed[number] for number in order]
    size = padded_size(header.tell(), 8, ordered, request.data_start)
    limits.JSON_BYTES.check(size - 8)
    header.write(b" " * (size - header.tell()))
    header.seek(0)
    header.write((size - 8).to_bytes(8, "little"))
    return [header.getvalue(), *ordered]


@lru_cache(maxsize=1024)
def _described(dtype: DType, shape: Shape) -> str:
    return f'"dtype":"{SAFETENSORS_NAMES[dtype.name]}","shape":[{",".join(map(str, shape))}]'


def _data_order(tensors: Sequence[Tensor]) -> list[int]:
    """Widest dtype first, so that all stay aligned.

    Within a width, tensors that all come from one file keep the order that they have there. Neighbours then
    stay neighbours, and are copied, cloned or left in place as one; and a pipe is read in order.
    """
    firsts = [leaves(tensor)[0] for tensor in tensors]
    sources = {first.storage.source if isinstance(first.storage, Extent) else None for first in firsts}
    order = list(range(len(tensors)))
    if len(sources) == 1 and None not in sources:
        order.sort(key=lambda number: firsts[number].file_offset or 0)
    order.sort(key=lambda number: -tensors[number].layout.dtype.bits)
    return order


def stored_dtype(tensor: Tensor, bundle: Bundle) -> DType | None:
    dtype = tensor.layout.dtype
    return dtype.little() if dtype.name in SAFETENSORS_NAMES else None


def holds_alias(name: str, bundle: Bundle) -> bool:
    return name not in ("format", "total_size") and name not in bundle.metadata


def judge(path: str) -> None:
    from safetensors import SafetensorError, safe_open

    try:
        safe_open(path, "numpy")  # type: ignore[no-untyped-call, unused-ignore]
    except SafetensorError as error:
        raise DamagedFile(f"the official safetensors reader refuses it: {error}") from None


FORMAT = Format(
    "safetensors",
    read,
    encode,
    stored_dtype,
    may_be_a_shard=True,
    metadata=True,
    kinds=True,
    holds_alias=holds_alias,
    stated_size=stated_size,
    header_size=header_size,
    judge=judge,
)
