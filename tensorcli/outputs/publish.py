"""Make a run's outputs appear: all of them, or after an error, none."""

import os
from collections.abc import Iterable

from tensorcli.errors import TensorError, about
from tensorcli.outputs import patch
from tensorcli.outputs.files import status_of
from tensorcli.outputs.guards import FORCE_HINT, check_no_stale_parts
from tensorcli.outputs.names import add_all, replace_one
from tensorcli.outputs.plan import Patch, Plan
from tensorcli.outputs.temporary import make_durable, sync_folders, uninterrupted
from tensorcli.outputs.transaction import Changes, Transaction
from tensorcli.outputs.turns import Turns
from tensorcli.storage.hidden import ASIDE, half_replaced, our_link


def publish(plan: Plan, temporary: dict[str, str]) -> list[str]:
    """`temporary` maps each final path to the file that holds its bytes. Returns the paths removed."""
    outputs = [output for output in plan.outputs if not output.stream]
    durable = [o for o in outputs if (plan.destination.sync or o.predecessor) and o.path in temporary]
    for output in durable:
        make_durable(output, temporary[output.path])

    may_replace = plan.destination.force or plan.destination.path is None
    is_a_set = bool(plan.groups) or len(temporary) > 1
    with Turns() as turns:
        if is_a_set or (outputs and may_replace):
            folders = _real_folders([*(output.path for output in outputs), *_models(plan)]).values()
            turns.take_all(folders)
            _heed_killed_runs(plan, folders, turns, settling=is_a_set or any(map(our_link, temporary)))
        # Looked at again, now that it is this run's turn: another may have been here since the plan.
        for source in plan.inputs:
            source.check_unchanged()
        check_no_stale_parts(plan.parts)
        changes = _changes(plan, temporary, may_replace)
        with uninterrupted(), Transaction(plan.notes) as transaction:
            for output in outputs:
                if isinstance(output.contents, Patch):
                    patch.apply(output.contents, transaction)
            if may_replace and any(map(os.path.lexists, changes)):
                _replace(changes, plan, transaction)
            else:
                files = {path: new for path, new in changes.items() if new}
                add_all(files, plan.leaders.keys() & files.keys(), transaction)
            for folder in _real_folders(output.path for output in durable).values():
                with about(folder):
                    sync_folders([folder])
    return [path for path, new in changes.items() if not new]


def _models(plan: Plan) -> list[str]:
    return [group.folder for group in plan.groups]  # each ends in a slash


def _real_folders(paths: Iterable[str]) -> dict[str, str]:
    return {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, paths))}


def _heed_killed_runs(plan: Plan, folders: Iterable[str], turns: Turns, settling: bool) -> None:
    """Looking for switches lists the folder, which a loop over its many files could not afford each time."""
    for folder in folders:
        if os.path.isdir(aside := os.path.join(folder, ASIDE)):
            if plan.destination.path is None:  # it might change a file for the second time
                raise half_replaced(aside)
            plan.notes.append(f"{aside} holds the old files of a run that was killed")
        if settling:
            from tensorcli.outputs.settling import clear_up_after_killed_runs

            with about(folder), uninterrupted():
                plan.notes.extend(clear_up_after_killed_runs(folder, turns))


def _replace(changes: Changes, plan: Plan, transaction: Transaction) -> None:
    for path in changes:
        status_of(path)  # refuses a folder that has taken the name
    (path, temporary), *others = changes.items()
    if temporary and not others:
        replace_one(path, temporary, transaction)
        return
    from tensorcli.outputs.one_by_one import replace_one_by_one
    from tensorcli.outputs.switchover import switch

    if not switch(changes, _real_folders([*changes, *_models(plan)]), transaction):
        replace_one_by_one(changes, transaction)


def _changes(plan: Plan, temporary: dict[str, str], may_replace: bool) -> Changes:
    changes: Changes = {}
    for group in plan.groups:
        with about(group.folder):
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
