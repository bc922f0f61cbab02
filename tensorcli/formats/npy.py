"""NumPy's .npy: a magic, a version, a Python dict literal, then the data. More arrays may follow."""

import ast
import re
import shlex
from collections import deque
from functools import lru_cache
from typing import Any, NamedTuple

from tensorcli import limits
from tensorcli.errors import DamagedFile, TensorError, UnsupportedFile, about
from tensorcli.formats import SERIES
from tensorcli.formats.base import (
    Format,
    Request,
    Segment,
    check_nesting,
    need_bytes,
    padded_size,
    whole_numbers,
)
from tensorcli.graph.bundle import Bundle, Origin
from tensorcli.graph.node import bytes_of
from tensorcli.graph.tensor import Tensor, tensor_at
from tensorcli.kernel.dtypes import BY_NUMPY_CODE, DTYPES, NUMPY_CODES, DType
from tensorcli.kernel.layout import Layout, Shape, dense
from tensorcli.storage.extents import Extent, Unreadable
from tensorcli.storage.locations import stem_of
from tensorcli.storage.pipes import IN_MEMORY
from tensorcli.storage.sources import Source
from tensorcli.text import shortened, size_text

MAGIC = b"\x93NUMPY"
# What ml_dtypes, JAX and MLX write for types that numpy lacks. A real void of two bytes is '|V2'.
_EXTRA_DESCRS = {"<V2": DTYPES["bfloat16"], "<f1": DTYPES["float8_e5m2"]}


class Pickled(UnsupportedFile):
    pass


# numpy 2 writes its own scalars into a header as they print, np.int64(3), which np.load then refuses.
_PRINTED = r"\b(?:np\.[a-z]\w*|array|torch\.Size)(?=\()|\bnp\.(True|False)_"
_QUOTED = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_LONGEST_PICKLE = 8 << 20
# Stands for a pickle among other arrays, so that those stay usable.
_OBJECTS = dense(DType("object", 0, "opaque", descr="'|O'"), ())


class Header(NamedTuple):
    layout: Layout
    size: int
    loads: bool  # np.load can read it


def read(source: Source) -> Bundle:
    """Repeated calls of np.save make a series of arrays."""
    first, stem = read_header(source), stem_of(source.name)
    arrays, end = [_array_at(source, 0, first)], first.size + first.layout.nbytes
    while end < source.size and MAGIC.startswith(source.read(end, len(MAGIC))):
        limits.TENSORS.check(len(arrays) + 1)
        try:
            with about(None, name := f"{stem}.{len(arrays)}"):
                array, end = _next_array(source, end, name)
        except TensorError as error:
            error.hint = f"the arrays before it are whole: they are the first {end:,} bytes"
            raise
        arrays.append(array)
    leftovers, notes, unread = {}, [], source.size - end
    if unread:
        leftovers["after"] = bytes_of(Extent(source, end, unread))
        notes.append(f"{unread:,} trailing bytes are not read; only --in-place keeps them")
    if not first.loads:
        notes.append("np.load refuses its header as it is spelt; convert --in-place mends that")
    tensors = {f"{stem}.{n}": array for n, array in enumerate(arrays)} if arrays[1:] else {stem: arrays[0]}
    origin = Origin(source.name, SERIES if arrays[1:] else "npy", stem, (source,), leftovers, first.size)
    return Bundle(tensors, origin=origin._replace(unread=unread), notes=tuple(notes))


def _next_array(source: Source, at: int, name: str) -> tuple[Tensor, int]:
    """And where it ends."""
    try:
        header = read_header(source, at)
    except Pickled as error:
        return unreadable(error, source.name, name), _end_of_pickle(source, at + _header_span(source, at)[1])
    return _array_at(source, at, header), at + header.size + header.layout.nbytes


def _end_of_pickle(source: Source, at: int) -> int:
    """Its opcodes are passed over, and none is run."""
    import pickletools

    try:
        (last,) = deque(pickletools.genops(source.read(at, _LONGEST_PICKLE)), maxlen=1)
    except ValueError:
        raise Pickled(f"it is a pickle whose end is not within {size_text(_LONGEST_PICKLE)}") from None
    return at + (last[2] or 0) + 1


def _array_at(source: Source, at: int, header: Header) -> Tensor:
    need_bytes(source, at + header.size + header.layout.nbytes, "its shape")
    return tensor_at(source, at + header.size, header.layout)


def unreadable(error: Pickled, file: str, name: str) -> Tensor:
    error.file, error.tensor, error.hint = file, name, f"leave it out with -x {shlex.quote(name)}"
    return Tensor(Unreadable(error), _OBJECTS)


def _header_span(source: Source, at: int) -> tuple[int, int]:
    need_bytes(source, at + 10, "its header")
    lead = source.read(at, 12)
    if not lead.startswith(MAGIC):
        raise DamagedFile("it is not a .npy array: it lacks the magic bytes")
    if lead[6] not in (1, 2, 3):
        raise DamagedFile(f"its .npy version is {lead[6]}.{lead[7]}, and only 1.0 to 3.0 exist")
    start = 10 if lead[6] == 1 else 12
    length = int.from_bytes(lead[8:start], "little")
    limits.NPY_HEADER_BYTES.check(length)
    return start, start + length


def header_size(source: Source) -> int:
    return _header_span(source, 0)[1]


def stated_size(source: Source) -> int | None:
    """Of its first array. None if it is a short one that another follows: only their end tells how many."""
    layout, start, _ = read_header(source)
    end = start + layout.nbytes
    return None if end <= IN_MEMORY and source.read(end, len(MAGIC)) == MAGIC else end


