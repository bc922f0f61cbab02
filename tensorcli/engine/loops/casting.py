"""Values from one dtype to another. A float may round; any other change of value needs `lossy`."""

import ast
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorcli.engine.loops import floatbits
from tensorcli.engine.pages import unfilled
from tensorcli.errors import Refusal, TensorError
from tensorcli.kernel.dtypes import DTYPES, NUMPY_CODES, DType

Array = NDArray[Any]
_STEP = 1 << 19  # values at a time: it bounds the temporaries, and threads seldom wait for the GIL


@cache
def bits_of(nbytes: int) -> np.dtype[Any]:
    return np.dtype(f"u{nbytes}" if nbytes in (1, 2, 4, 8) else f"V{nbytes}")


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype.descr:
        return np.lib.format.descr_to_dtype(ast.literal_eval(dtype.descr))
    if dtype.name not in NUMPY_CODES:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, dtype.name))
    try:
        return np.dtype((">" if dtype.big_endian else "<") + NUMPY_CODES[dtype.name])
    except TypeError:
        raise TensorError(
            f"numpy has no {dtype.name} on this machine, so its values cannot be read"
        ) from None


def convert(bits: Array, source: DType, target: DType, lossy: bool = False) -> Array:
    """From a C-order array of one dtype's bits to one of another's."""
    flat = bits.reshape(-1)
    if source.big_endian:
        flat = _swapped(flat, source)
    if target.little() != source.little():
        values = flat.view(numpy_dtype(source.little()))
        out = unfilled(flat.shape, numpy_dtype(target.little()))
        store = _look_up if _suits_a_table(source, target) else _store
        with np.errstate(all="ignore"):
            for at in range(0, len(flat), _STEP):
                some, place = values[at : at + _STEP], out[at : at + _STEP]
                if not floatbits.cast_if_finite(some, source.name, place, target.name):
                    store(some, place, lossy)
        flat = out.view(bits_of(out.itemsize))
    return (_swapped(flat, target) if target.big_endian else flat).reshape(bits.shape)


def ruined_by(bits: Array, source: DType, target: DType) -> Array:
    """Which of a row of values a cast would refuse."""
    values = convert(bits, source, source.little()).view(numpy_dtype(source.little()))
    with np.errstate(all="ignore"):
        ruined = _store_and_mend(values, np.empty(len(values), numpy_dtype(target.little())))
    return np.zeros(len(values), bool) if ruined is None else ruined


def numbers_of(bits: Array, dtype: DType) -> Array:
    """A C-order block, flat, and in a type that numpy computes on quickly. No value changes."""
    bits = bits.reshape(-1)
    if dtype.kind == "bool":
        return (bits != 0).view(np.uint8)
    if dtype.kind == "float" and dtype.bits < 32:
        return convert(bits, dtype, DTYPES["float32"]).view(np.float32)
    return bits.view(numpy_dtype(dtype))


def _swapped(flat: Array, dtype: DType) -> Array:
    out = unfilled(flat.shape, flat.dtype)
    if dtype.kind == "opaque" or dtype.word_bits > 64:
        out[...] = flat  # the next assignment goes field by field, and would not carry a record's padding
        out.view(numpy_dtype(dtype.little()))[...] = flat.view(numpy_dtype(dtype))
    else:
        word = dtype.word_bits // 8
        out.view(f"<u{word}")[...] = flat.view(f">u{word}")
    return out


def _suits_a_table(source: DType, target: DType) -> bool:
    """A small float has so few values that a table of them all beats converting in software."""
    if source.name == "float32":
        return target.kind == "float" and target.bits <= 8
    return source.kind == "float" and source.bits <= 16 and (source.name, target.bits) != ("bfloat16", 32)


def _look_up(values: Array, out: Array, lossy: bool) -> None:
    table, marker = _table(values.dtype, out.dtype, lossy)
    out_bits = out.view(table.dtype)
    keys = floatbits.rounded_to_odd(values) if values.itemsize == 4 else values.view(bits_of(values.itemsize))
    table.take(keys, out=out_bits, mode="wrap")
    if marker is not None and (out_bits == marker).any():
        _store(values, out, lossy)


@cache
def _table(source: np.dtype[Any], target: np.dtype[Any], lossy: bool) -> tuple[Array, Any]:
    """Every key converted. Those that would be ruined are given a marker instead: all bits set."""
    keys = np.arange(256 ** min(source.itemsize, 2), dtype=bits_of(source.itemsize))
    values = (keys << 16 if source.itemsize == 4 else keys).view(source)
    table = np.empty(values.shape, target)
    ruined = _store_and_mend(values, table)
    bits = table.view(bits_of(target.itemsize))
    if lossy or ruined is None or not ruined.any():
        return bits, None
    bits[ruined] = marker = np.frombuffer(b"\xff" * target.itemsize, bits.dtype)[0]
    return bits, marker


