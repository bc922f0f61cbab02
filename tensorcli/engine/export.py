"""Hand a tensor to numpy, or through DLPack to torch or Paddle, over the file's own pages."""

import ctypes
from functools import lru_cache
from typing import Any

import numpy as np

from tensorcli.engine import arrays, convert
from tensorcli.engine.inputs import reading
from tensorcli.engine.packing import unpacked
from tensorcli.engine.staging import spill, spilled, staged
from tensorcli.errors import about
from tensorcli.kernel.dtypes import NUMPY_CODES
from tensorcli.storage.maps import private_map
from tensorcli.storage.ranges import Extent, Member
from tensorcli.storage.sources import LocalSource
from tensorcli.tensor import Tensor, bytes_of

_WORTH_A_MAP = 32 << 10  # bytes. Fewer are read: that is faster, and a process may hold only 65,530 maps.
# DLPack's type codes for the dtypes that numpy cannot export itself.
_DLPACK_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e4m3fnuz": 11, "float8_e5m2": 12}
_DLPACK_CODES |= {"float8_e5m2fnuz": 13, "float8_e8m0fnu": 14}
# Where the type code is in each kind of capsule: 20 bytes into a DLTensor.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 32 + 20}


def to_numpy(tensor: Tensor) -> convert.Array:
    if tensor.dtype.big_endian and tensor.dtype.name == "bfloat16":  # ml_dtypes has no byte order
        tensor = tensor.cast(tensor.dtype.little())
    array = _mapped(tensor).view(convert.numpy_dtype(tensor.dtype))
    array.flags.writeable = False
    return array


def to_dlpack(tensor: Tensor, options: dict[str, Any]) -> object:
    tensor = tensor.cast(tensor.dtype.little())
    if min(tensor.layout.strides, default=0) < 0:  # torch aborts the process on a negative stride
        tensor = tensor.contiguous()
    name, bits = tensor.dtype.name, _mapped(tensor)
    if not bits.flags.aligned:  # compiled kernels take alignment for granted
        bits = bits.copy()
    if name in NUMPY_CODES:
        return bits.view(convert.numpy_dtype(tensor.dtype)).__dlpack__(**options)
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


def _mapped(tensor: Tensor) -> convert.Array:
    """The map is private, so a library that writes to it anyway changes its own pages and never the file."""
    with reading([tensor]) as checks:
        for check in checks:
            check()
        if not tensor.nbytes:
            return np.empty(tensor.shape, convert.bits_of(-(-tensor.dtype.bits // 8)))
        if isinstance(tensor.storage, Member) and not tensor.whole:
            tensor = Tensor(_inflated(tensor.storage), tensor.layout)
        tensor = unpacked(*staged([tensor]))
        if not isinstance(tensor.storage, Extent) or not isinstance(tensor.storage.source, LocalSource):
            tensor = spilled(tensor)
        return _over_pages(tensor)


@lru_cache(maxsize=2)  # or a loop over a compressed member's rows would inflate all of it for each
def _inflated(member: Member) -> Extent:
    return spill([bytes_of(member)])[0]


def _over_pages(tensor: Tensor) -> convert.Array:
    storage, (low, high) = tensor.storage, tensor.layout.span()
    assert isinstance(storage, Extent) and isinstance(storage.source, LocalSource)
    source = storage.source
    if high - low <= _WORTH_A_MAP:
        source.read_runs((storage.start + low,), high - low, pages := np.empty(high - low, np.uint8).data)
    else:
        held = source.descriptor()
        with about(source.name):
            pages = private_map(held.fd, storage.start + low, high - low)
    return arrays.over(pages, tensor.layout._replace(offset=tensor.layout.offset - low))
