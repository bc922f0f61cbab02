"""The small route: views of one block each, where the calls cost more than the bytes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorcli.engine import tuning
from tensorcli.engine.blocks import bytes_read
from tensorcli.engine.loops import underflow
from tensorcli.engine.loops.assign import as_buffer, over
from tensorcli.engine.loops.casting import Array, bits_of, convert
from tensorcli.engine.loops.evaluate import read
from tensorcli.engine.moves import Move, Writer, moves_in_order
from tensorcli.engine.pages import unzeroed
from tensorcli.errors import Refusal
from tensorcli.graph.elementwise import Map
from tensorcli.graph.node import View
from tensorcli.kernel.layout import Layout
from tensorcli.storage.extents import Extent


class Small(NamedTuple):
    moves: Sequence[Move]  # to one file

    def bytes_read(self) -> int:
        return sum(bytes_read(move.view) for move in self.moves)

    def run(self) -> None:
        with Writer(self.moves[0].target) as writer:
            for batch in _batches(self.moves):
                try:
                    data = _as_one(batch)
                except Refusal:
                    for move in batch:  # alone, the one at fault is named
                        read(move.view)
                    raise
                writer.write([as_buffer(data)], batch[0].at)


def _kind(view: View) -> object:
    """Equal for views that can be done as one: like layouts in one file, or like casts of unbroken bytes."""
    node = view.storage
    if isinstance(node, Extent):
        return node.source, view.layout[:3]
    if isinstance(node, Map) and view.layout is node.layout and node.inputs[0].unbroken:
        return [cast[:3] for cast in node.casts]
    return None


def _batches(moves: Sequence[Move]) -> Iterator[Sequence[Move]]:
    """Neighbours in the target that are of one kind."""
    first, kind, end = 0, None, 0
    for number, (view, _, at) in enumerate(moves):
        before, kind = kind, _kind(view)
        fits = kind is not None and kind == before and at == end and at - moves[first].at <= tuning.LONG_WRITE
        if number and not fits:
            yield moves[first:number]
            first = number
        end = at + view.nbytes
    yield moves[first:]


def _as_one(batch: Sequence[Move]) -> Array:
    first = batch[0].view
    if len(batch) == 1:
        return read(first)
    if not isinstance(first.storage, Extent):
        return _cast_as_one(batch)
    dtype, shape, strides, _ = layout = first.layout._replace(offset=0)
    low, high = layout.span()
    spans = unzeroed(len(batch) * (high - low)).data
    first.storage.source.read_runs([(move.view.file_offset or 0) + low for move in batch], high - low, spans)
    return over(spans, Layout(dtype, (len(batch), *shape), ((high - low) * 8 // dtype.bits, *strides), -low))


def _cast_as_one(batch: Sequence[Move]) -> Array:
    nodes = [node for move in batch if isinstance(node := move.view.storage, Map)]
    parts = [node.inputs[0] for node in nodes]
    item = parts[0].dtype.bits // 8
    counts = [part.nbytes // item for part in parts]
    stored = unzeroed(sum(counts) * item)
    for run, _, at in moves_in_order(parts):
        assert isinstance(run.storage, Extent)
        run.storage.source.read_runs((run.file_offset or 0,), run.nbytes, stored[at : at + run.nbytes].data)
    bits = stored.view(bits_of(item))
    for casts in zip(*(node.casts for node in nodes)):
        underflow.watch_many(casts, bits, counts)
        bits = convert(bits, casts[0].source, casts[0].target, casts[0].lossy)
    return bits
