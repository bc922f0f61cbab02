"""What an operation gives: a bundle, and which of its tensors the operation was about.

Those marks are the operation's own. Whatever is made of the outcome is a plain bundle again, which has the
outcome in its history.
"""

from collections.abc import Collection, Mapping
from typing import Any

from tensorcli.frozen import set_field
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.tensor import Tensor


class Outcome(Bundle):
    __slots__ = ("picked", "shown")
    shown: Collection[str]  # the names to report on
    # What the user picked, which includes any that the operation then left as they were. An output with room
    # for fewer tensors may take just these. None if the user did not pick.
    picked: Collection[str] | None

    def __init__(self, bundle: Bundle, shown: Collection[str], picked: Collection[str] | None) -> None:
        super().__init__(bundle.tensors, bundle.metadata, bundle.aliases, bundle.origin, bundle.notes)
        set_field(self, "shown", shown)
        set_field(self, "picked", picked)

    def with_tensors(self, tensors: Mapping[str, Tensor], aliases: Mapping[str, str]) -> Bundle:
        return self.handed_on().with_tensors(tensors, aliases)

    def amended(self, **changes: Any) -> "Outcome":
        return Outcome(super().amended(**changes), self.shown, self.picked)


def marked(bundle: Bundle, names: Collection[str]) -> Outcome:
    """Those names were picked, and are the ones to report on."""
    return Outcome(bundle, names, names)


def was_picked_from(bundle: Bundle) -> bool:
    return isinstance(bundle, Outcome) and bundle.picked is not None


def shown_in(bundle: Bundle) -> Mapping[str, Tensor]:
    return {name: bundle[name] for name in bundle.shown} if isinstance(bundle, Outcome) else bundle.tensors


def picked_in(bundle: Bundle) -> Mapping[str, Tensor]:
    if isinstance(bundle, Outcome) and bundle.picked is not None:
        return {name: bundle[name] for name in bundle.picked}
    return bundle.tensors