def _store(values: Array, out: Array, lossy: bool) -> None:
    ruined = _store_and_mend(values, out)
    if not lossy and ruined is not None and ruined.any():
        at = int(ruined.argmax())
        value, nearest = values[at].item(), out[at].item()
        cause = f"it holds the value {value}, which {out.dtype.name} cannot hold"
        raise Refusal("exact-cast", cause, value=value, nearest=nearest)


def _store_and_mend(values: Array, out: Array) -> Array | None:
    """Fill `out` as a lossy cast would. Returns which values changed by more than a float's rounding."""
    if values.dtype.kind == "c" or out.dtype.kind == "c":
        real = _store_and_mend(values.real if values.dtype.kind == "c" else values, _real_part(out))
        if values.dtype.kind != "c":
            out.imag = 0
            return real
        imaginary = _store_and_mend(values.imag, out.imag) if out.dtype.kind == "c" else values.imag != 0
        return imaginary if real is None else real if imaginary is None else real | imaginary
    if values.dtype.kind == "b":
        values = (values.view(np.uint8) != 0).view(np.uint8)
    if out.dtype.kind in "biu":
        return _to_integers(values, out)
    return _integers_to_floats(values, out) if values.dtype.kind in "iu" else _floats_to_floats(values, out)


def _real_part(array: Array) -> Array:
    return array.real if array.dtype.kind == "c" else array


def _widened(floats: Array) -> Array:
    """The same values in a type that numpy computes on quickly."""
    return floats if floats.itemsize >= 4 else floats.astype(np.float32)


def _to_integers(values: Array, out: Array) -> Array | None:
    low, high = (0, 1) if out.dtype.kind == "b" else (np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
    if values.dtype.kind in "iu":
        whole, ruined = values, None
    else:
        values = _widened(values)
        whole = np.rint(values)
        ruined = whole != values  # a fraction, or NaN
    np.copyto(out, whole, casting="unsafe")
    if low <= whole.min().item() and whole.max().item() < high + 1:
        return ruined
    # high + 1 is a power of two, which a float holds exactly; high itself may round up.
    below, above = whole < low, whole >= high + 1
    out[below], out[above], out[whole != whole] = low, high, 0
    return below | above if ruined is None else below | above | ruined


def float_info(dtype: np.dtype[Any]) -> Any:
    if dtype.type.__module__ == "numpy":
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]


@cache
def _float_range(dtype: np.dtype[Any]) -> tuple[Any, Any, Any, int]:
    """Its lowest and highest values, the size from which a value rounds past them, and its precision."""
    info = float_info(dtype)
    low, high = (info.min, info.max) if dtype.itemsize > 8 else (float(info.min), float(info.max))
    return low, high, high + 2.0 ** (min(info.maxexp, 1024) - info.nmant - 2), info.nmant + 1


def _floats_to_floats(values: Array, out: Array) -> Array | None:
    castable = np.can_cast(values.dtype, out.dtype, "unsafe")
    np.copyto(out, values if castable else _widened(values), casting="unsafe")
    if out.itemsize > max(values.itemsize, 2) or (
        out.itemsize == 2 and floatbits.all_finite(out, out.dtype.name)
    ):
        return None
    values = _widened(values)
    low, high, too_large, _ = _float_range(out.dtype)
    if low <= values.min().item() and values.max().item() <= high:
        return None
    stored = _widened(out)
    overflowed = np.where(np.isinf(values), stored != values, ~np.isfinite(stored) & ~np.isnan(values))
    if out.dtype.name.startswith(("float4_", "float6_")):  # these have no inf or NaN, and saturate
        overflowed |= np.abs(values) >= too_large
    lost_nan = np.isnan(values) & ~np.isnan(stored)
    out[overflowed], out[lost_nan] = np.where(values[overflowed] > 0, high, low), 0
    return overflowed | lost_nan


def _integers_to_floats(values: Array, out: Array) -> Array | None:
    np.copyto(out, values, casting="unsafe")
    low, high, _, digits = _float_range(out.dtype)
    if max(low, -(2**digits)) <= values.min().item() and values.max().item() <= min(high, 2**digits):
        return None
    stored = out.astype(np.float64)
    overflowed = ~np.isfinite(stored)
    out[overflowed] = np.where(values[overflowed] > 0, high, low)
    past_the_integers = stored >= np.iinfo(values.dtype).max + 1
    return overflowed | past_the_integers | (stored.astype(values.dtype) != values)
