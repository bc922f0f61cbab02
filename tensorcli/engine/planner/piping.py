"""What a pipe has to keep: the spans that are not read as it passes them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorcli.engine.blocks import source_orders
from tensorcli.engine.moves import Move
from tensorcli.graph.node import View, leaves
from tensorcli.graph.pushdown import in_sequence, terminals
from tensorcli.kernel.layout import Layout
from tensorcli.kernel.regions import c_order
from tensorcli.storage.extents import Extent
from tensorcli.storage.pipes import Pipe, Span

Kept = dict[Pipe, list[Span]]


class Turn(NamedTuple):
    """Pushed views that are read together. Turns come one after another, on one thread."""

    views: Sequence[View]
    forward: bool  # every pipe is read at rising offsets, and no byte twice


def spans_in_pipes(views: Iterable[View]) -> list[tuple[Pipe, Span]]:
    """For each storage in a pipe, from the first byte that these views touch to the last."""
    hulls: dict[tuple[Pipe, Extent], Span] = {}
    for view in views:
        for leaf in leaves(view) if view.nbytes else ():
            storage = leaf.storage
            if isinstance(storage, Extent) and isinstance(pipe := storage.source, Pipe):
                low, high = (storage.start + end for end in leaf.layout.span())
                known = hulls.get((pipe, storage), (low, high))
                hulls[pipe, storage] = min(low, known[0]), max(high, known[1])
    return [(pipe, span) for (pipe, _), span in hulls.items()]


def start_in_pipe(views: Iterable[View]) -> int:
    """To sort by. What is in no pipe comes first."""
    return min((low for _, (low, _) in spans_in_pipes(views)), default=-1)


def in_c_order(views: Sequence[View]) -> Turn:
    """For views that are read side by side, in blocks that follow one another in C order."""
    piped = [view for view in views if spans_in_pipes([view])]
    parts = [part for view in piped for part in terminals(view)]
    pipes = [pipe for part in parts for pipe, _ in spans_in_pipes([part])]
    forward = (
        len(set(pipes)) == len(pipes)
        and all(source_orders(view) == [c_order(view.shape)] for view in piped)
        and all(isinstance(part.storage, Extent) and _rises(part.layout) for part in parts)
    )
    return Turn(views, forward)


def one_by_one(spills: Sequence[Move], views: Sequence[View]) -> list[Turn]:
    """For views whose bytes are streamed, once the spills have been made."""
    piped = [view for view in views if spans_in_pipes([view])]
    turns = [in_c_order([part]) for view in piped for part in in_sequence(view)]
    return [Turn([move.view for move in spills], forward=False), *turns]


def _rises(layout: Layout) -> bool:
    reach = 0
    for run in reversed(layout.runs()):
        if run.stride <= reach:
            return False
        reach += (run.size - 1) * run.stride
    return True


class Reach(dict[Pipe, int]):
    """How far each pipe has been read."""

    def can_stream(self, turn: Turn) -> bool:
        spans = spans_in_pipes(turn.views)
        one_each = len(dict(spans)) == len(spans)
        return turn.forward and one_each and all(low >= self.get(pipe, 0) for pipe, (low, _) in spans)

    def go_past(self, turn: Turn) -> None:
        for pipe, (_, high) in spans_in_pipes(turn.views):
            self[pipe] = max(self.get(pipe, 0), high)


def must_keep(turns: Iterable[Turn]) -> Kept:
    kept: Kept = defaultdict(list)
    reached = Reach()
    for turn in turns:
        streams = reached.can_stream(turn)
        for pipe, span in spans_in_pipes(turn.views):
            kept[pipe] += [] if streams else [span]
        reached.go_past(turn)
    return kept
