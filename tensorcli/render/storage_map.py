"""--map: a bar for each tensor, showing which bytes of its storage it covers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import gcd, prod

from tensorcli.kernel.layout import Layout
from tensorcli.render import console
from tensorcli.render.console import Line
from tensorcli.render.layouts import Row, short_label
from tensorcli.storage.extents import Extent
from tensorcli.text import printable, size_text

_COLOURS = ("cyan", "green", "yellow", "blue", "magenta")
Placed = tuple[str, Layout]  # a layout whose offset counts from the start of the picture


def storage_map(rows: Sequence[Row]) -> Iterator[Line]:
    """The storages of one file are drawn on one scale, so that they are seen side by side."""
    groups: dict[object, list[Row]] = defaultdict(list)
    for name, tensor in rows:
        storage = tensor.storage
        groups[storage.source if isinstance(storage, Extent) else storage].append((name, tensor))
    for group in groups.values():
        starts = {t.storage: t.storage.start if isinstance(t.storage, Extent) else 0 for _, t in group}
        first = min(starts, key=starts.__getitem__)
        size = max(start + storage.size for storage, start in starts.items()) - starts[first]
        placed = [
            (printable(name), t.layout._replace(offset=t.layout.offset + starts[t.storage] - starts[first]))
            for name, t in group
        ]
        yield ""
        yield from _pictures(short_label(first), placed, size)
    full, part, none, _ = _glyphs()
    yield [(f"{full} covered  {part} partly covered  {none} not covered", "dim")]


def _glyphs() -> list[str]:
    return list("█▒·▲" if console.can_draw() else "#+.^")


def _pictures(label: str, placed: Sequence[Placed], size: int) -> Iterator[Line]:
    """The whole, then closer looks for as long as a stride is too fine to see."""
    from rich.cells import cell_len

    margin = max(7, *(cell_len(name) for name, _ in placed))
    margin = margin if margin <= console.width() // 3 else 0  # long names go above their bars
    room = console.width() - margin - 2
    item = gcd(*(layout.dtype.bits for _, layout in placed)) // 8 or 1
    strided = [layout for _, layout in placed if layout.nbytes]
    start, length = 0, size
    for _ in range(3):
        cell = _cell_bytes(length, room, item)
        edges = [min(start + at * cell, size) for at in range(-(-length // cell) + 1)]
        where = (
            f"{label}, {size_text(size)}" if length == size else f"closer, bytes {start:,} to {edges[-1]:,}"
        )
        yield [(where, "bold"), (f"  (a cell is {size_text(cell)})", "dim")]
        yield from _bars(placed, edges, margin)
        hidden = [step for layout in strided for step in _gapped_steps(layout) if step < 4 * cell]
        if not hidden or cell == item:
            return
        start = min(layout.span()[0] for layout in strided if _gapped_steps(layout))
        start -= start % max(hidden)
        length = min(4 * max(hidden), size - start)


def _cell_bytes(length: int, room: int, item: int) -> int:
    """A whole number of items. If one nearby divides the length, cuts fall cleanly between cells."""
    items = -(-length // item)
    fitting = next(
        (cells for cells in (64, 48, *range(room, room // 2, -1)) if cells <= room and items % cells == 0),
        room,
    )
    return max(1, -(-items // fitting)) * item


def _axes(layout: Layout) -> list[tuple[int, int]]:
    """Step in bits and size, for each axis that moves, the longest step first."""
    moving = [
        (abs(step) * layout.dtype.bits, size) for size, step in zip(layout.shape, layout.strides) if size > 1
    ]
    return sorted((axis for axis in moving if axis[0]), reverse=True)


def _gapped_steps(layout: Layout) -> list[int]:
    steps, covered = [], layout.dtype.bits
    for step, size in reversed(_axes(layout)):
        if step > covered:
            steps.append(step // 8)
        covered = step * size
    return steps


def _bits_before(layout: Layout, byte: int) -> int:
    """How much of what it covers lies before that byte: by arithmetic, so any size takes the same time."""
    axes, bits = _axes(layout), layout.dtype.bits
    left, covered = max(0, byte - layout.span()[0]) * 8, 0
    for number, (step, size) in enumerate(axes):
        whole = min(left // step, size - 1)
        covered += whole * prod(inner for _, inner in axes[number + 1 :]) * bits
        left -= whole * step
    return covered + min(left, bits) if layout.nbytes else 0


def _bars(placed: Sequence[Placed], edges: Sequence[int], margin: int) -> Iterator[Line]:
    from rich.cells import set_cell_size

    full, part, none, overlap = _glyphs()
    cells = [(high - low) * 8 for low, high in pairwise(edges)]
    totals = [0] * len(cells)

    def bar(name: str, text: str, style: str) -> Iterator[Line]:
        if not margin:
            yield name
        yield [(set_cell_size(name, margin) + "  ", ""), (text, style)]

    for number, (name, layout) in enumerate(placed):
        before = [_bits_before(layout, edge) for edge in edges]
        covered = [high - low for low, high in pairwise(before)]
        glyphs = (none if not bits else full if bits >= cell else part for bits, cell in zip(covered, cells))
        yield from bar(name, "".join(glyphs), _COLOURS[number % len(_COLOURS)])
        if not name.startswith(" "):  # an indented row is a step of the row above, not a tensor beside it
            totals = [total + bits for total, bits in zip(totals, covered)]
    # Views overlap where they cover more between them than there is room for, within their spans.
    room = [0] * len(cells)
    reached = 0
    for low, high in sorted(layout.span() for name, layout in placed if not name.startswith(" ")):
        low, reached = max(low, reached), max(high, reached)
        room = [
            r + 8 * max(0, min(high, end) - max(low, start)) for r, (start, end) in zip(room, pairwise(edges))
        ]
    if marks := "".join(overlap if total > most else " " for total, most in zip(totals, room)).rstrip():
        yield from bar("overlap", marks, "red")
