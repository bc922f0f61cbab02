"""In place, a new header over the same data is one small write, if a disk makes that write atomically."""

import os
import stat
from contextlib import suppress
from functools import partial

from tensorcli.errors import about
from tensorcli.formats.base import Segment
from tensorcli.outputs.plan import Patch
from tensorcli.outputs.transaction import Transaction
from tensorcli.storage import system
from tensorcli.storage.extents import Extent
from tensorcli.storage.sources import File, Source

SECTOR = 512  # a disk writes this much whole or not at all


def as_patch(file: Source, segments: list[Segment]) -> Patch | None:
    header, *data = segments
    if not isinstance(file, File) or not isinstance(header, bytes) or not _stays(data, file, len(header)):
        return None
    status = os.lstat(file.path)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1 or not os.access(file.path, os.W_OK):
        return None
    if not os.major(status.st_dev) and not _opens_for_update(file):
        return None
    old = file.read(0, len(header))
    sectors = [
        at for at in range(0, len(header), SECTOR) if old[at : at + SECTOR] != header[at : at + SECTOR]
    ]
    if len(sectors) > 1:
        return None
    return (
        Patch(file, sectors[0], header[sectors[0] : sectors[0] + SECTOR]) if sectors else Patch(file, 0, b"")
    )


def _opens_for_update(file: File) -> bool:
    """A mount of an object store, which like any FUSE mount has no device, may only take whole new files."""
    with suppress(OSError), open(file.path, "r+b", buffering=0) as opened:
        return bool(opened.read(1))
    return False


def _stays(data: list[Segment], file: File, at: int) -> bool:
    """Whether these segments are the rest of the file, just as it is."""
    for tensor in data:
        if isinstance(tensor, bytes):
            return False
        here = (
            isinstance(tensor.storage, Extent) and tensor.storage.source is file and tensor.file_offset == at
        )
        if tensor.nbytes and not (here and tensor.layout.contiguous):
            return False
        at += tensor.nbytes
    return at == file.size


def apply(patch: Patch, transaction: Transaction) -> None:
    if patch.data:
        undo = partial(_restore, patch._replace(data=patch.file.read(patch.at, len(patch.data))))
        with about(patch.file.name):
            fd = _open(patch.file)
            transaction.will_change([patch.file.name], "whole, and perhaps with its new header", undo)
            _write(fd, patch)


def _open(file: File) -> int:
    # O_DSYNC waits for this sector alone; fsync would wait for all of a file that was just written.
    return os.open(file.path, os.O_RDWR | os.O_DSYNC | os.O_NOFOLLOW)


def _write(fd: int, patch: Patch) -> None:
    try:
        if os.pread(fd, len(patch.data), patch.at) != patch.data:
            system.write_at(fd, [patch.data], patch.at)
            system.flush_drive(fd)
    finally:
        os.close(fd)


def _restore(old: Patch) -> None:
    _write(_open(old.file), old)
    with suppress(OSError):  # so that views of it are not stale
        os.utime(old.file.path, ns=(os.stat(old.file.path).st_atime_ns, old.file.stamp.mtime_ns))
