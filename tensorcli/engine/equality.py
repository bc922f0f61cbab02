"""Whether tensors hold the same bytes, and their digests. Unbroken bytes need no numpy for either."""

import zlib
from threading import Event

from tensorcli.engine import tuning, workers
from tensorcli.engine.inputs import crc_checked
from tensorcli.engine.streams import chunks
from tensorcli.storage.ranges import CHUNK, REMOTE_CHUNK, Extent
from tensorcli.tensor import Tensor


def sha256(tensor: Tensor) -> str:
    """Of its C-order, little-endian bytes."""
    import hashlib

    digest = hashlib.sha256()
    for chunk in chunks([tensor.cast(tensor.dtype.little())]):
        digest.update(chunk)
    return digest.hexdigest()


def sample(tensor: Tensor) -> int | None:
    """A checksum of a few bytes from its middle, to tell most tensors apart. None if that saves nothing."""
    storage, layout = tensor.storage, tensor.layout
    if not isinstance(storage, Extent) or not layout.contiguous or tensor.nbytes < 4 * storage.source.gap:
        return None
    middle = storage.start + layout.offset + tensor.nbytes // 2
    return zlib.crc32(storage.source.read(middle, min(tensor.nbytes // 2, 4096)))


def identical(a: Tensor, b: Tensor) -> bool:
    """The same dtype (byte order aside), shape and bits."""
    if a.dtype.little() != b.dtype.little() or a.shape != b.shape:
        return False
    if not a.nbytes or (a.storage is b.storage and a.layout == b.layout):
        return True
    if (same := unbroken_and_equal(a, b)) is not None:
        return same
    from tensorcli.engine.difference import compare

    return not compare(a, b).differing


def unbroken_and_equal(a: Tensor, b: Tensor) -> bool | None:
    """A quick answer for two runs of bytes that are laid out alike, and None for anything else."""
    left, right = crc_checked(a).storage, crc_checked(b).storage
    if not (isinstance(left, Extent) and isinstance(right, Extent)) or a.dtype != b.dtype:
        return None
    both_c = a.layout.contiguous and b.layout.contiguous
    both_fortran = a.layout.alike(b.layout) and not a.dtype.packed and a.permute().layout.contiguous
    if not (both_c or both_fortran):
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
