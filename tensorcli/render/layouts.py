"""The table that every command shares: dtype, shape, strides, offset, size, contiguity and storage."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from tensorcli.formats.kinds import kind_of
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.node import Node
from tensorcli.graph.outcome import shown_in
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.layout import Layout
from tensorcli.render import console
from tensorcli.render.console import Line
from tensorcli.render.table import Column, table
from tensorcli.storage.extents import Storage
from tensorcli.syntax import braces
from tensorcli.text import counted, listed, shortened, size_text, tuple_text

Row = tuple[str, Tensor]
NAME, DTYPE, SHAPE = Column("tensor", style="cyan"), Column("dtype"), Column("shape", separator="x")
_LAYOUT = [
    DTYPE,
    SHAPE,
    Column("strides", "elements", separator=","),
    Column("offset", "bytes", right=True),
    Column("size", right=True),
]


@lru_cache(maxsize=1024)
def _cells(layout: Layout) -> tuple[str, ...]:
    dtype = ">" * layout.dtype.big_endian + layout.dtype.name
    numbers = tuple_text(layout.shape), tuple_text(layout.strides), str(layout.offset)
    return dtype, *numbers, size_text(layout.nbytes), "yes" if layout.contiguous else "no"


def layout_table(rows: Sequence[Row], fold: bool = False) -> Iterator[Line]:
    if not console.on_terminal():
        cells = [(name, *_cells(tensor.layout), tensor.storage.label) for name, tensor in rows]
        yield from table([NAME, *_LAYOUT, Column("contiguous"), Column("storage")], cells)
        return
    # A storage's label is too long for a terminal, so those that matter get a number, explained below.
    users = Counter(tensor.storage for _, tensor in rows)
    marked = [storage for storage, count in users.items() if count > 1 or isinstance(storage, Node)]
    marks = {storage: f"#{number}" for number, storage in enumerate(marked, 1)}
    columns = [NAME, *_LAYOUT, Column("contig"), Column("store", style="magenta")]
    cells = [(name, *_cells(t.layout), marks.get(t.storage, "")) for name, t in rows]
    yield from table(columns, folded(cells) if fold else cells)
    for storage in marked[:4]:
        yield [(marks[storage], "magenta"), (f" = {short_label(storage)}", "dim")]
    if marked[4:]:
        yield [("and so on: rows with one number share one storage", "dim")]


def short_label(storage: Storage) -> str:
    return "new bytes, made when written" if isinstance(storage, Node) else storage.label.rpartition("/")[2]


def folded(rows: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Rows that differ only in a number of their names become one: h.{0..11}.attn.bias."""
    split = [
        (tuple(re.split(r"(?<![^._/])(0|[1-9][0-9]{0,8})(?![^._/])", name)), tuple(rest))
        for name, *rest in rows
    ]
    deepest = min(max((len(pieces) for pieces, _ in split), default=0), 16)
    for at in reversed(range(1, deepest, 2)):  # the numbers are at the odd places
        groups: dict[tuple[tuple[str, ...], tuple[str, ...]], list[int]] = defaultdict(list)
        for pieces, rest in split:
            masked = (*pieces[:at], "", *pieces[at + 1 :]) if at < len(pieces) else pieces
            groups[masked, rest] += map(int, pieces[at : at + 1])
        split = [
            ((*pieces[:at], braces.spelt(numbers), *pieces[at + 1 :]) if numbers else pieces, rest)
            for (pieces, rest), numbers in groups.items()
        ]
    return [("".join(pieces), *rest) for pieces, rest in split]


def title(bundle: Bundle) -> Line:
    origin = bundle.origin
    facts = [origin.format, *([] if kind_of(bundle) == "dense" else [kind_of(bundle)])]
    facts += [counted(len(origin.sources), "file")] * (len(origin.sources) > 1)
    return [(origin.path, "bold"), (f"  {', '.join(facts)}", "dim")]


def ties(bundle: Bundle) -> Iterator[Line]:
    return (f"tied: {alias} = {target}" for alias, target in bundle.aliases.items())


def summary(bundle: Bundle, full: bool) -> Iterator[Line]:
    """What `info` adds below the table: totals, ties, metadata and misalignment."""
    tensors = shown_in(bundle)
    layouts = Counter(tensor.layout for tensor in tensors.values())
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for layout, count in layouts.items():
        for dtype in ("total", layout.dtype.name):
            totals[dtype].update(tensors=count, parameters=count * layout.numel, nbytes=count * layout.nbytes)
    if len(tensors) != 1:
        for dtype, total in totals.items() if len(totals) > 2 else list(totals.items())[1:]:
            amounts = counted(total["tensors"], "tensor"), counted(total["parameters"], "parameter")
            yield f"{dtype}: {', '.join(amounts)}, {size_text(total['nbytes'])}"
    if not tensors:
        yield "no tensors"
    for dtype_name, descr in {
        (lay.dtype.name, lay.dtype.descr) for lay in layouts if lay.dtype.descr[:1] == "["
    }:
        yield f"{dtype_name} = {descr if full else shortened(descr, console.width() - 20)}"
    yield from ties(bundle)
    for key, value in bundle.metadata.items():
        line = f"metadata: {key} = {value}"
        yield line if full else shortened(line, max(console.width(), len(key) + 30))
    if misaligned := [name for name, tensor in tensors.items() if _misaligned(tensor)]:
        which = "all" if len(misaligned) == len(tensors) else listed(misaligned, 2)
        yield [
            (
                f"misaligned: {counted(len(misaligned), 'tensor')} ({which}); a new .safetensors is aligned",
                "yellow",
            )
        ]


def _misaligned(tensor: Tensor) -> bool:
    dtype = tensor.layout.dtype
    return dtype.kind != "opaque" and bool(
        (tensor.file_offset or 0) % max(dtype.word_bits // 8, 1) and tensor.nbytes
    )