def read_header(source: Source, at: int = 0) -> Header:
    start, end = _header_span(source, at)
    need_bytes(source, at + end, "its header")
    return _parse(source.read(at, end), start)


@lru_cache(maxsize=16)  # the files of a dataset tend to have one header between them
def _parse(header: bytes, start: int) -> Header:
    text = header[start:].decode("utf-8" if header[6] == 3 else "latin-1", "replace")
    # Quoted text, such as a field's name, is passed over.
    plain = re.sub(f"{_QUOTED}|{_PRINTED}", r"\1\2", text) if re.search(r"[\w]\(|np\.", text) else text
    fields = _literal(plain)
    if not isinstance(fields, dict) or not fields.keys() >= {"descr", "fortran_order", "shape"}:
        raise DamagedFile("its header must be a dict of descr, fortran_order and shape")
    if fields["fortran_order"] not in (True, False):
        raise DamagedFile("fortran_order in its header must be True or False")
    shape = whole_numbers(fields["shape"], "the shape in its header")
    layout = dense(dtype_of(fields["descr"]), shape, bool(fields["fortran_order"]))
    return Header(layout, len(header), loads=plain == text and "\0" not in text)


def _literal(text: str) -> Any:
    if "L" in text:  # Python 2 wrote long integers as 2L
        text = re.sub(rf"{_QUOTED}|(?<=\d)L", r"\1", text)
    try:
        value = ast.literal_eval(text.strip(" \t\r\n\0"))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, OverflowError):
        cause = f"its header is not a Python literal, or is nested too deeply: {shortened(text.strip())}"
        raise DamagedFile(cause) from None
    check_nesting(value)
    return value


def dtype_of(descr: object) -> DType:
    if isinstance(descr, str):
        if dtype := _EXTRA_DESCRS.get(descr) or BY_NUMPY_CODE.get(descr.lstrip("<|=")):
            return dtype
        if descr[:1] == ">" and (dtype := BY_NUMPY_CODE.get(descr[1:])):
            return dtype.big()
    return _opaque(descr)


def dtype_of_text(descr: str) -> DType:
    limits.NPY_HEADER_BYTES.check(len(descr))
    return dtype_of(_literal(descr))


def _opaque(descr: Any) -> DType:
    """Records, strings and dates. numpy alone knows all of their sizes."""
    import warnings

    from numpy.lib.format import descr_to_dtype

    try:
        with warnings.catch_warnings(action="ignore"):
            dtype = descr_to_dtype(descr)
        little, text = _little_endian(descr), repr(descr)
    except Exception:  # numpy raises many kinds for a bad descr
        raise DamagedFile("the descr in its header is not a numpy dtype") from None
    if dtype.hasobject:
        hint = "tensorcli never unpickles; if you trust the file, load it with numpy and save plain arrays"
        raise Pickled("it holds Python objects, which are stored as a pickle", hint)
    if dtype.kind in "biufc":  # a rare spelling, such as 'float32' or '<d'
        number = BY_NUMPY_CODE[dtype.str[1:]]
        return number.big() if dtype.byteorder == ">" else number
    if dtype.subdtype:
        raise DamagedFile("the descr in its header is a sub-array, which numpy never writes")
    name = little.lstrip("<|=") if isinstance(descr, str) else f"record{dtype.itemsize}"
    return DType(name, dtype.itemsize * 8, "opaque", little != descr, text, repr(little))


def _little_endian(descr: Any) -> Any:
    if isinstance(descr, str):
        return descr.replace(">", "<")
    if isinstance(descr, tuple):  # a sub-array: its items, and its shape
        return (_little_endian(descr[0]), *descr[1:])
    return [(name, _little_endian(inner), *shape) for name, inner, *shape in descr]


def stored_dtype(tensor: Tensor, bundle: Bundle) -> DType | None:
    dtype = tensor.dtype
    if dtype.name == "bfloat16":
        return dtype.little()
    return dtype if dtype.kind == "opaque" or dtype.name in NUMPY_CODES else None


@lru_cache(maxsize=16)
def _header_text(dtype: DType, shape: Shape) -> tuple[bytes, int, int]:
    """numpy's exact text, its version, and the spaces that numpy adds so that the first axis can grow."""
    order = "|" if dtype.bits == 8 else ">" if dtype.big_endian else "<"
    descr = dtype.descr or repr(order + NUMPY_CODES.get(dtype.name, "V2"))
    text = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}"
    room = 21 - len(str(shape[0])) if shape else 0
    if max(text) > "\xff":
        return text.encode(), 3, room
    return text.encode("latin-1"), 1 if len(text) + room < 2**16 - 64 else 2, room


def encode_header(tensor: Tensor, kept: int | None = None, for_cloning: bool = False) -> bytes:
    text, version, room = _header_text(tensor.dtype, tensor.shape)
    lead = 10 if version == 1 else 12
    least = lead + len(text) + 1
    if kept is None or not least <= kept < 2**16:
        kept, least = None, least + room + 1
    size = padded_size(least, 64, [tensor] if for_cloning and least < 4096 else [], kept)
    length = (size - lead).to_bytes(lead - 8, "little")
    return MAGIC + bytes([version, 0]) + length + text.ljust(size - lead - 1) + b"\n"


def encode(bundle: Bundle, request: Request) -> list[Segment]:
    first, *others = bundle.tensors.values()
    segments: list[Segment] = [encode_header(first, request.data_start, for_cloning=True), first]
    for tensor in others:
        segments += [encode_header(tensor), tensor]
    return [*segments, *(bundle.origin.leftovers.values() if request.in_place else ())]


FORMAT = Format(
    "npy", read, encode, stored_dtype, one_tensor=True, stated_size=stated_size, header_size=header_size
)
