"""NumPy's .npz: a zip whose members are .npy files."""

import io
import re
import struct
import zipfile
from contextlib import closing
from typing import Any

from tensorcli import limits
from tensorcli.errors import DamagedFile, TensorError, UnsupportedFile, about
from tensorcli.formats import npy
from tensorcli.formats.base import Archive, Format, Request, Segment, need_bytes, utf8
from tensorcli.formats.impostors import PICKLE_HINT
from tensorcli.graph.bundle import Bundle, Origin
from tensorcli.graph.node import View, bytes_of
from tensorcli.graph.tensor import Tensor, tensor_of
from tensorcli.storage.extents import Extent
from tensorcli.storage.locations import stem_of
from tensorcli.storage.members import BZIP2, DEFLATE, LZMA, CheckedExtent, Member
from tensorcli.storage.sources import Memory, Source
from tensorcli.text import listed, shortened

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_END, _END_SIZE = b"PK\x05\x06", 22  # the record that an archive ends with
_DEFLATE_RATIO = 1032  # no deflate stream expands by more


class _AsFile(io.RawIOBase):
    """A source in the shape that zipfile reads."""

    def __init__(self, source: Source) -> None:
        self.source, self.at = source, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self.at = max(0, offset + (0, self.at, self.source.size)[whence])
        return self.at

    def read(self, size: int = -1) -> bytes:
        size = self.source.size - self.at if size < 0 else size
        limits.JSON_BYTES._replace(unit="bytes of zip directory").check(min(size, self.source.size))
        data = self.source.read(self.at, size)
        self.at += len(data)
        return data


def read(source: Source) -> Bundle:
    tensors: dict[str, Tensor] = {}
    leftovers: dict[str, View] = {}
    for member in _members(source):
        name = member.name.removesuffix(".npy")
        if name == member.name:
            leftovers[name] = bytes_of(member)
        elif name in tensors:
            raise DamagedFile(
                f"the member '{shortened(member.name)}' is a duplicate, so readers would disagree"
            )
        else:
            with about(source.name, name):
                tensor = tensors[name] = _tensor_in(member)
            if tensor.nbytes < tensor.storage.size:
                leftovers[member.name] = tensor_of(bytes_of(tensor.storage))[tensor.nbytes :]
    if leftovers and not tensors:
        raise UnsupportedFile(f"it is a zip archive with no .npy arrays in it, only: {listed(leftovers)}")
    notes = (
        (f"only --in-place keeps what np.load does not read as an array, in: {listed(leftovers)}",)
        if leftovers
        else ()
    )
    unread = sum(tail.nbytes for name, tail in leftovers.items() if name.endswith(".npy"))
    origin = Origin(source.name, "npz", stem_of(source.name), (source,), leftovers, unread=unread)
    return Bundle(tensors, origin=origin, notes=notes)


def _archive(source: Source) -> zipfile.ZipFile:
    file: Any = _AsFile(source)
    try:
        return zipfile.ZipFile(file)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error) as error:
        cause = (
            f"the zip archive is truncated or damaged: its directory, at the end, cannot be read ({error})"
        )
        raise DamagedFile(cause, "fetch or copy the file again") from None


def _directory(source: Source) -> list[zipfile.ZipInfo]:
    entries = _archive(source).infolist()
    if any(entry.filename.rpartition("/")[2] == "data.pkl" for entry in entries):
        raise UnsupportedFile("it is a pickle archive, written by torch.save", PICKLE_HINT)
    first = min((entry.header_offset for entry in entries), default=source.size - _END_SIZE)
    if first >= _END_SIZE and source.read(first - _END_SIZE, len(_END)) == _END:
        cause = "it is several archives end to end, and a zip reader finds only the last"
        raise UnsupportedFile(
            cause, "give each as a file of its own; only .npy arrays can follow one another"
        )
    limits.TENSORS.check(len(entries))
    limits.INFLATED_BYTES.check(sum(entry.file_size for entry in entries if entry.compress_type))
    # Finder adds a ._name.npy of its own for each file that it zips.
    return [e for e in entries if not re.search(r"/\Z|^__MACOSX/(.*/)?\._", e.filename)]


