"""Statistics in one pass. Each block is centred on its own mean, in float64, so large means cost nothing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.engine import workers
from tensorcli.engine.arrays import read_in_c_order
from tensorcli.engine.blocks import crop, in_jobs, ordered_extents, source_orders
from tensorcli.engine.boxes import Box, cut, whole_box
from tensorcli.engine.convert import Array
from tensorcli.engine.values import numbers_of, readable
from tensorcli.errors import TensorError
from tensorcli.tensor import Computed, Tensor

BINS = 10
SAMPLE = 1 << 16  # the histogram's range is not known until the end, so it is drawn from this many values
_STEP = 1 << 18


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


def summarize(tensor: Tensor) -> Stats:
    if tensor.dtype.kind == "opaque" or not tensor.nbytes:
        return Stats()
    if not isinstance(tensor.storage, Computed) and not tensor.dtype.packed:
        tensor = tensor.permute(source_orders(tensor)[0])  # order does not matter here, so take the disk's
    nbytes, tensor = tensor.nbytes, readable(tensor)
    numel = tensor.layout.numel
    boxes = list(cut(whole_box(tensor.shape), ordered_extents(tensor)))

    def job(some: Sequence[Box]) -> tuple[Stats, Array]:
        parts, samples = [], []
        for box in some:
            numbers = numbers_of(read_in_c_order(crop(tensor, box)), tensor.dtype)
            with np.errstate(all="ignore"):
                if numbers.dtype.kind == "c":
                    numbers = _magnitudes(numbers)
                parts += [_of_block(numbers[at : at + _STEP]) for at in range(0, len(numbers), _STEP)]
            samples.append(_sample(numbers, numel, box))
            workers.advance(len(numbers) * nbytes // numel)
        return _merged(parts), np.concatenate(samples)

    done = workers.spread(job, in_jobs(boxes, nbytes), nbytes)
    stats = _merged([stats for stats, _ in done])
    return stats._replace(histogram=_histogram(np.concatenate([sample for _, sample in done]), stats))


def _magnitudes(numbers: Array) -> Array:
    sizes = np.minimum(np.abs(numbers.astype(np.complex128)), np.finfo(np.float64).max)
    return np.where(np.isnan(numbers), np.nan, np.where(np.isinf(numbers), np.inf, sizes))


def _sample(numbers: Array, numel: int, box: Box) -> Array:
    """At steps of the golden ratio, which fall in with no row length."""
    if numel <= SAMPLE:
        return numbers
    start = sum(side.start for side in box)
    turns = (start + np.arange(-(-len(numbers) * SAMPLE // numel))) * 0.6180339887498949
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
    wide, size = numbers.astype(np.float64), max(abs(float(low)), abs(float(high)))
    if math.isinf(size):
        raise TensorError(
            "it holds a long double beyond the range of float64, in which stats are worked out",
            "cast --dtype float64 --lossy clamps such values",
        )
    scale = 1.0 if 1e-100 < size < 1e100 or not size else size  # or the squares would leave float64's range
    if scale != 1:
        wide /= scale
    mean = float(np.einsum("i->", wide)) / len(wide)
    wide -= mean
    squares = np.einsum("i,i", wide, wide)  # not np.dot, whose own threads would fight with ours
    std = math.sqrt(squares / len(wide)) if low < high else 0.0
    exact = int if numbers.dtype.kind in "iu" else float
    return Stats(len(wide), exact(low), exact(high), mean * scale, std * scale, zeros, nan, inf)


def _merged(parts: Sequence[Stats]) -> Stats:
    zeros, nan, inf = (sum(getattr(part, field) for part in parts) for field in ("zeros", "nan", "inf"))
    finite = sum(part.finite for part in parts)
    if not finite:
        return Stats(nan=nan, inf=inf)
    counts, lows, highs, means, stds = zip(
        *((p.finite, p.min, p.max, p.mean, p.std) for p in parts if p.finite)
    )
    low, high = min(lows), max(highs)
    mean = min(max(math.fsum(count / finite * each for count, each in zip(counts, means)), low), high)
    spreads = [
        math.sqrt(n / finite) * math.hypot(std, each - mean) for n, each, std in zip(counts, means, stds)
    ]
    return Stats(finite, low, high, float(mean), math.hypot(*spreads) if low < high else 0.0, zeros, nan, inf)


def _histogram(sample: Array, stats: Stats) -> tuple[int, ...]:
    if stats.min is None or stats.max is None:
        return ()
    with np.errstate(all="ignore"):
        halves = sample[np.isfinite(sample)].astype(np.float64) / 2  # so that max - min cannot overflow
        places = (halves - stats.min / 2) / (stats.max / 2 - stats.min / 2 or 1) * BINS
        counts = np.bincount(places.astype(np.intp).clip(0, BINS - 1), minlength=BINS)
    scaled = [round(count * stats.finite / max(len(halves), 1)) for count in counts.tolist()]
    if stats.min < stats.max:  # a sample can miss the extremes, but they are known to be there
        scaled[0], scaled[-1] = max(scaled[0], 1), max(scaled[-1], 1)
    return tuple(scaled)
