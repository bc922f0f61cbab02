"""Statistics in one pass. Each block is centred on its own mean, in float64, so large means cost nothing."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorcli.engine import workers
from tensorcli.engine.blocks import in_jobs, ordered_boxes
from tensorcli.engine.loops.casting import Array, bits_of, numbers_of, numpy_dtype
from tensorcli.engine.loops.evaluate import read_in_c_order
from tensorcli.engine.values import readable
from tensorcli.errors import Refusal
from tensorcli.graph.node import View, crop
from tensorcli.kernel.dtypes import BY_NUMPY_CODE, DType
from tensorcli.kernel.regions import Box

BINS = 10
SAMPLE = 1 << 16  # the histogram's range is not known until the end, so it is drawn from this many values
_STEP = 1 << 18
_NO_FIELDS: "Mapping[str, Stats]" = {}
_COUNTS = ("finite", "zeros", "nan", "inf", "unexamined")


class Stats(NamedTuple):
    """min, max, mean and std are of the finite values (of their magnitudes, if complex), or None."""

    finite: int = 0
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    zeros: int = 0
    nan: int = 0
    inf: int = 0
    histogram: tuple[int, ...] = ()  # equal bins from min to max
    fields: "Mapping[str, Stats]" = _NO_FIELDS  # of a record, whose own counts are the sums of theirs
    unexamined: int = 0  # items of raw bytes, which may be floats that have lost their dtype


Path = tuple[str, ...]  # to a record's field, through those that hold it


def summarize(view: View) -> Stats:
    """Of a view that is `as_numbers`."""
    if not view.nbytes:
        return Stats()
    fields = list(_fields(numpy_dtype(view.dtype))) if view.dtype.kind == "opaque" else [()]
    if not fields:
        return Stats()
    nbytes, view = view.nbytes, readable(view)
    numel = view.layout.numel
    boxes = list(ordered_boxes(view))

    def job(some: Sequence[Box]) -> list[tuple[Stats, Array]]:
        found: list[list[tuple[Stats, Array]]] = [[] for _ in fields]
        for box in some:
            bits = read_in_c_order(crop(view, box))
            for path, parts in zip(fields, found):
                values = _field(bits, view.dtype, path)
                parts.append(_of_values(values, values.size * numel // bits.size, box, len(fields)))
            workers.advance(bits.size * nbytes // numel)
        return list(map(_together, found))

    done = workers.spread(job, in_jobs(boxes, nbytes), nbytes)
    each = {path: _finished(*_together(parts)) for path, parts in zip(fields, zip(*done))}
    if () in each:
        return each[()]
    return _counted(each.values())._replace(fields={_label(path): stats for path, stats in each.items()})


def _label(path: Path) -> str:
    """A field named a.b is told from the field b of a."""
    return ".".join(repr(name) if "." in name or "'" in name else name for name in path)


def _fields(dtype: np.dtype[Any], path: Path = ()) -> Iterator[Path]:
    """All but text, which can be neither NaN nor infinite."""
    if dtype.subdtype:
        yield from _fields(dtype.base, path)
    elif dtype.names is not None:
        for name in dtype.names:
            yield from _fields(dtype[name], (*path, name))
    elif dtype.kind not in "SU":
        yield path


def _field(bits: Array, dtype: DType, path: Path) -> Array:
    """Flat, in a type that numpy computes on quickly if it holds numbers."""
    if dtype.kind != "opaque":
        return numbers_of(bits, dtype)
    values = bits.reshape(-1).view(numpy_dtype(dtype))
    for name in path:
        values = values[name].reshape(-1)
    if values.dtype.kind in "mMV":
        return values
    number = BY_NUMPY_CODE[values.dtype.str[1:]]
    return numbers_of(np.ascontiguousarray(values).view(bits_of(values.itemsize)), number)


def _of_values(values: Array, total: int, box: Box, fields: int) -> tuple[Stats, Array]:
    """Their stats, and their share of a sample of all `total`."""
    if values.dtype.kind == "V" or not len(values):
        return Stats(unexamined=len(values)), np.empty(0)
    if values.dtype.kind in "mM":  # a date's NaT is a NaN to numpy too
        return Stats(nan=int(np.count_nonzero(np.isnat(values)))), np.empty(0)
    with np.errstate(all="ignore"):
        numbers = _magnitudes(values) if values.dtype.kind == "c" else values
        parts = [_of_block(numbers[at : at + _STEP]) for at in range(0, len(numbers), _STEP)]
    if values.dtype.kind == "c":  # one part may be NaN and the other infinite
        parts.append(Stats(inf=int(np.count_nonzero(np.isinf(values) & np.isnan(values)))))
    return _merged(parts), _sample(numbers, total, box, min(SAMPLE, 16 * SAMPLE // fields))


def _together(parts: Sequence[tuple[Stats, Array]]) -> tuple[Stats, Array]:
    return _merged([stats for stats, _ in parts]), np.concatenate([sample for _, sample in parts])


def _finished(stats: Stats, sample: Array) -> Stats:
    mean = None if stats.mean is None else stats.mean + _origin(stats.min, stats.max)
    return stats._replace(mean=mean, histogram=_histogram(sample, stats))


def _origin(low: Any, high: Any) -> int:
    """What values are counted from until the end. float64 cannot tell large neighbouring integers apart."""
    return low if isinstance(low, int) and (low > 2**32 or high < -(2**32)) else 0


def _in_float64(numbers: Array, origin: int) -> Array:
    return (numbers - origin if origin else numbers).astype(np.float64)


def _magnitudes(numbers: Array) -> Array:
    sizes = np.minimum(np.abs(numbers.astype(np.complex128)), np.finfo(np.float64).max)
    return np.where(np.isnan(numbers), np.nan, np.where(np.isinf(numbers), np.inf, sizes))


def _sample(numbers: Array, numel: int, box: Box, most: int) -> Array:
    """At steps of the golden ratio, which fall in with no row length."""
    if numel <= most:
        return numbers
    start = sum(side.start for side in box)
    turns = (start + np.arange(-(-len(numbers) * most // numel))) * 0.6180339887498949
    return numbers[((turns - np.floor(turns)) * len(numbers)).astype(np.intp)]


def _of_block(numbers: Array) -> Stats:
    low, high, nan, inf = numbers.min(), numbers.max(), 0, 0
    if not (np.isfinite(low) and np.isfinite(high)):
        nan, total = int(np.count_nonzero(np.isnan(numbers))), len(numbers)
        numbers = numbers[np.isfinite(numbers)]
        inf = total - nan - len(numbers)
        if not len(numbers):
            return Stats(nan=nan, inf=inf)
        low, high = numbers.min(), numbers.max()
    zeros = int(np.count_nonzero(numbers == 0)) if low <= 0 <= high else 0
    exact = int if numbers.dtype.kind in "iu" else float
    wide, size = (
        _in_float64(numbers, _origin(exact(low), exact(high))),
        max(abs(float(low)), abs(float(high))),
    )
    if math.isinf(size):
        raise Refusal(
            "float64-range",
            "it holds a long double beyond the range of float64, in which stats are worked out",
        )
    scale = 1.0 if 1e-100 < size < 1e100 or not size else size  # or the squares would leave float64's range
    if scale != 1:
        wide /= scale
    mean = float(np.einsum("i->", wide)) / len(wide)
    wide -= mean
    squares = np.einsum("i,i", wide, wide)  # not np.dot, whose own threads would fight with ours
    std = math.sqrt(squares / len(wide)) if low < high else 0.0
    return Stats(len(wide), exact(low), exact(high), mean * scale, std * scale, zeros, nan, inf)


def _counted(parts: Collection[Stats]) -> Stats:
    sums: dict[str, Any] = {count: sum(getattr(part, count) for part in parts) for count in _COUNTS}
    return Stats(**sums)


def _merged(parts: Sequence[Stats]) -> Stats:
    counted = _counted(parts)
    if not (finite := counted.finite):
        return counted
    counts, lows, highs, means, stds = zip(
        *((p.finite, p.min, p.max, p.mean, p.std) for p in parts if p.finite)
    )
    low, high = min(lows), max(highs)
    origin = _origin(low, high)
    means = tuple(mean + (_origin(*ends) - origin) for mean, *ends in zip(means, lows, highs))
    mean = math.fsum(count / finite * each for count, each in zip(counts, means))
    mean = min(max(mean, low - origin), high - origin)
    spreads = [
        math.sqrt(n / finite) * math.hypot(std, each - mean) for n, each, std in zip(counts, means, stds)
    ]
    std = math.hypot(*spreads) if low < high else 0.0
    return counted._replace(min=low, max=high, mean=float(mean), std=std)


def _histogram(sample: Array, stats: Stats) -> tuple[int, ...]:
    if stats.min is None or stats.max is None:
        return ()
    origin = _origin(stats.min, stats.max)
    low, high = (
        (stats.min - origin) / 2,
        (stats.max - origin) / 2,
    )  # halved, so that high - low cannot overflow
    with np.errstate(all="ignore"):
        halves = _in_float64(sample[np.isfinite(sample)], origin) / 2
        places = (halves - low) / (high - low or 1) * BINS
        counts = np.bincount(places.astype(np.intp).clip(0, BINS - 1), minlength=BINS)
    scaled = [round(count * stats.finite / max(len(halves), 1)) for count in counts.tolist()]
    if stats.min < stats.max:  # a sample can miss the extremes, but they are known to be there
        scaled[0], scaled[-1] = max(scaled[0], 1), max(scaled[-1], 1)
    return tuple(scaled)
