"""diff: names, dtypes, shapes and values, whatever the formats, layouts or shards."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from tensorcli.engine.reductions.equality import unbroken_and_equal
from tensorcli.engine.survey import survey
from tensorcli.errors import TensorError
from tensorcli.formats import SERIES
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.node import View
from tensorcli.graph.tensor import Tensor
from tensorcli.ops.selection import EVERYTHING, Pick, picked

if TYPE_CHECKING:
    from tensorcli.engine.reductions.difference import Difference


class Mismatch(NamedTuple):
    name: str
    what: Literal["only_in_a", "only_in_b", "shape", "dtype", "values"]
    a: Tensor | None
    b: Tensor | None
    values: "Difference | None" = None


class Comparison(NamedTuple):
    compared: int
    mismatches: list[Mismatch]
    metadata: dict[str, tuple[str | None, str | None]]  # listed, but no part of the verdict

    @property
    def equal(self) -> bool:
        return not self.mismatches


def diff(
    a: Bundle, b: Bundle, pick: Pick = EVERYTHING, rtol: float | None = None, atol: float | None = None
) -> Comparison:
    """Bit-exact, unless `rtol` or `atol` is given: then by value, across dtypes."""
    tolerance = None if rtol is None and atol is None else (rtol or 0.0, atol or 0.0)
    if tolerance and not (tolerance[0] >= 0 and tolerance[1] >= 0):
        raise TensorError("--rtol and --atol must be 0 or more")
    pairs = _paired(a, b, pick)
    found = [_other_form(*pair, by_value=bool(tolerance)) for pair in pairs]
    alike = [(at, name, x, y) for at, (name, x, y) in enumerate(pairs) if x and y and not found[at]]
    differences = survey(lambda _, pair: _difference(pair, tolerance), [pair[2:] for pair in alike])
    for (at, name, left, right), difference in zip(alike, differences):
        found[at] = Mismatch(name, "values", left, right, difference) if difference else None
    entries = {key: (a.metadata.get(key), b.metadata.get(key)) for key in {**a.metadata, **b.metadata}}
    metadata = {key: values for key, values in entries.items() if values[0] != values[1]}
    return Comparison(len(pairs), [mismatch for mismatch in found if mismatch], metadata)


def names_of_both(a: Bundle, b: Bundle) -> Bundle:
    """An alias counts as the tensor that it stands for, so a tied file equals its untied copy."""
    return Bundle({name: bundle[name] for bundle in (a, b) for name in bundle}, origin=a.origin)


def _paired(a: Bundle, b: Bundle, pick: Pick) -> Sequence[tuple[str, Tensor | None, Tensor | None]]:
    if a.origin.format == b.origin.format == SERIES:  # their arrays meet by number, whatever their stems
        b = b.with_tensors({a.origin.stem + name.removeprefix(b.origin.stem): b[name] for name in b}, {})
    names = picked(names_of_both(a, b), pick)
    left, right = ([name for name in names if name in bundle] for bundle in (a, b))
    if len(a) == 1 or len(b) == 1:  # a one-tensor source needs no name to be found by
        left, right = (
            list(bundle) if len(bundle) == 1 else found for bundle, found in ((a, left), (b, right))
        )
        if len(left) == len(right) == 1:
            return [(left[0], a[left[0]], b[right[0]])]
    return [(name, a.get(name), b.get(name)) for name in names]


def _other_form(name: str, a: Tensor | None, b: Tensor | None, by_value: bool) -> Mismatch | None:
    if a is None or b is None:
        return Mismatch(name, "only_in_b" if a is None else "only_in_a", a, b)
    if a.shape != b.shape:
        return Mismatch(name, "shape", a, b)
    if a.dtype.little() != b.dtype.little() and (not by_value or "opaque" in (a.dtype.kind, b.dtype.kind)):
        return Mismatch(name, "dtype", a, b)
    return None


def _difference(pair: Sequence[View], tolerance: tuple[float, float] | None) -> "Difference | None":
    a, b = pair
    if unbroken_and_equal(a, b):
        return None
    from tensorcli.engine.reductions.difference import Tolerance, compare

    difference = compare(a, b, Tolerance(*tolerance) if tolerance else None)
    return difference if difference.differing else None
