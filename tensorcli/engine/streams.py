"""A view's bytes in order, for whatever cannot seek: pipes, zip members and digests."""

from collections.abc import Callable, Generator, Iterator, Sequence

from tensorcli.engine import tuning
from tensorcli.engine.blocks import ordered_boxes
from tensorcli.engine.copy import staged, tell_pipes
from tensorcli.engine.loops.windows import has_rows_of, one_buffer, rows
from tensorcli.engine.moves import moves_in_order
from tensorcli.engine.planner import piping
from tensorcli.engine.planner.spilling import for_reading_one_by_one, for_streaming
from tensorcli.engine.workers import advance
from tensorcli.graph.node import View, crop
from tensorcli.graph.pushdown import pushed
from tensorcli.storage.extents import Extent
from tensorcli.storage.members import Member

Lend = Callable[[Extent], int]  # sends what it can of those bytes, from the first, and says how many


def lined_up(views: Sequence[View], read_later: Sequence[View] = ()) -> Sequence[View]:
    """The same values, ready to be streamed one after another without reading anything they share twice."""
    staging = for_reading_one_by_one(list(map(pushed, views)))
    tell_pipes(piping.must_keep([*piping.one_by_one(*staging), piping.Turn(read_later, forward=False)]))
    return staged(staging)


def chunks(views: Sequence[View], lend: Lend | None = None) -> Generator[memoryview, None, None]:
    """Their C-order bytes, end to end, less any that `lend` sends. A chunk is good until the next."""
    for move in moves_in_order(views):
        for view in staged(for_streaming(move.view)):
            for chunk in _chunks_of(view, lend):
                yield chunk
                advance(len(chunk))


def _chunks_of(view: View, lend: Lend | None) -> Iterator[memoryview]:
    storage = view.storage
    if isinstance(storage, Member):
        yield from storage.chunks()
    elif isinstance(storage, Extent) and view.layout.contiguous:
        run = Extent(storage.source, storage.start + view.layout.offset, view.nbytes)
        sent = lend(run) if lend else 0
        yield from run.chunks(sent, run.size - sent)
    elif has_rows_of(view, tuning.ROW):
        allocate = one_buffer()
        for box in ordered_boxes(view):
            yield from (memoryview(b"".join(some)) for some in rows(crop(view, box), allocate))
    else:
        from tensorcli.engine.loops.assign import as_buffer
        from tensorcli.engine.loops.evaluate import read

        yield from (as_buffer(read(crop(view, box))) for box in ordered_boxes(view))
