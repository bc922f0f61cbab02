"""Whether tensors hold the same bytes, and their digests. Unbroken bytes need no numpy for either."""

import zlib
from threading import Event

from tensorcli.engine import tuning, workers
from tensorcli.engine.moves import crc_checked
from tensorcli.engine.streams import chunks
from tensorcli.graph.elementwise import cast
from tensorcli.graph.node import View
from tensorcli.kernel.view import permute
from tensorcli.storage.extents import CHUNK, REMOTE_CHUNK, Extent
from tensorcli.storage.pipes import Pipe


def sha256(view: View) -> str:
    """Of its C-order, little-endian bytes."""
    import hashlib

    digest = hashlib.sha256()
    for chunk in chunks([cast(view, view.dtype.little())]):
        digest.update(chunk)
    return digest.hexdigest()


def sample(view: View) -> int | None:
    """A checksum of a few bytes from its middle, to tell most tensors apart. None if that saves nothing."""
    storage, layout = view.storage, view.layout
    if not isinstance(storage, Extent) or not layout.contiguous or view.nbytes < 4 * storage.source.gap:
        return None
    middle = storage.start + layout.offset + view.nbytes // 2
    return zlib.crc32(storage.source.read(middle, min(view.nbytes // 2, 4096)))


def identical(a: View, b: View) -> bool:
    """The same dtype (byte order aside), shape and bits."""
    if a.dtype.little() != b.dtype.little() or a.shape != b.shape:
        return False
    if not a.nbytes or (a.storage is b.storage and a.layout == b.layout):
        return True
    if (same := unbroken_and_equal(a, b)) is not None:
        return same
    from tensorcli.engine.reductions.difference import compare

    return not compare(a, b).differing


def unbroken_and_equal(a: View, b: View) -> bool | None:
    """A quick answer for two runs of bytes that are laid out alike, and None for anything else.

    After False they are read again, for the details, which a pipe could not be.
    """
    left, right = crc_checked(a).storage, crc_checked(b).storage
    if not (isinstance(left, Extent) and isinstance(right, Extent)) or a.dtype != b.dtype:
        return None
    both_c = a.layout.contiguous and b.layout.contiguous
    both_fortran = a.layout.alike(b.layout) and not a.dtype.packed and permute(a.layout).contiguous
    if not (both_c or both_fortran) or isinstance(left.source, Pipe) or isinstance(right.source, Pipe):
        return None
    remote = left.source.remote or right.source.remote
    step, differs = min(REMOTE_CHUNK if remote else CHUNK, a.nbytes), Event()

    def job(start: int) -> None:
        # Bytearrays compare with memcmp, where memoryviews would go item by item.
        ours, theirs = bytearray(step), bytearray(step)
        for at in range(start, min(start + tuning.JOB, a.nbytes), step):
            if differs.is_set():
                return
            if a.nbytes - at < step:
                ours, theirs = bytearray(a.nbytes - at), bytearray(a.nbytes - at)
            left.source.read_runs((left.start + a.layout.offset + at,), len(ours), memoryview(ours))
            right.source.read_runs((right.start + b.layout.offset + at,), len(ours), memoryview(theirs))
            if ours != theirs:
                differs.set()
            workers.advance(len(ours))

    workers.spread(job, range(0, a.nbytes, tuning.JOB), a.nbytes)
    return not differs.is_set()
