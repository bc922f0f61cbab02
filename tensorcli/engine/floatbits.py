"""Work on the bits of floats, for the common casts that numpy and ml_dtypes do one value at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_EXPONENT, _MAGNITUDE = 0x7F80_0000, 0x7FFF_FFFF  # of a float32
_HALF_OVERFLOW, _HALF_SMALLEST_NORMAL = 0x477F_F000, 0x3880_0000  # 65520 and 2**-14, as float32
_INFINITY = {"float16": 0x7C00, "bfloat16": 0x7F80}


def all_finite(floats: NDArray[Any]) -> bool:
    """For 16-bit floats. As integers, positive values are the largest signed, and negative ones unsigned."""
    infinity = _INFINITY[floats.dtype.name]
    return bool(floats.view(np.int16).max() < infinity and floats.view(np.uint16).max() < 0x8000 | infinity)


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


def to_float16(floats: NDArray[np.float32], out: NDArray[np.float16]) -> bool:
    """False, and nothing is stored, if one is NaN or too large. numpy is 40 times slower on tiny values.

    Adding 2**13 times a value's power of two makes the CPU round it to 11 bits, to nearest even, and leaves
    those bits at the bottom of the sum. Below float16's smallest normal, that normal's power serves.
    """
    bits = floats.view(np.uint32)
    sums = bits & _MAGNITUDE
    if sums.max() >= _HALF_OVERFLOW:
        return False
    addends = bits & _EXPONENT
    addends.clip(np.uint32(_HALF_SMALLEST_NORMAL), np.uint32(_EXPONENT), out=addends)
    addends += (13 << 23) + 2048  # modulo 2**16, the 2048 turns one exponent bias into the other
    np.add(sums.view(np.float32), addends.view(np.float32), out=sums.view(np.float32))
    addends >>= 13
    sums += addends
    signs = np.right_shift(bits, 16, out=addends).astype(np.uint16)
    signs &= 0x8000
    np.bitwise_or(sums.astype(np.uint16), signs, out=out.view(np.uint16))
    return True
