"""What carrying out a plan would cost, for --dry-run. It asks the planner, and touches no data."""

import os
from typing import NamedTuple

from tensorcli.engine.moves import Move, Target, moves_of
from tensorcli.engine.planner import costs
from tensorcli.engine.planner.costs import Cost
from tensorcli.engine.reading import sources_of, unchecked_members
from tensorcli.engine.routes.unbroken import not_cloned
from tensorcli.formats.base import Archive
from tensorcli.graph.pushdown import pushed
from tensorcli.outputs.fill import placed
from tensorcli.outputs.in_order import checked_first
from tensorcli.outputs.plan import Output, Plan
from tensorcli.outputs.write import tally
from tensorcli.storage import system
from tensorcli.storage.pipes import Pipe
from tensorcli.storage.sources import File, LocalSource, Scratch


class Forecast(NamedTuple):
    """In bytes. Headers are not counted as read, and an archive counts as its members, uncompressed."""

    read: int  # from the inputs, and back from scratch space
    written: int
    cloned: int
    spilled: int  # to scratch space


def forecast(plan: Plan) -> Forecast:
    files = [output for output in plan.outputs if not output.stream]
    moves, cloned = list[Move](), 0
    for output in files:
        if isinstance(output.contents, list):
            left, nbytes = _after_cloning(
                output, moves_of(placed(output.contents), Target(output.path, output.path))
            )
            moves += left
            cloned += nbytes
    zipped = [view for output in files if isinstance(output.contents, Archive) for view in output.views()]
    sources = sources_of(pushed(view) for output in plan.outputs for view in output.views())
    cost = costs.total(
        [
            costs.of_copy(moves),
            costs.of_streaming(zipped),
            *(_of_stream(output) for output in plan.outputs if output.stream),
            Cost(read=sum(member.stored.size for member in unchecked_members(sources))),
            Cost(spilled=sum(source.size for source in sources if isinstance(source, Scratch))),
            Cost(spilled=sum(source.spilled for source in sources if isinstance(source, Pipe))),
        ]
    )
    written = tally(plan, cloned, [])
    return Forecast(cost.read, written.copied, written.cloned, cost.spilled)


def _after_cloning(output: Output, moves: list[Move]) -> tuple[list[Move], int]:
    folder = os.path.dirname(os.path.abspath(output.path))
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)

    def can_clone(source: LocalSource, *_: int) -> bool:
        same_disk = isinstance(source, File) and os.stat(source.path).st_dev == os.stat(folder).st_dev
        return same_disk and system.clones_ranges(folder)

    left, spans = not_cloned(moves, can_clone)
    return left, sum(high - low for low, high in spans)


def _of_stream(output: Output) -> Cost:
    views = output.views()
    if isinstance(output.contents, Archive):
        return costs.total([costs.of_streaming(views), Cost(output.nbytes, output.nbytes)])
    spills, ready = checked_first(output)
    return costs.total([costs.of_spills(spills), costs.of_streaming(ready)])
