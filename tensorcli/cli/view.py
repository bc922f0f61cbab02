from collections.abc import Sequence
from functools import partial
from typing import Annotated, NamedTuple

from typer import Option

from tensorcli.cli.options import Map, Picking, Texts
from tensorcli.cli.stage import Line, Report, Rows, Stage
from tensorcli.errors import Refusal
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import shown_in
from tensorcli.graph.tensor import Tensor
from tensorcli.models.quantised import Units
from tensorcli.ops.selection import Pick, picks_for, untouched
from tensorcli.ops.view import Step, moves_items, repaired, rows_needed, trace, view
from tensorcli.text import public_name


class Steps(NamedTuple):
    shape: Annotated[Texts, Option("--shape", metavar="SIZES", help="Another shape; never copies.")] = None
    dtype: Annotated[Texts, Option("--dtype", metavar="DTYPE", help="The same bits as another dtype.")] = None
    slice: Annotated[Texts, Option("--slice", metavar="INDEX", help="numpy's basic indexing: '1:3,::2'.")] = (
        None
    )
    permute: Annotated[Texts, Option("--permute", metavar="AXES", help="Reorder the axes.")] = None
    transpose: Annotated[int, Option("-T", count=True, show_default=False, help="Reverse the axes.")] = 0
    contiguous: Annotated[
        int, Option("--contiguous", count=True, show_default=False, help="Later steps see C order.")
    ] = 0
    reshape: Annotated[
        Texts, Option("--reshape", metavar="SIZES", help="--shape, after --contiguous if it must.")
    ] = None

    def in_order(self, typed: Sequence[str]) -> list[Step]:
        values = {
            name: iter(value if isinstance(value, list) else ()) for name, value in self._asdict().items()
        }
        return [Step(name, next(values[name], None)) for name in typed if name in values]


def command(
    stage: Stage,
    given: Steps,
    picking: Picking,
    draw: Map = False,
) -> list[Report]:
    """Another shape, dtype, slice or axis order over the same bytes.

    Steps repeat, and apply left to right as typed. The table shows the layout after each.

    \b
    Examples:
      tensorcli view packed.npy --dtype uint8
      tensorcli view images.npy --permute 0,2,3,1 -o nhwc.npy
      tensorcli view huge.npy --shape -1,64 --in-place
      tensorcli view huge.npy --slice :,:256 -o left.tview
    """
    steps = given.in_order(stage.line.typed)
    # A table shows the input too, so for that, a raw pipe has to be read whole.
    rows = None if stage.ends_in_tables or draw else rows_needed(steps)
    bundles = stage.bundles(stage.options()._replace(rows=rows))
    reports = [
        Report([untouched(bundle)]) if pick is None else _viewed(bundle, steps, pick, stage.line)
        for bundle, pick in zip(bundles, picks_for(bundles, picking.pick))
    ]
    return [report._replace(draw=draw) for report in reports]


def _viewed(bundle: Bundle, steps: list[Step], pick: Pick, line: Line) -> Report:
    try:
        viewed = view(bundle, steps, pick)
    except Refusal as error:
        if error.tensor is not None and (working := repaired(bundle[error.tensor], steps)):
            error.command = _with_steps(line, steps, working)
        raise
    remark = ""
    for name, after in shown_in(viewed).items():
        before = bundle[name].dtype
        if before.kind == after.dtype.kind == "float" and before.name != after.dtype.name:
            remark = f"the bits were kept and read as {after.dtype.name} (cast converts values)"
    return Report([viewed], partial(_rows, bundle, viewed, steps), remark)


def _rows(bundle: Bundle, viewed: Bundle, steps: list[Step]) -> Rows:
    labels, rows = [f"  {' '.join(step.words)}" for step in steps], list[tuple[str, Tensor]]()
    companions = Units(bundle).by_companion if moves_items(steps) else {}
    for name, result in shown_in(viewed).items():
        if name in companions:
            rows += [(name, bundle[name]), ("  with its weight", result)]
        else:
            rows += zip([name, *labels], trace(bundle[name], steps))
    return rows


def _with_steps(line: Line, typed: list[Step], working: list[Step]) -> str:
    """The command line again, with the steps that work in place of those that were typed."""
    import shlex

    kept, rest, first = ["tensorcli", *line.before], list(line.words), None
    for step in typed:
        spellings = [step.words, ["=".join(step.words)]]
        while rest and not (
            spelt := next((words for words in spellings if rest[: len(words)] == words), None)
        ):
            kept.append(rest.pop(0))
        if not rest or not spelt:
            return ""  # typed in some other way, such as -Tq
        del rest[: len(spelt)]
        first = first or len(kept)
    kept[first:first] = [word for step in working for word in step.words]
    return shlex.join(map(public_name, [*kept, *rest, *line.after]))
