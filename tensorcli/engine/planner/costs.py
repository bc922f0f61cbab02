"""What a plan will read and spill, worked out from the same choices that would be carried out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorcli.engine.blocks import bytes_read
from tensorcli.engine.moves import Move, moves_in_order
from tensorcli.engine.planner import piping
from tensorcli.engine.planner.routing import plan_copy
from tensorcli.engine.planner.spilling import for_reading_one_by_one, for_streaming
from tensorcli.graph.node import View
from tensorcli.graph.pushdown import pushed
from tensorcli.storage import pipes


class Cost(NamedTuple):
    read: int = 0  # from the inputs, and back from scratch space
    spilled: int = 0


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs)))


def of_copy(moves: Sequence[Move]) -> Cost:
    schedule = plan_copy(moves)
    tasks = (*schedule.streaming, *schedule.shared, *schedule.alone)
    own = Cost(sum(task.bytes_read() for task in tasks))
    return total([own, of_spills(schedule.spills), _of_keeping(schedule.kept)])


def of_spills(spills: Sequence[Move]) -> Cost:
    return total([of_copy(spills), Cost(0, sum(move.view.nbytes for move in spills))]) if spills else Cost()


def of_streaming(views: Sequence[View]) -> Cost:
    spills, ready = for_reading_one_by_one(list(map(pushed, views)))
    costs = [of_spills(spills), _of_keeping(piping.must_keep(piping.one_by_one(spills, ready)))]
    for move in moves_in_order(ready):
        spills, (view,) = for_streaming(move.view)
        costs += [of_spills(spills), Cost(bytes_read(view))]
    return total(costs)


def _of_keeping(kept: piping.Kept) -> Cost:
    on_disk = sum(pipes.spilled_by(spans) for pipe, spans in kept.items() if not pipe.planned)
    return Cost(on_disk, on_disk)
