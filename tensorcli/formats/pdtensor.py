"""Paddle's binary tensors: dense, LoD and SelectedRows in .pdtensor, and dense records in .pdiparams.

BODY  = u32 0 | i32 n | n bytes of protobuf (dtype, then a size per axis) | C-order data
dense = u32 0 | u64 levels | per level: u64 byte count, u64 offsets | BODY
rows  = u32 0 | u64 count | i64 rows | i64 height | BODY
"""

import struct
from collections.abc import Iterator
from itertools import count, pairwise, takewhile

from tensorcli import limits
from tensorcli.errors import DamagedFile, TensorError
from tensorcli.formats.base import Format, Request, Segment, need_bytes
from tensorcli.graph.bundle import Bundle, Origin
from tensorcli.graph.tensor import Tensor, tensor_at
from tensorcli.kernel.dtypes import DTYPES, INT64, DType
from tensorcli.kernel.layout import Layout, dense
from tensorcli.storage.locations import stem_of
from tensorcli.storage.sources import Source
from tensorcli.text import listed

_CODES = {"bool": 0, "int16": 1, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6}
_CODES |= {"uint8": 20, "int8": 21, "bfloat16": 22, "complex64": 23, "complex128": 24}
_CODES |= {"float8_e4m3fn": 32, "float8_e5m2": 33}
_BY_CODE = {code: DTYPES[name] for name, code in _CODES.items()}
_DTYPE_TAG, _SIZE_TAG = 0x08, 0x10


