"""Which moves are swept together, and in what bands."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import prod

from tensorcli.engine import tuning
from tensorcli.engine.blocks import block_bytes, gap_of
from tensorcli.engine.moves import Move
from tensorcli.engine.planner.piping import spans_in_pipes
from tensorcli.engine.reads import padded, plan_reads
from tensorcli.engine.routes.sweep import Strip, Sweep, first_row, outer_axis
from tensorcli.graph.node import Node, View
from tensorcli.graph.pushdown import terminals
from tensorcli.storage.extents import Extent, Storage


def sweeps_among(moves: Iterable[Move], shortest_row: int) -> tuple[list[Sweep], list[Move]]:
    """And the moves that are better copied apart."""
    siblings: dict[object, list[Move]] = defaultdict(list)
    for move in moves:
        siblings[_outer_steps(move.view)].append(move)
    sweeps, apart = [], siblings.pop(None, [])
    for group in siblings.values():
        sweeps += (found := _sweeps(group, shortest_row))
        apart += [] if found else group
    return sweeps, apart


def _outer_steps(view: View) -> object:
    """Equal for views that go through the same storages in step. None for one that cannot be swept."""
    parts, axis = terminals(view), outer_axis(view)
    strides: dict[Storage, int] = {}
    for part in parts:
        row, storage = first_row(part.layout), part.storage
        if (
            not isinstance(storage, Extent | Node)
            or row.size == 1
            or (row.axis, row.size) != (axis, view.shape[axis])
        ):
            return None
        if strides.setdefault(storage, row.stride) != row.stride:
            return None
    return view.shape[axis], frozenset(strides.items())


def _sweeps(moves: Sequence[Move], shortest_row: int) -> list[Sweep]:
    by_storage: dict[object, list[View]] = defaultdict(list)
    for move in moves:
        for part in terminals(move.view):
            by_storage[part.storage].append(part)
    strips = [strip for parts in by_storage.values() if (strip := _strip(parts))]
    sharing = sum(map(len, by_storage.values()))
    if len(strips) < len(by_storage) or sharing == len(strips):
        return []
    view = moves[0].view
    size, width = view.shape[outer_axis(view)], sum(strip.width for strip in strips)
    row = sum(part.nbytes for parts in by_storage.values() for part in parts) // (sharing * size)
    may_read_twice = not spans_in_pipes([view])
    if may_read_twice and row >= 2 * tuning.LONG_WRITE:
        return []  # rows this long are read apart at no cost, even from a disk
    # Each of very many parts would get a short write from every band. Fewer at a time get longer ones.
    short_writes = len(moves) * tuning.SHORT_WRITE > tuning.TILE and width * size > tuning.TILE
    if width > tuning.TILE or (may_read_twice and short_writes and width >= tuning.SHORT_READ // 3):
        return _in_halves(moves, shortest_row)
    bands = _bands(moves, sum(strip.pitch for strip in strips))
    return [Sweep(moves, strips, bands, shortest_row)] if bands else []


def _in_halves(moves: Sequence[Move], shortest_row: int) -> list[Sweep]:
    if not (middle := len(moves) // 2):
        return []
    first, second = _sweeps(moves[:middle], shortest_row), _sweeps(moves[middle:], shortest_row)
    return first + second if first and second else []


def _bands(moves: Sequence[Move], pitch: int) -> list[range]:
    """There are none for transposed views, if a band would trade short reads for even shorter writes."""
    view = moves[0].view
    axis, size = outer_axis(view), view.shape[outer_axis(view)]
    budget = tuning.TILE if axis else min(max(block_bytes(view), len(moves) * tuning.LONG_WRITE), tuning.TILE)
    widest = max(pitch, *(move.view.nbytes // size for move in moves))  # a cast may outgrow the windows
    count = min(max(1, budget // widest), size)
    if axis and count * prod(view.shape[axis + 1 :]) < view.layout.numel // size:
        return []
    return [range(at, min(at + count, size)) for at in range(0, size, count)]


def _strip(parts: Sequence[View]) -> Strip | None:
    """None if a row of theirs reaches into the next, or most of the strip would be read for nothing."""
    storage, rows = parts[0].storage, [first_row(part.layout) for part in parts]
    assert isinstance(storage, Extent | Node)
    low = min([part.layout.offset + row.low for part, row in zip(parts, rows)])
    width = max([part.layout.offset + row.high for part, row in zip(parts, rows)]) - low
    stride, bits, gap = rows[0].stride, parts[0].dtype.bits, gap_of(storage)
    shapes = Counter([row.layout for row in rows])
    read_apart = sum(plan_reads(row, gap).nbytes * count for row, count in shapes.items())
    if any(row.dtype.bits != bits for row in shapes) or abs(stride) < width:
        return None
    if read_apart * 2 < width and width - read_apart > gap:
        return None
    return Strip(
        storage, low, width, stride, stride if 0 <= stride - width <= gap else padded(width, bits // 8)
    )
