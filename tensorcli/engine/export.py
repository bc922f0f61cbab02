"""Hand a tensor to numpy, or through DLPack to torch or Paddle, over the file's own pages."""

import ctypes
from functools import lru_cache
from typing import Any

import numpy as np

from tensorcli.engine import tuning
from tensorcli.engine.copy import staged
from tensorcli.engine.loops.assign import over
from tensorcli.engine.loops.casting import Array, bits_of, numpy_dtype
from tensorcli.engine.loops.evaluate import read_in_c_order
from tensorcli.engine.planner.spilling import spilled
from tensorcli.engine.reading import reading
from tensorcli.engine.values import readable
from tensorcli.errors import about
from tensorcli.graph.elementwise import cast
from tensorcli.graph.node import View, bytes_of, with_leaves
from tensorcli.graph.packing import unpacked
from tensorcli.graph.pushdown import pushed
from tensorcli.kernel.dtypes import NUMPY_CODES
from tensorcli.storage.extents import Extent, Storage
from tensorcli.storage.maps import private_map
from tensorcli.storage.members import Member
from tensorcli.storage.sources import LocalSource

_WORTH_A_MAP = 32 << 10  # bytes. Fewer are read: that is faster, and a process may hold only 65,530 maps.
# DLPack's type codes for the dtypes that numpy cannot export itself.
_DLPACK_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e4m3fnuz": 11, "float8_e5m2": 12}
_DLPACK_CODES |= {"float8_e5m2fnuz": 13, "float8_e8m0fnu": 14}
# Where the type code is in each kind of capsule: 20 bytes into a DLTensor.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 32 + 20}


def to_numpy(view: View) -> Array:
    if view.dtype.big_endian and view.dtype.name == "bfloat16":  # ml_dtypes has no byte order
        view = cast(view, view.dtype.little())
    array = _mapped(view).view(numpy_dtype(view.dtype))
    array.flags.writeable = False
    return array


def to_dlpack(view: View, options: dict[str, Any]) -> object:
    view = cast(view, view.dtype.little())
    name, bits = view.dtype.name, _mapped(view, may_run_backwards=False)  # torch aborts on a negative stride
    if not bits.flags.aligned:  # compiled kernels take alignment for granted
        bits = bits.copy()
    if name in NUMPY_CODES:
        return bits.view(numpy_dtype(view.dtype)).__dlpack__(**options)
    if name not in _DLPACK_CODES:
        raise BufferError(f"{name} cannot go through DLPack; view it as uint8 first")
    capsule = bits.__dlpack__(**options)
    kind = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(
        capsule
    )
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, kind)
    ctypes.c_uint8.from_address(address + _CODE_OFFSETS[kind]).value = _DLPACK_CODES[name]
    return capsule


def _mapped(view: View, may_run_backwards: bool = True) -> Array:
    """The map is private, so a library that writes to it anyway changes its own pages and never the file."""
    with reading([view]) as checks:
        for check in checks:
            check()
        if not view.nbytes:
            return np.empty(view.shape, bits_of(-(-view.dtype.bits // 8)))
        asked, view = view, pushed(unpacked(view))
        # What was asked for in C order is given so, though the same values may lie in a file in another.
        keeps_its_order = view.layout.contiguous or view.storage is asked.storage
        (view,) = with_leaves([view], _over_inflated)
        in_a_file = isinstance(view.storage, Extent) and isinstance(view.storage.source, LocalSource)
        if in_a_file and keeps_its_order and (may_run_backwards or min(view.layout.strides, default=0) >= 0):
            return _over_pages(view)
        if view.nbytes <= tuning.ARRAY and not isinstance(view.storage, Member):
            return read_in_c_order(readable(view), np.empty(view.shape, bits_of(view.dtype.bits // 8)))
        return _over_pages(*staged(spilled([view])))


def _over_inflated(leaf: View) -> View:
    is_a_part = isinstance(leaf.storage, Member) and not leaf.whole
    return View(_inflated(leaf.storage), leaf.layout) if is_a_part else leaf


@lru_cache(maxsize=2)  # or a loop over a compressed member's rows would inflate all of it for each
def _inflated(member: Member) -> Storage:
    return staged(spilled([bytes_of(member)]))[0].storage


def _over_pages(view: View) -> Array:
    storage, (low, high) = view.storage, view.layout.span()
    assert isinstance(storage, Extent) and isinstance(storage.source, LocalSource)
    source = storage.source
    if high - low <= _WORTH_A_MAP:
        source.read_runs((storage.start + low,), high - low, pages := np.empty(high - low, np.uint8).data)
    else:
        held = source.descriptor()
        with about(source.name):
            pages = private_map(held.fd, storage.start + low, high - low)
    return over(pages, view.layout._replace(offset=view.layout.offset - low))
