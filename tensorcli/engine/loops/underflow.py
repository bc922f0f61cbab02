"""Refuse a cast that wipes out a tensor, because its values are too small for the new dtype.

Near zero, a float's values are whole multiples of its smallest one, the step. What underflow loses is the
error of rounding to those multiples, and it is judged against the norm: a trained weight may lose half of its
values to zero and come to no harm.

Values are watched as they are cast. None loses more than half a step, so once enough of the norm has been
seen, the rest cannot change the verdict and is not looked at. For most tensors, the first few are enough.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any

import numpy as np

from tensorcli.engine.loops.casting import Array, float_info, numbers_of, numpy_dtype
from tensorcli.errors import Refusal, about
from tensorcli.graph.elementwise import Cast
from tensorcli.graph.node import View
from tensorcli.kernel.dtypes import DType

MOST_LOST = 0.25  # of the norm. Trained weights lose a few hundredths at most in float16.
_FIRST = 256  # values: the first look at a block
_RUN = 1 << 15  # values at a time after that; they stay in the CPU's cache
_GLANCE = 8  # values of each of many small tensors
ReadAgain = Callable[[View], Iterable[Array] | None]  # its blocks; None if they came through a pipe


@cache
def _step(dtype: DType) -> Any:
    return np.longdouble(float_info(numpy_dtype(dtype.little())).smallest_subnormal)


@cache
def _narrows(source: DType, target: DType) -> bool:
    return bool(_step(source) < _step(target))


class Ledger:
    """For each cast that is still in doubt: how many values are to come, and the sums of those that came."""

    def __init__(self, counts: Mapping[Cast, int], read_again: ReadAgain) -> None:
        """The casts are from one kind of float to another."""
        self.to_come = {cast: count for cast, count in counts.items() if _narrows(cast.source, cast.target)}
        self._cut = {cast for cast, count in self.to_come.items() if count < cast.whole.layout.numel}
        self._sums: dict[Cast, tuple[float, float]] = {}
        self._read_again, self._lock = read_again, Lock()

    def watch(self, cast: Cast, bits: Array) -> None:
        at, count, bits = 0, _FIRST, bits.reshape(-1)
        while at < len(bits) and cast in self.to_come:
            values = numbers_of(bits[at : at + count], cast.source)
            self._add(cast, len(values), *(_squares(values, cast.target) if values.any() else (0.0, 0.0)))
            at, count = at + count, _RUN

    def watch_many(self, casts: Sequence[Cast], bits: Array, counts: Sequence[int]) -> None:
        """Small tensors, end to end. For most, one value is more than all the rest could lose."""
        ends = np.cumsum(counts)
        firsts = np.minimum((ends - counts)[:, None] + np.arange(_GLANCE), ends[:, None] - 1)
        sizes = np.abs(numbers_of(bits[firsts], casts[0].source)).reshape(firsts.shape)
        with np.errstate(all="ignore"):
            steps = np.where(np.isfinite(sizes), sizes, 0).max(1) / np.float64(_step(casts[0].target))
            covered = (2 * MOST_LOST**2 * steps * steps).tolist()
        for cast, count, end, enough_for in zip(casts, counts, ends.tolist(), covered):
            if cast not in self._sums and self.to_come.get(cast, 0) <= enough_for:
                self.to_come.pop(cast, None)
            else:
                self.watch(cast, bits[end - count : end])

    def _add(self, cast: Cast, count: int, norm: float, lost: float) -> None:
        with self._lock:
            if (to_come := self.to_come.get(cast)) is None:
                return
            before = self._sums.pop(cast, (0.0, 0.0))
            norm, lost, to_come = norm + before[0], lost + before[1], max(to_come - count, 0)
            if to_come and not _is_safe(norm, lost, to_come):
                self.to_come[cast], self._sums[cast] = to_come, (norm, lost)
                return
            self.to_come.pop(cast, None)
        self._judge(cast, norm, lost, seen_all=True)

    def close(self) -> None:
        """Some values never came, as when a tensor is shown abbreviated."""
        for cast, (norm, lost) in list(self._sums.items()):
            self._judge(cast, norm, lost, seen_all=False)

    def _judge(self, cast: Cast, norm: float, lost: float, seen_all: bool) -> None:
        """A faint part of a sound tensor passes, as it would have if the cast had been written first."""
        if _is_safe(norm, lost, 0):
            return
        if (blocks := self._read_again(cast.whole)) is not None:
            whole = Ledger({cast: cast.whole.layout.numel}, lambda _: None)
            for block in blocks:
                whole.watch(cast, block)  # it refuses, if the whole is ruined too
                if not whole.to_come:
                    break
            return
        target, share = cast.target, float(np.sqrt(lost / norm))
        partly = cast in self._cut or not seen_all
        values, whose = ("the values read of it", "their") if partly else ("its values", "its")
        with about(*cast.blame):
            raise Refusal(
                "underflow",
                f"{values} are too small for {target.name}, whose smallest is {float(_step(target)):.2g}: "
                f"rounding would lose {share:.0%} of {whose} norm",
                "bfloat16 has the range of float32" * (target.name == "float16"),
                lost=share,
                partly=partly,
            )


ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


def watch(cast: Cast, bits: Array) -> None:
    if (current := ledger.get()) and cast in current.to_come:
        current.watch(cast, bits)


def watch_many(casts: Sequence[Cast], bits: Array, counts: Sequence[int]) -> None:
    if (current := ledger.get()) and not current.to_come.keys().isdisjoint(casts):
        current.watch_many(casts, bits, counts)


def _is_safe(norm: float, lost: float, unseen: int) -> bool:
    """At worst, each unseen value loses half a step, in both parts if it is complex."""
    return lost + unseen / 2 <= MOST_LOST**2 * norm


def _squares(values: Array, target: DType) -> tuple[float, float]:
    """In steps, for the finite values: the squared norm, and the squared loss."""
    if values.dtype.kind == "c":
        real, imaginary = (_squares(part, target) for part in (values.real, values.imag))
        return real[0] + imaginary[0], real[1] + imaginary[1]
    wide = np.result_type(values.dtype.newbyteorder("="), np.float64)
    with np.errstate(all="ignore"):
        steps = np.divide(values, wide.type(_step(target)), dtype=wide)
        if not np.isfinite(steps.sum()):
            steps[~np.isfinite(steps)] = 0
        if values.itemsize > 4:  # or the square of a tiny one would be 0, and it would pass for a zero
            np.maximum(np.abs(steps, out=steps), 1e-100, out=steps, where=values != 0)
        errors = steps - np.rint(steps)
        return float(np.einsum("i,i", steps, steps)), float(np.einsum("i,i", errors, errors))
