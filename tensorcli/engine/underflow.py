"""Refuse a cast that wipes out a tensor, because its values are too small for the new dtype.

Near zero, a float's values are whole multiples of its smallest one, the step. What underflow loses is the
error of rounding to those multiples, and it is judged against the norm of the whole tensor: a trained weight
may lose half of its values to zero and come to no harm.

No value loses more than half a step. So once enough of the norm has been seen, the rest cannot change the
verdict and is not read. For most tensors, the first few values are enough.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from tensorcli.engine.blocks import as_it_lies
from tensorcli.engine.convert import Array, bits_of, float_info, numpy_dtype
from tensorcli.engine.streams import chunks
from tensorcli.engine.values import in_runs, numbers_of
from tensorcli.engine.workers import Job
from tensorcli.errors import Refusal, about
from tensorcli.kernel.dtypes import DType
from tensorcli.kernel.layout import dense
from tensorcli.storage.ranges import Extent
from tensorcli.tensor import Computed, Tensor

MOST_LOST = 0.25  # of the norm. Trained weights lose a few hundredths at most in float16.
_FIRST = 256  # values: the first look at a tensor
_TOGETHER = 256  # tensors that get their first look in one call
_RUN = 1 << 15  # values at a time after that; they stay in the CPU's cache


@cache
def _step(dtype: DType) -> Any:
    return np.longdouble(float_info(numpy_dtype(dtype.little())).smallest_subnormal)


def checks(casts: Iterable[Computed]) -> Iterator[Job]:
    """For casts from one kind of float to another."""
    alike: dict[tuple[DType, DType], list[Computed]] = defaultdict(list)
    for cast in casts:
        alike[cast.parts[0].dtype, cast.layout.dtype].append(cast)
    for (source, target), group in alike.items():
        if _step(source) < _step(target):
            yield from (partial(_check, group[at : at + _TOGETHER]) for at in range(0, len(group), _TOGETHER))


def _check(casts: Sequence[Computed]) -> None:
    doubtful, seen, firsts = [], [], []
    for cast in casts:
        part = cast.parts[0]
        layout = part.layout
        if not isinstance(part.storage, Extent) or not layout.contiguous or layout.dtype.packed:
            doubtful.append(cast)
            continue
        seen.append(cast)
        if layout.numel > _FIRST:
            part = Tensor(part.storage, dense(layout.dtype, (_FIRST,))._replace(offset=layout.offset))
        firsts.append(part)
    if seen:
        doubtful += [cast for cast, safe in zip(seen, _safe_at_first_look(seen, firsts)) if not safe]
    for cast in doubtful:
        with about(*cast.origin):
            _check_in_full(cast)


def _safe_at_first_look(casts: Sequence[Computed], firsts: Sequence[Tensor]) -> Any:
    dtype, counts = firsts[0].dtype, [first.layout.numel for first in firsts]
    values = numbers_of(np.frombuffer(b"".join(map(bytes, chunks(firsts))), bits_of(dtype.bits // 8)), dtype)
    norm, lost = _squares(values, [0, *accumulate(counts[:-1])], casts[0].layout.dtype)
    return _is_safe(norm, lost, np.array([cast.layout.numel for cast in casts], float) - counts)


def _check_in_full(cast: Computed) -> None:
    (tensor,), target = cast.parts, cast.layout.dtype
    left = count = tensor.layout.numel
    norm = lost = 0.0
    for values in in_runs(as_it_lies(tensor), (min(_RUN, count - at) for at in range(0, count, _RUN))):
        left -= len(values)
        if values.any():
            (more_norm,), (more_lost,) = _squares(values, [0], target)
            norm, lost = norm + more_norm, lost + more_lost
        if _is_safe(norm, lost, left):
            return
    share = float(np.sqrt(lost / norm))
    raise Refusal(
        "underflow",
        f"its values are too small for {target.name}, whose smallest is {float(_step(target)):.2g}: "
        f"rounding would lose {share:.0%} of its norm",
        "--lossy casts it all the same" + "; bfloat16 has the range of float32" * (target.name == "float16"),
        lost=share,
    )


def _is_safe(norm: Any, lost: Any, unseen: Any) -> Any:
    """At worst, each unseen value loses half a step, in both parts if it is complex."""
    return lost + unseen / 2 <= MOST_LOST**2 * norm


def _squares(values: Array, starts: Sequence[int], target: DType) -> tuple[Array, Array]:
    """In steps, for the finite values from each start to the next: the squared norm, and the squared loss."""
    if values.dtype.kind == "c":
        real, imaginary = (_squares(part, starts, target) for part in (values.real, values.imag))
        return real[0] + imaginary[0], real[1] + imaginary[1]
    wide = np.result_type(values.dtype.newbyteorder("="), np.float64)
    with np.errstate(all="ignore"):
        steps = np.divide(values, wide.type(_step(target)), dtype=wide)
        if not np.isfinite(steps.sum()):
            steps[~np.isfinite(steps)] = 0
        if values.itemsize > 4:  # or the square of a tiny one would be 0, and it would pass for a zero
            np.maximum(np.abs(steps, out=steps), 1e-100, out=steps, where=values != 0)
        errors = steps - np.rint(steps)
        return np.add.reduceat(steps * steps, starts), np.add.reduceat(errors * errors, starts)
