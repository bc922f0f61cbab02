"""view: steps, applied left to right."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorcli.errors import Refusal, TensorError, about
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.dtypes import parse_dtype
from tensorcli.models.quantised import Unit
from tensorcli.ops.selection import EVERYTHING, Pick, acting_on, picked, updated, with_units
from tensorcli.syntax.numbers import parse_index, parse_integers


class Step(NamedTuple):
    """As typed: Step("shape", "2,-1"), Step("slice", ":,::2"), Step("transpose")."""

    name: str
    argument: str | None = None

    @property
    def words(self) -> list[str]:
        flag = "-T" if self.name == "transpose" else f"--{self.name}"
        return [flag] if self.argument is None else [flag, self.argument]


_STEPS: dict[str, Callable[[Tensor, str], Tensor]] = {
    "shape": lambda tensor, text: tensor.view_shape(parse_integers(text)),
    "dtype": lambda tensor, text: tensor.view_dtype(parse_dtype(text)),
    "slice": lambda tensor, text: tensor[parse_index(text)],
    "permute": lambda tensor, text: tensor.permute(parse_integers(text)),
    "transpose": lambda tensor, _: tensor.permute(),
    "contiguous": lambda tensor, _: tensor.contiguous(),
    "reshape": lambda tensor, text: tensor.reshape(parse_integers(text)),
}


def trace(tensor: Tensor, steps: Sequence[Step]) -> list[Tensor]:
    """The tensor as it is, and after each step."""
    trail = [tensor]
    for step in steps:
        if step.name not in _STEPS:
            raise TensorError(f"'{step.name}' is not a step", f"the steps are {', '.join(_STEPS)}")
        trail.append(_STEPS[step.name](trail[-1], step.argument or ""))
    return trail


def rows_needed(steps: Sequence[Step]) -> int | None:
    """How many of a tensor's first rows are enough, if the steps start by leaving out the rest."""
    first, *_ = (*parse_index(steps[0].argument or ""), ...) if steps and steps[0].name == "slice" else [...]
    if isinstance(first, slice) and first.stop and min(first.start or 0, first.stop, first.step or 1) >= 0:
        return int(first.stop)
    return first + 1 if isinstance(first, int) and first >= 0 else None


def moves_items(steps: Sequence[Step]) -> bool:
    """Reading a quantised weight's bits as another dtype moves none of them away from its scales."""
    return any(step.name != "dtype" for step in steps)


def view(bundle: Bundle, steps: Sequence[Step], pick: Pick = EVERYTHING) -> Bundle:
    names, units = picked(bundle, pick), dict[str, Unit]()
    if moves_items(steps):
        bundle, names, units = with_units(bundle, names, pick)
    results = {}
    for name in names:
        with acting_on(bundle, name):
            results[name] = trace(bundle[name], steps)[-1]
    if units:
        from tensorcli.ops.units import Carrier

        carrier, typed = Carrier(bundle), [(step.name, step.argument or "") for step in steps]
        for weight, unit in units.items():
            with about(bundle.origin.path, weight):
                results |= carrier.viewed(unit, typed, trace(bundle[weight], steps))
    return updated(bundle, results, pick)


def repaired(tensor: Tensor, steps: Sequence[Step]) -> list[Step] | None:
    """Steps that do work, by copying where these are refused. None if copying would not help."""
    fixed: list[Step] = []
    for step in steps:
        copying = [step._replace(name="reshape")] if step.name == "shape" else [Step("contiguous"), step]
        for attempt in ([step], copying):
            try:
                tensor = trace(tensor, attempt)[-1]
            except Refusal:
                continue
            fixed += attempt
            break
        else:
            return None
    return fixed
