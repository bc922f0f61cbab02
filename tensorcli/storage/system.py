"""System calls, with their short counts retried and their differences between Linux and macOS hidden."""

import errno
import fcntl
import os
import select
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import repeat
from typing import Any

Buffer = bytes | bytearray | memoryview

CLONE_BLOCK = 4096
WORTH_CLONING = 1 << 20
_FICLONE, _FICLONERANGE = 0x40049409, 0x4020940D
_FUSE = 0x65735546
_CLONING = (0x58465342, 0x9123683E, 0xCA451A4E)  # XFS, btrfs and bcachefs
_PIPE = 1 << 20  # the most that Linux allows by default
_MOST_BUFFERS = 1024  # IOV_MAX, on Linux and macOS alike
# How a kernel or a filesystem says "not here", as opposed to "it failed".
UNSUPPORTED = {errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.ENOTTY, errno.EPERM}
UNSUPPORTED |= {errno.ENOTSUP, errno.EOPNOTSUPP}


class EndedEarly(OSError):
    pass


@cache
def libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def _call_libc(function: str, *arguments: object) -> None:
    import ctypes

    while getattr(libc(), function)(*arguments):
        if (code := ctypes.get_errno()) != errno.EINTR:
            raise OSError(code, os.strerror(code))


@cache
def keep_freed_blocks() -> None:
    """glibc hands large freed blocks back to the kernel, and then pays a page fault for every 4 KiB of the
    next. Once it has seen a block of some size freed, it keeps smaller ones. This one is never touched."""
    bytes(31 << 20)


def _filesystem(path: str) -> int | None:
    if sys.platform == "linux":
        import ctypes

        with suppress(OSError):
            _call_libc("statfs", os.fsencode(path), status := (ctypes.c_long * 32)())
            return int(status[0])
    return None


def on_fuse(path: str) -> bool:
    """There, a file's inode may change as it is renamed or forgotten, and differs between mounts."""
    return _filesystem(path) == _FUSE


def clones_ranges(path: str) -> bool:
    """A forecast. Only trying can tell for sure, and that writes."""
    return _filesystem(path) in _CLONING


def blank(nbytes: int) -> memoryview:
    """A large buffer. In huge pages it costs a fault for every 2 MiB, where a bytearray has one for 4 KiB."""
    import mmap

    pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    if sys.platform == "linux":
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(pages)


def read_at(fd: int, into: memoryview, offset: int) -> None:
    done = os.preadv(fd, [into], offset)
    while done < len(into):
        count = os.preadv(fd, [into[done:]], offset + done)
        if not count:
            raise EndedEarly(errno.EIO, "The file ended early")
        done += count


def read_each(fd: int, buffers: Sequence[memoryview], offsets: Sequence[int]) -> None:
    """No Python runs between the calls, so that threads which do this seldom wait for the GIL."""
    if sum(map(os.preadv, repeat(fd), zip(buffers), offsets)) < sum(map(len, buffers)):
        for buffer, offset in zip(buffers, offsets):
            read_at(fd, buffer, offset)


def write_one(fd: int, data: memoryview, offset: int) -> int:
    done = os.pwritev(fd, (data,), offset)
    while done < len(data):
        done += os.pwritev(fd, (data[done:],), offset + done)
    return done


def write_at(fd: int, buffers: Sequence[Buffer], offset: int) -> int:
    """Returns how many bytes that was."""
    at = offset
    for first in range(0, len(buffers), _MOST_BUFFERS):
        batch = buffers[first : first + _MOST_BUFFERS]
        done = os.pwritev(fd, batch, at)
        if done < sum(map(len, batch)):
            done += write_one(fd, memoryview(b"".join(batch))[done:], at + done)
        at += done
    return at - offset


def write_all(fd: int, data: Buffer) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:  # some parents, Node among them, hand over non-blocking pipes
            select.select([], [fd], [])


def lend(source: int, outlet: int, length: int, source_at: int) -> int:
    """Send some of a file's pages uncopied, so they must never change. After 0, plain writes take over."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.sendfile(outlet, source, source_at, min(length, 16 * _PIPE))
    return 0


def pass_on(pipe: int, outlet: int, length: int) -> int:
    """Move some of a pipe's bytes to the outlet, uncopied. After 0, plain reads and writes take over."""
    if sys.platform == "linux" and length:
        with suppress(OSError):
            return os.splice(pipe, outlet, min(length, 16 * _PIPE))
    return 0


def read_some(fd: int, into: memoryview) -> int:
    while True:
        try:
            return os.readv(fd, [into])
        except BlockingIOError:
            select.select([fd], [], [])


def widen_pipe(fd: int) -> None:
    """A pipe holds 64 KiB by default, which wakes each end 16,000 times for every GiB."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _PIPE)


def preallocate(fd: int, offset: int, length: int) -> None:
    """Speeds up writing, and finds a full disk before any work is done.

    Not os.posix_fallocate: where a filesystem lacks the call, glibc imitates it with a write per block.
    """
    if sys.platform == "linux" and length:
        import ctypes

        try:
            _call_libc("fallocate", fd, 0, ctypes.c_int64(offset), ctypes.c_int64(length))
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise


def copy_in_kernel(source: int, target: int, length: int, source_at: int, target_at: int) -> int:
    """How many of the bytes were copied. After 0, plain reads and writes do the work or name the fault."""
    if sys.platform != "linux":
        return 0
    try:
        # On a local disk, copy_file_range is a splice through a pipe of 64 KiB, and a wider one is faster.
        # Elsewhere (device 0: NFS, btrfs, overlays) the filesystem may have a better way of its own.
        if length > 4 * _PIPE and os.major(os.fstat(target).st_dev):
            return _splice(source, target, length, source_at, target_at)
        return os.copy_file_range(source, target, length, source_at, target_at)
    except (AttributeError, OSError):
        return 0


def _splice(source: int, target: int, length: int, source_at: int, target_at: int) -> int:
    done, (outlet, inlet) = 0, os.pipe()
    try:
        widen_pipe(inlet)
        while done < length:
            step = min(length - done, _PIPE - (target_at + done) % _PIPE)
            count = os.splice(source, inlet, step, offset_src=source_at + done)
            if not count or os.splice(outlet, target, count, offset_dst=target_at + done) < count:
                break
            done += count
        return done
    finally:
        os.close(outlet)
        os.close(inlet)


def clone_range(source: int, target: int, length: int, source_at: int, target_at: int) -> bool:
    """Share whole disk blocks, if the filesystem can."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.ioctl(target, _FICLONERANGE, struct.pack("qQQQ", source, source_at, length, target_at))
            return True
    return False


def clone_file(source: int, path: str) -> None:
    """Make the empty file at `path` share all of the source's disk blocks. It keeps its own mode."""
    if sys.platform == "darwin":
        mode = os.stat(path).st_mode
        os.unlink(path)  # APFS clones only to a new name
        _call_libc("fclonefileat", source, -2, os.fsencode(path), 2)  # AT_FDCWD; CLONE_NOOWNERCOPY
        os.chmod(path, mode)
    else:
        with open(path, "wb") as target:
            fcntl.ioctl(target, _FICLONE, source)


def flush_drive(fd: int) -> None:
    """On macOS, a sync stops at the drive's cache. Not every filesystem there can go further."""
    if sys.platform == "darwin":
        with suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)


def sync(path: str) -> None:
    """Make a file's bytes, or a folder's names, outlast a power cut."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
        flush_drive(fd)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
    finally:
        os.close(fd)
