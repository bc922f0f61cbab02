"""Look at each of many views, or pairs of them, reading what they share once."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from tensorcli.engine import workers
from tensorcli.engine.copy import staged, tell_pipes
from tensorcli.engine.planner import piping
from tensorcli.engine.planner.spilling import for_reading_one_by_one
from tensorcli.engine.reading import reading
from tensorcli.graph.node import View
from tensorcli.graph.pushdown import pushed

Result = TypeVar("Result")


def survey(
    look: Callable[[int, Sequence[View]], Result], groups: Sequence[Sequence[View]], threaded: bool = True
) -> list[Result]:
    """`look` gets each group's number and its views, which it goes through once, side by side, in C order.

    If it is `threaded`, it can share a large view among the threads itself.
    """
    views = [pushed(view) for group in groups for view in group]
    sizes = [group[0].nbytes for group in groups]
    workers.expect(sum(sizes))
    with reading(views) as checks:
        staging = for_reading_one_by_one(views)
        rest = iter(staging.views)
        ready = [list(islice(rest, len(group))) for group in groups]
        if piping.spans_in_pipes(views):
            order = sorted(range(len(groups)), key=lambda at: piping.start_in_pipe(ready[at]))
            first = piping.Turn([move.view for move in staging.spills], forward=False)
            tell_pipes(piping.must_keep([first, *(piping.in_c_order(ready[at]) for at in order)]))
            staged(staging)
            workers.run(checks, sum(sizes))
            with workers.on_this_thread():
                found = {at: look(at, ready[at]) for at in order}
            return [found[at] for at in range(len(groups))]
        staged(staging)
        jobs = [partial(look, at, group) for at, group in enumerate(ready)]
        return workers.run_by_size(jobs, sizes, checks, threaded)
