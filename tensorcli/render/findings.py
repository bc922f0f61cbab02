"""Tables and records for the commands that look at values: stats, diff, hash and share."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from tensorcli.graph.tensor import Tensor
from tensorcli.render import console
from tensorcli.render.console import Line
from tensorcli.render.layouts import DTYPE, NAME, SHAPE, folded
from tensorcli.render.records import Fields
from tensorcli.render.table import Column, table
from tensorcli.text import counted, shortened, size_text, tuple_text

if TYPE_CHECKING:
    from tensorcli.engine.reductions.summary import Stats
    from tensorcli.ops.diff import Comparison, Mismatch
    from tensorcli.ops.share import Sharing


def _number(value: object) -> str:
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def stats_table(tensors: Mapping[str, Tensor], found: "Mapping[str, Stats]") -> Iterator[Line]:
    numbers = ("min", "max", "mean", "std", "zeros", "nan", "inf")
    columns = [
        NAME,
        DTYPE,
        *(Column(name, right=True) for name in numbers),
        Column("histogram", style="green"),
    ]
    rows = [
        [label, dtype, *(_number(getattr(stats, n)) for n in numbers), _spark(stats.histogram)]
        for name, whole in found.items()
        for label, dtype, stats in [
            (name, tensors[name].dtype.name, whole),
            *((f"{name}[{field}]", "", stats) for field, stats in whole.fields.items()),
        ]
    ]
    return table(columns, rows)


def stats_record(stats: "Stats") -> Fields:
    record = {key: value for key, value in stats._asdict().items() if key not in ("fields", "unexamined")}
    fields = {name: stats_record(each) for name, each in stats.fields.items()}
    return record | {
        key: value for key, value in (("fields", fields), ("unexamined", stats.unexamined)) if value
    }


def _spark(counts: tuple[int, ...]) -> str:
    """Any count at all shows, so that a thin tail is seen."""
    levels = "·▁▂▃▄▅▆▇█" if console.can_draw() else "_.:-=+*%#"
    return "".join(levels[-(-count * 8 // (max(counts) or 1))] for count in counts)


def hash_table(tensors: Mapping[str, Tensor], digests: Mapping[str, str]) -> Iterator[Line]:
    if console.on_terminal() and console.width() < 120:
        return table([NAME, Column("sha256")], list(digests.items()))
    rows = [
        [name, tensor.dtype.name, tuple_text(tensor.shape), digests[name]] for name, tensor in tensors.items()
    ]
    return table([NAME, DTYPE, SHAPE, Column("sha256")], rows)


def _folded_names(names: list[str]) -> str:
    rows = [(name,) for name in names]
    return ", ".join(row[0] for row in (folded(rows) if console.on_terminal() else rows))


def sharing_lines(found: "Sharing") -> Iterator[Line]:
    for names in found.shared:
        yield f"one storage: {_folded_names(names)}"
    for names in found.identical:
        yield f"identical: {_folded_names(names)}"
    if found.identical:
        wasted = f"{size_text(found.wasted_bytes)} ({found.wasted_bytes:,} bytes)"
        yield [(f"copies waste {wasted}; --dedupe -t PATTERN ties them", "yellow")]
    else:
        yield "no two tensors are identical copies" + ("" if found.shared else ", and none share a storage")


def _described(tensor: Tensor | None) -> str:
    return "-" if tensor is None else f"{tensor.dtype.name} {tuple_text(tensor.shape)}"


def _mismatch_row(mismatch: "Mismatch") -> list[str]:
    name, what, a, b, values = mismatch
    if values is None or a is None:
        label = {"only_in_a": "only in A", "only_in_b": "only in B"}.get(what, what)
        return [name, label, "", "", _described(a), _described(b)]
    count = f"{values.differing:,} of {a.layout.numel:,}"
    return [
        name,
        count,
        _number(values.largest),
        tuple_text(values.at),
        *(shortened(str(v), 30) for v in values.values),
    ]


def diff_lines(comparison: "Comparison") -> Iterator[Line]:
    if comparison.mismatches:
        columns = [
            NAME,
            Column("differs", style="red"),
            Column("largest", right=True),
            *map(Column, ("at", "A", "B")),
        ]
        yield from table(columns, [_mismatch_row(mismatch) for mismatch in comparison.mismatches])
    for key, values in comparison.metadata.items():
        a, b = ("absent" if value is None else f'"{shortened(value, 40)}"' for value in values)
        yield f"metadata {key}: {a} in A, {b} in B"


def diff_verdict(comparison: "Comparison") -> str:
    tensors = counted(comparison.compared, "tensor")
    return (
        f"no difference in {tensors}"
        if comparison.equal
        else f"{len(comparison.mismatches):,} of {tensors} differ"
    )


def diff_record(comparison: "Comparison") -> Fields:
    differences = []
    for name, what, a, b, values in comparison.mismatches:
        sides = {key: t and {"dtype": t.dtype.name, "shape": t.shape} for key, t in (("a", a), ("b", b))}
        found = dict(zip(("count", "max_abs_diff", "index", "values"), values or ()))
        differences.append({"name": name, "difference": what, **sides, **found})
    summary = {"equal": comparison.equal, "compared": comparison.compared}
    return {**summary, "differences": differences, "metadata": comparison.metadata}
