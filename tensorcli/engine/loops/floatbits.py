"""Work on the bits of floats, for the common casts that numpy and ml_dtypes do one value at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_INFINITY = {"float16": 0x7C00, "bfloat16": 0x7F80}
_IN_HARDWARE = {"float32", *_INFINITY}


def all_finite(floats: NDArray[Any], name: str) -> bool:
    """For 16-bit floats. As integers, positive values are the largest signed, and negative ones unsigned."""
    infinity = _INFINITY[name]
    return bool(floats.view(np.int16).max() < infinity and floats.view(np.uint16).max() < 0x8000 | infinity)


def cast_if_finite(values: NDArray[Any], source: str, out: NDArray[Any], target: str) -> bool:
    """Between the three floats that CPUs convert themselves. After False, `out` is still to be filled.

    Infinities have to be judged. NaNs are kept from numkong, which rounds some of them to a bfloat16 zero.
    """
    if source not in _IN_HARDWARE or target not in _IN_HARDWARE:
        return False
    if np.isnan(values.max()) if source == "float32" else not all_finite(values, source):
        return False
    import numkong

    def typed(array: NDArray[Any], name: Any) -> Any:
        return numkong.from_pointer(array.ctypes.data, array.shape, name, owner=array)

    cast: Any = numkong.astype
    cast(typed(values, source), target, out=typed(out, target))
    return target == "float32" or all_finite(out, target)


def rounded_to_odd(floats: NDArray[np.float32]) -> NDArray[Any]:
    """The high 16 bits of each, the lowest of them set if any bit below is.

    That keeps all that decides how it rounds to a float of at most 8 bits.
    """
    bits = floats.view(np.uint32)
    high = bits & 0xFFFF
    high += 0xFFFF
    high |= bits
    high >>= 16
    return high