def _members(source: Source) -> list[Member]:
    entries = _directory(source)
    source.expect((entry.header_offset, entry.header_offset + 1024) for entry in entries)
    members = []
    for entry in entries:
        with about(f"{source.name}: member {entry.filename}"):
            members.append(_member(source, entry))
    end = 0
    for member in sorted(members, key=lambda member: member.stored.start):
        if member.stored.start < end:
            raise DamagedFile(f"the member '{shortened(member.name)}' overlaps another")
        end = member.stored.start + member.stored.size
    return members


def _member(source: Source, entry: zipfile.ZipInfo) -> Member:
    method = entry.compress_type
    if entry.flag_bits & 1:
        raise UnsupportedFile("it is encrypted", "unzip it first")
    if method not in (0, DEFLATE, BZIP2, LZMA):
        raise UnsupportedFile(
            f"its compression method ({method}) is not deflate, bzip2 or lzma", "unzip it first"
        )
    lead = source.read(entry.header_offset, _LOCAL_HEADER.size) if entry.header_offset >= 0 else b""
    if len(lead) < _LOCAL_HEADER.size or not lead.startswith(b"PK\x03\x04"):
        raise DamagedFile("its local header is not where the archive's directory says")
    start = entry.header_offset + len(lead) + sum(_LOCAL_HEADER.unpack(lead)[1:])
    need_bytes(source, start + entry.compress_size, "this member")
    most = {0: entry.compress_size, DEFLATE: entry.compress_size * _DEFLATE_RATIO}.get(
        method, entry.file_size
    )
    if entry.file_size > most:
        raise DamagedFile(f"{entry.compress_size:,} stored bytes cannot inflate to {entry.file_size:,}")
    return Member(
        entry.filename, Extent(source, start, entry.compress_size), method, entry.file_size, entry.CRC
    )


def _first_bytes(member: Member, count: int) -> Memory:
    stored = member.stored
    if not member.method:
        return Memory(stored.source.read(stored.start, min(count, stored.size)))
    data = bytearray()
    with closing(member.chunks(step=max(count, 512))) as chunks:
        while len(data) < count and (chunk := next(chunks, None)):
            data += chunk
    return Memory(bytes(data))


def _tensor_in(member: Member) -> Tensor:
    head = _first_bytes(member, 256)
    if npy.header_size(head) > head.size:
        head = _first_bytes(member, npy.header_size(head))
    try:
        layout, start, _ = npy.read_header(head)
    except npy.Pickled as error:
        return npy.unreadable(error, member.stored.source.name, member.name.removesuffix(".npy"))
    data = Member(member.name, member.stored, member.method, member.size, member.crc, start)
    if layout.nbytes > data.size:
        raise DamagedFile(
            f"it is truncated: its shape needs {layout.nbytes:,} bytes, but it has {data.size:,}"
        )
    return Tensor(data if member.method else CheckedExtent(data), layout)


def encode(bundle: Bundle, request: Request) -> Archive:
    members: dict[str, list[Segment]] = {}
    for name, tensor in bundle.tensors.items():
        if "\0" in name or ".." in name.replace("\\", "/").split("/")[:-1] or len(utf8(name)) > 65_000:
            cause = (
                f"the name '{shortened(name)}' cannot be a zip member's: it holds ../ or NUL, or is too long"
            )
            raise TensorError(cause, "write safetensors, or change it with convert --rename")
        members[f"{name}.npy"] = [npy.encode_header(tensor), tensor]
    if not request.in_place:
        return Archive(members, request.compress)
    for name, data in bundle.origin.leftovers.items():
        if name in members or not name.endswith(".npy"):  # bytes after an array go where that array goes
            members.setdefault(name, []).append(data)
    old = _archive(bundle.origin.sources[0])
    return Archive(members, request.compress or any(e.compress_type for e in old.infolist()), old.comment)


FORMAT = Format("npz", read, encode, npy.stored_dtype, compresses=True)
