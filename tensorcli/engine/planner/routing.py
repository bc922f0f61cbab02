"""From moves to a schedule of tasks. Each move takes the cheapest route.

route     for                                    how
range     unbroken bytes of a local file         clone, else copy in the kernel where that is faster
sweep     views that interleave in a storage     read each band once, and serve every view from it
tile      any other view                         blocks shaped so that reads and writes are both long
two-pass  a transpose too large for one tile     two passes of long reads and writes
small     views of a few kilobytes               no blocks; like neighbours are done in one call
inflate   unbroken parts of a compressed member  one pass serves them all
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from tensorcli.engine import tuning
from tensorcli.engine.blocks import in_jobs, ordered_boxes, tile_extents
from tensorcli.engine.moves import Move, Target, Task
from tensorcli.engine.planner import piping
from tensorcli.engine.planner.spilling import for_random_reads
from tensorcli.engine.planner.sweeping import sweeps_among
from tensorcli.engine.reads import row_bytes
from tensorcli.engine.routes.inflate import Inflation
from tensorcli.engine.routes.sweep import Sweep
from tensorcli.engine.routes.tile import Tiles
from tensorcli.engine.routes.unbroken import Ranges, is_range
from tensorcli.graph.node import Node, View, in_bytes, node_seen_whole
from tensorcli.kernel.regions import cut, whole_box
from tensorcli.storage.extents import Extent
from tensorcli.storage.members import Member
from tensorcli.storage.sources import LocalSource


class Schedule(NamedTuple):
    """Its steps, in the order that they are taken."""

    kept: piping.Kept
    streaming: Sequence[Task]  # one after another, as the pipes pass
    spills: Sequence[Move]  # a copy of their own
    shared: Sequence[Task]  # among the threads
    alone: Sequence[Task]  # each takes all the threads


def plan_copy(moves: Sequence[Move]) -> Schedule:
    files = len({move.target for move in moves})
    ranges: dict[Target, list[Move]] = defaultdict(list)
    members: dict[Member, list[Move]] = defaultdict(list)
    small: dict[Target, list[Move]] = defaultdict(list)
    others = []
    for move in moves:
        view = move.view
        # The kernel's copy holds its target's lock as it reads. So a large range is better read and written
        # in blocks, unless each thread has a file of its own.
        if is_range(view) and (view.nbytes <= tuning.BLOCK or files >= tuning.WORKERS):
            ranges[move.target].append(move)
        elif isinstance(view.storage, Member) and view.layout.contiguous:
            members[view.storage].append(move)
        elif view.nbytes <= tuning.SHORT_READ and _lies_close(view, many=len(moves) > tuning.FEW_MOVES):
            small[move.target].append(move)
        else:
            unbroken = view.layout.contiguous and isinstance(view.storage, Extent)
            others.append(_as_a_row(move) if unbroken else move)
    shortest_row = _shortest_row([move.view for move in others])
    kept, streaming, others = _through_pipes(others, shortest_row)
    spills, views = for_random_reads([move.view for move in others])
    if spills:
        others = [move._replace(view=view) for move, view in zip(others, views)]
    shared, alone = _in_this_process(others, small, shortest_row)
    whole: list[Task] = [*map(Ranges, ranges.values()), *map(Inflation, members, members.values())]
    return Schedule(kept, streaming, spills, whole + shared, alone)


def _as_a_row(move: Move) -> Move:
    return move._replace(view=in_bytes(move.view))


def _shortest_row(views: Sequence[View]) -> int:
    """Rows of this many bytes are sliced out in Python. For a few rows, that beats importing numpy."""
    strided = (view.layout for view in views if not node_seen_whole(view))
    return (
        1 if sum(layout.nbytes // row_bytes(layout) for layout in strided) <= tuning.FEW_ROWS else tuning.ROW
    )


def _through_pipes(moves: list[Move], shortest_row: int) -> tuple[piping.Kept, list[Task], list[Move]]:
    """The tasks that can be done as the pipes pass, and the moves that are left for later."""
    if not piping.spans_in_pipes(move.view for move in moves):
        return {}, [], moves
    later = [move for move in moves if piping.start_in_pipe([move.view]) < 0]
    sweeps, apart = sweeps_among([m for m in moves if piping.start_in_pipe([m.view]) >= 0], shortest_row)
    turns: list[tuple[Task, piping.Turn]] = [
        (sweep, piping.Turn([move.view for move in sweep.moves], _goes_forward(sweep))) for sweep in sweeps
    ]
    for move in apart:
        turns.append(
            (Tiles((move,), list(ordered_boxes(move.view)), shortest_row), piping.in_c_order([move.view]))
        )
    turns.sort(key=lambda pair: piping.start_in_pipe(pair[1].views))
    streaming, reached = [], piping.Reach()
    for task, turn in turns:
        if reached.can_stream(turn):
            reached.go_past(turn)
            streaming.append(task)
        else:
            later += task.moves
    kept = piping.must_keep([piping.Turn([move.view for move in later], forward=False)])
    return {pipe: kept[pipe] for pipe in (*reached, *kept)}, streaming, later


def _goes_forward(sweep: Sweep) -> bool:
    return all(isinstance(strip.storage, Extent) and strip.stride > 0 for strip in sweep.strips)


def _in_this_process(
    moves: Sequence[Move], small: dict[Target, list[Move]], shortest_row: int
) -> tuple[list[Task], list[Task]]:
    """Tasks that share the threads, and those that take them all. More moves may join the `small` ones."""
    sweeps, apart = sweeps_among(moves, shortest_row)
    shared: list[Task] = [
        sweep._replace(bands=bands)
        for sweep in sweeps
        for turn in range(tuning.WORKERS)
        if (bands := sweep.bands[turn :: tuning.WORKERS])
    ]
    alone: list[Task] = []
    tiled: dict[Target, list[Task]] = defaultdict(list)
    for move in apart:
        view = move.view
        if view.nbytes <= tuning.SHORT_READ and isinstance(view.storage, Node):
            small[move.target].append(move)
        elif (extents := tile_extents(view)) is not None:
            jobs = in_jobs(list(cut(whole_box(view.shape), extents)), view.nbytes)
            tiled[move.target] += [Tiles((move,), boxes, shortest_row) for boxes in jobs]
        else:
            from tensorcli.engine.routes.two_pass import TwoPass

            alone.append(TwoPass((move,)))
    if small:
        from tensorcli.engine.routes.small import Small

        shared += map(Small, small.values())
    return shared + _taking_turns(list(tiled.values())), alone


def _lies_close(view: View, many: bool) -> bool:
    """Whether a sweep would save it nothing. A stored view is worth numpy's import only among many."""
    storage = view.storage
    if isinstance(storage, Node):
        return node_seen_whole(view) is not None and all(map(is_range, storage.inputs))
    local = isinstance(storage, Extent) and isinstance(storage.source, LocalSource)
    return many and local and storage.size <= min(8 * view.nbytes, tuning.SHORT_READ)


def _taking_turns(by_file: Sequence[list[Task]]) -> list[Task]:
    """Writes to one file wait for each other, so tasks that run side by side should have different files."""
    few_at_a_time = (by_file[at : at + tuning.WORKERS] for at in range(0, len(by_file), tuning.WORKERS))
    return [task for few in few_at_a_time for turn in zip_longest(*few) for task in turn if task]