class _Cursor:
    def __init__(self, source: Source) -> None:
        self.source, self.at = source, 0

    def skip(self, nbytes: int) -> int:
        need_bytes(self.source, self.at + nbytes, "its next field")
        self.at += nbytes
        return self.at - nbytes

    def number(self, nbytes: int) -> int:
        return int.from_bytes(self.source.read(self.skip(nbytes), nbytes), "little")

    def tensor(self, layout: Layout) -> Tensor:
        return tensor_at(self.source, self.skip(layout.nbytes), layout)

    def version(self) -> None:
        if self.number(4):
            raise DamagedFile(
                f"it is not a Paddle binary tensor: the version at byte {self.at - 4:,} is not 0"
            )

    def body(self) -> Tensor:
        self.version()
        length = self.number(4)
        numbers = list(_varints(self.source.read(self.skip(length), length))) if length < 1024 else []
        tags, values = numbers[::2], numbers[1::2]
        if not values or tags != [_DTYPE_TAG] + [_SIZE_TAG] * (len(values) - 1) or values[0] not in _BY_CODE:
            raise DamagedFile("it is not a Paddle binary tensor: its dtype and shape cannot be read")
        return self.tensor(dense(_BY_CODE[values[0]], tuple(values[1:])))

    def dense_record(self) -> tuple[Tensor, dict[str, Tensor]]:
        self.version()
        levels = self.number(8)
        limits.NESTING.check(levels)
        lod = {f"lod{level}": self.tensor(dense(INT64, (self.number(8) // 8,))) for level in range(levels)}
        return self.body(), lod

    def end(self) -> None:
        if spare := self.source.size - self.at:
            raise DamagedFile(
                f"it has {spare:,} trailing bytes", "if it holds many tensors, name it .pdiparams"
            )


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield value
            value = shift = 0


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def read(source: Source) -> Bundle:
    """It is dense if that reading takes the whole file, else rows."""
    origin = Origin(source.name, "pdtensor", stem_of(source.name), (source,))
    as_dense, as_rows = _Cursor(source), _Cursor(source)
    try:
        value, lod = as_dense.dense_record()
        as_dense.end()
    except TensorError as not_dense:
        try:
            as_rows.version()
            rows = as_rows.tensor(dense(INT64, (as_rows.number(8),)))
            height, value = as_rows.number(8), as_rows.body()
            as_rows.end()
        except TensorError as not_rows:
            raise (not_rows if as_rows.at > as_dense.at + 8 else not_dense) from None
        return Bundle(
            {"value": value, "rows": rows}, {"kind": "selected_rows", "height": str(height)}, {}, origin
        )
    if lod:
        return Bundle({"value": value, **lod}, {"kind": "lod"}, origin=origin)
    return Bundle({origin.stem: value}, origin=origin)


def read_records(source: Source) -> Bundle:
    cursor, tensors = _Cursor(source), {}
    for number in takewhile(lambda _: cursor.at < source.size, count()):
        limits.TENSORS.check(number + 1)
        tensors[str(number)], lod = cursor.dense_record()
        tensors |= {f"{number}.{name}": offsets for name, offsets in lod.items()}
    return Bundle(tensors, origin=Origin(source.name, "pdiparams", stem_of(source.name), (source,)))


def encode(bundle: Bundle, request: Request) -> list[Segment]:
    kind = bundle.metadata.get("kind")
    if kind == "selected_rows":
        return _encode_rows(bundle, request)
    if kind == "lod":
        return _encode_lod(bundle, request)
    return [bytes(12), *_body(*bundle.tensors.values())]


def _body(value: Tensor) -> list[Segment]:
    numbers = [_DTYPE_TAG, _CODES[value.dtype.name], *(n for size in value.shape for n in (_SIZE_TAG, size))]
    description = b"".join(map(_varint, numbers))
    return [struct.pack("<Ii", 0, len(description)) + description, value]


def _disagree(cause: str) -> TensorError:
    hint = "write .safetensors, which holds the pieces as they are, or take `value` alone as .npy"
    return TensorError(f"the pieces of this Paddle tensor no longer agree: {cause}", hint)


def _pieces(bundle: Bundle, index_names: list[str]) -> tuple[Tensor, list[Tensor]]:
    if set(bundle.tensors) != {"value", *index_names}:
        raise _disagree(f"it needs value and {listed(index_names)}, but has {listed(bundle.tensors)}")
    indices = [bundle[name] for name in index_names]
    if not bundle["value"].shape or any(len(t.shape) != 1 or t.dtype != INT64 for t in indices):
        raise _disagree(f"value needs an axis, and {listed(index_names)} must be 1-d int64")
    return bundle["value"], indices


def _integers(tensor: Tensor, request: Request) -> Iterator[int]:
    spare = b""
    for chunk in request.read(tensor):
        data = spare + bytes(chunk)
        whole = len(data) // 8 * 8
        yield from memoryview(data[:whole]).cast("q")
        spare = data[whole:]


def _encode_rows(bundle: Bundle, request: Request) -> list[Segment]:
    value, (rows,) = _pieces(bundle, ["rows"])
    height = bundle.metadata.get("height", "")
    if not (height.isascii() and height.isdigit() and len(height) < 19):
        raise _disagree("its metadata needs a whole number as height")
    if rows.shape[0] != value.shape[0]:
        raise _disagree(f"rows has {rows.shape[0]} entries, but value has {value.shape[0]} rows")
    if not all(map(range(int(height)).__contains__, _integers(rows, request))):
        raise _disagree(f"rows must lie within its height of {height}")
    return [struct.pack("<IQ", 0, rows.shape[0]), rows, struct.pack("<q", int(height)), *_body(value)]


def _encode_lod(bundle: Bundle, request: Request) -> list[Segment]:
    value, levels = _pieces(bundle, [f"lod{level}" for level in range(max(1, len(bundle.tensors) - 1))])
    segments: list[Segment] = [struct.pack("<IQ", 0, len(levels))]
    ends = [*(inner.shape[0] - 1 for inner in levels[1:]), value.shape[0]]
    for level, (offsets, end) in enumerate(zip(levels, ends)):
        rising = all(low <= high for low, high in pairwise(_integers(offsets, request)))
        if not rising or [*_integers(offsets[:1], request), *_integers(offsets[-1:], request)] != [0, end]:
            raise _disagree(f"lod{level} must rise from 0 to {end}, the length of what it indexes")
        segments += [struct.pack("<Q", offsets.nbytes), offsets]
    return [*segments, *_body(value)]


def stored_dtype(tensor: Tensor, bundle: Bundle) -> DType | None:
    return tensor.dtype.little() if tensor.dtype.name in _CODES else None


FORMAT = Format("pdtensor", read, encode, stored_dtype, one_tensor=True, kinds=True)
