"""Make a run's outputs appear: all of them, or after an error, none."""

import os
from collections.abc import Iterable
from contextlib import suppress

from tensorcli.errors import TensorError, about
from tensorcli.outputs import patch
from tensorcli.outputs.guards import FORCE_HINT
from tensorcli.outputs.names import add_all, replace_one
from tensorcli.outputs.plan import Patch, Plan
from tensorcli.outputs.temporary import make_durable, uninterrupted
from tensorcli.outputs.transaction import Changes, Transaction
from tensorcli.outputs.turns import Turns
from tensorcli.storage import system
from tensorcli.storage.locations import is_switching


def publish(plan: Plan, temporary: dict[str, str]) -> None:
    """`temporary` maps each final path to the file that holds its bytes."""
    outputs = [output for output in plan.outputs if not output.stream]
    durable = [o for o in outputs if (plan.destination.sync or o.predecessor) and o.path in temporary]
    for output in durable:
        make_durable(output, temporary[output.path])

    may_replace = plan.destination.force or plan.destination.path is None
    models = [group.folder for group in plan.groups]  # each ends in a slash
    with Turns() as turns:
        if models or (outputs and may_replace):
            folders = _real_folders([*(output.path for output in outputs), *models]).values()
            turns.take_all(folders)
            if models or len(temporary) > 1 or any(map(is_switching, temporary)):
                _clear_up(folders, turns)
        for source in plan.inputs:
            source.check_unchanged()
        changes = _changes(plan, temporary, may_replace)
        with uninterrupted(), Transaction(plan.notes) as transaction:
            for output in outputs:
                if isinstance(output.contents, Patch):
                    patch.apply(output.contents, transaction)
            if not may_replace or not any(map(os.path.lexists, changes)):
                files = {path: new for path, new in changes.items() if new}
                add_all(files, plan.leaders.keys() & files.keys(), transaction)
            elif len(changes) == len(temporary) == 1:
                replace_one(*next(iter(temporary.items())), transaction)
            else:
                from tensorcli.outputs.switchover import switch

                switch(changes, _real_folders([*changes, *models]), transaction)
            for folder in _real_folders(output.path for output in durable).values():
                with about(folder), suppress(PermissionError):
                    system.sync(folder)


def _real_folders(paths: Iterable[str]) -> dict[str, str]:
    return {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, paths))}


def _clear_up(folders: Iterable[str], turns: Turns) -> None:
    from tensorcli.outputs.switchover import clear_up_after_killed_runs

    for folder in folders:
        with about(folder), uninterrupted():
            clear_up_after_killed_runs(folder, turns)


def _changes(plan: Plan, temporary: dict[str, str], may_replace: bool) -> Changes:
    changes: Changes = {}
    for group in plan.groups:
        with about(group.folder):
            # Looked at again, now that it is this run's turn: another may have been here since the plan.
            superseded = group.supersedes()
            if superseded and not may_replace:
                raise TensorError(
                    "it already holds a checkpoint: another process made one meanwhile", FORCE_HINT
                )
        written = {os.path.abspath(output.path) for output in group.outputs}  # however they are spelt
        changes |= {path: None for path in reversed(superseded) if os.path.abspath(path) not in written}
        changes |= {output.path: temporary[output.path] for output in group.outputs}
    changes |= temporary
    return {path: changes[path] for path in sorted(changes, key=plan.leaders.__contains__)}
