"""Maps of files, made through libc.

Python's mmap keeps a descriptor open for each map, so a model's tensors would run a process out of them.
"""

import ctypes
import mmap
import os
import sys
import weakref

from tensorcli.storage.system import libc

# Without it, Linux refuses a private map that is larger than memory, in case all of it is written to.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_FAILED = ctypes.c_void_p(-1).value
_map = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64, use_errno=True
)(("mmap", libc()))
_unmap = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)(("munmap", libc()))


def private_map(fd: int, offset: int, length: int) -> memoryview:
    """Those bytes of the file. A write changes only this map, which lasts as long as any view of it."""
    lead = offset % mmap.ALLOCATIONGRANULARITY
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _NO_RESERVE
    address = _map(None, lead + length, access, flags, fd, offset - lead)
    if address == _FAILED:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    pages = (ctypes.c_char * length).from_address(address + lead)
    weakref.finalize(
        pages, _unmap, address, lead + length
    ).atexit = False  # an array may still be in use then
    return memoryview(pages).cast("B")
