"""Each step that changes a name says how it is undone, so that a run which fails has changed nothing."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from tensorcli.errors import LeftChanged, TensorError
from tensorcli.text import listed

Action = Callable[[], object]
# Each final path, and the temporary file that takes its name; None if it is removed. Those that a reader
# opens first come last.
Changes = dict[str, str | None]


class _Step(NamedTuple):
    undo: Action
    paths: Collection[str]
    state: str  # what those are, for as long as it is not undone
    changes: bool  # whether they then read any differently


class Transaction:
    def __init__(self, notes: list[str]) -> None:
        self._notes = notes
        self._steps: list[_Step] = []
        self._afterwards: list[tuple[Action, str]] = []

    def will_change(self, paths: Collection[str], state: str, undo: Action) -> None:
        """Said before the step, since a call may fail and yet have been carried out, as on NFS.

        So `undo` has to look at what did happen.
        """
        self._steps.append(_Step(undo, paths, state, changes=True))

    def keeps(self, paths: Collection[str], state: str, clear_up: Action) -> None:
        """What is kept to undo a change by. It is cleared up whichever way the run ends."""
        self._steps.append(_Step(clear_up, paths, state, changes=False))
        self._afterwards.append((clear_up, f"{state}: {listed(paths)}"))

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            for clear_up, left in self._afterwards:
                if why := _failure_of(clear_up):
                    self._notes.append(f"all is written, but clearing up failed ({why}); {left}")
            return
        # Undoing stops where it fails. The files are then as a kill could leave them, which is safe to read.
        while self._steps:
            if why := _failure_of(self._steps[-1].undo):
                raise self._half_undone(error, why) from error
            self._steps.pop()

    def _half_undone(self, error: BaseException, why: str) -> TensorError:
        by_state = defaultdict(list)
        for path, state in {path: step.state for step in self._steps for path in step.paths}.items():
            by_state[state].append(path)
        states = "; ".join(f"{state}: {', '.join(paths)}" for state, paths in by_state.items())
        cause = (
            f"{error}; and undoing that failed ({why}). Every file is as it was, except for these. {states}"
        )
        return (LeftChanged if any(step.changes for step in self._steps) else TensorError)(cause)


def _failure_of(action: Action) -> str:
    """It is tried twice, since a passing fault may be what stopped the run."""
    with suppress(OSError):
        action()
        return ""
    try:
        action()
    except OSError as error:
        return (error.strerror or str(error)).lower()
    return ""
