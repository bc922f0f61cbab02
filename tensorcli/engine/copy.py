"""The one primitive: put views, in C order, at offsets of files. It does as the planner says."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tensorcli.engine import workers
from tensorcli.engine.moves import Move, Target
from tensorcli.engine.planner.piping import Kept
from tensorcli.engine.planner.routing import plan_copy
from tensorcli.engine.planner.spilling import Staging
from tensorcli.engine.routes.unbroken import clone_or_reserve
from tensorcli.engine.workers import Job
from tensorcli.graph.node import View


def copy(moves: Iterable[Move], alongside: Sequence[Job] = ()) -> int:
    """Returns how many bytes were cloned. `alongside` is other work for the threads."""
    by_target: dict[Target, list[Move]] = defaultdict(list)
    for move in moves:
        by_target[move.target].append(move)
    left = [move for group in by_target.values() for move in clone_or_reserve(group)]
    nbytes = sum(move.view.nbytes for move in left)
    workers.expect(nbytes)
    schedule = plan_copy(left)
    tell_pipes(schedule.kept)
    for task in schedule.streaming:
        task.run()
    if schedule.spills:
        copy(schedule.spills)
    workers.run([*alongside, *(task.run for task in schedule.shared)], nbytes)
    for task in schedule.alone:
        task.run()
    return sum(move.view.nbytes for group in by_target.values() for move in group) - nbytes


def staged(staging: Staging) -> Sequence[View]:
    """Its views, once its spills have been made."""
    if staging.spills:
        copy(staging.spills)
    return staging.views


def tell_pipes(kept: Kept) -> None:
    for pipe, spans in kept.items():
        pipe.keep(spans)
