"""The end of every command that can write: plan the outputs, write them, and report."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from tensorcli.bundle import Bundle
from tensorcli.cli.options import Printing, Writing
from tensorcli.cli.sources import say_notes
from tensorcli.errors import LeftChanged, TensorError
from tensorcli.outputs.destination import STDOUT, Destination
from tensorcli.outputs.plan import Plan
from tensorcli.outputs.planning import make_plan
from tensorcli.outputs.write import Written, write
from tensorcli.render import console
from tensorcli.storage.locations import is_url
from tensorcli.syntax.numbers import parse_setting, parse_size
from tensorcli.tensor import Tensor
from tensorcli.text import counted, listed, size_text

Rows = Sequence[tuple[str, Tensor]]


class Result(NamedTuple):
    """What a command made of one input: a bundle, or one for each part."""

    bundles: Sequence[Bundle]
    rows: Callable[[], Rows] | None = None  # for the table, if it shows more than the results
    remark: str = ""  # for the closing line

    def tensors(self) -> list[tuple[str, Tensor, dict[str, object] | None]]:
        """By tensor, and then by part."""
        columns = [
            [(name, t, b.part and {"part": b.part.label or b.part.number}) for name, t in b.results().items()]
            for b in self.bundles
        ]
        return [entry for row in zip(*columns) for entry in row]


def destination_of(writing: Writing, printing: Printing) -> Destination | None:
    """None if nothing is to be written."""
    if writing.in_place and writing.output is not None:
        raise TensorError("--in-place and -o cannot go together", "choose one")
    if printing.json and writing.output in (STDOUT, "/dev/stdout"):
        raise TensorError("--json and -o - cannot share stdout", "write to a file, or leave out --json")
    if writing.output is None and not writing.in_place:
        return None
    shard_bytes = None if writing.max_shard_size is None else parse_size(writing.max_shard_size)
    if writing.no_side_files and writing.side_files is not None:
        raise TensorError("--side-files and --no-side-files cannot go together", "choose one")
    if writing.side_files and is_url(writing.side_files):
        console.silence_libraries()
    return Destination(
        writing.output,
        writing.format,
        writing.force,
        writing.sync,
        shard_bytes,
        writing.compress,
        not writing.no_side_files if writing.side_files is None else writing.side_files,
        dict(map(parse_setting, writing.config or ())),
    )


def finish(
    results: Sequence[Result],
    destination: Destination | None,
    writing: Writing,
    printing: Printing,
    draw: bool = False,
) -> None:
    bundles = [bundle for result in results for bundle in result.bundles]
    plan = written = None
    if destination is not None:
        if draw and destination.path == STDOUT:
            raise TensorError("--map and -o - cannot share stdout")
        with console.progress(printing.quiet):
            plan = make_plan(bundles, destination)
            written = None if writing.dry_run else _write(plan, writing.scheduler)
    try:
        _report(results, plan, written, printing, draw)
    except Exception as error:
        if not written or isinstance(error, BrokenPipeError):
            raise
        raise LeftChanged(
            f"{_closing_line(written)}; but the report on it was not printed ({error})"
        ) from None


def _report(
    results: Sequence[Result], plan: Plan | None, written: Written | None, printing: Printing, draw: bool
) -> None:
    if printing.json:
        _print_records(results, plan, "written" if written else "would_write")
    elif draw or not written:
        _print_tables(results, draw)
        if plan and not written:
            console.show(f"would write {output.path} ({size_text(output.nbytes)})" for output in plan.outputs)
            console.show(f"would remove {path}" for path in plan.removed())
    sys.stdout.flush()
    say_notes([bundle for result in results for bundle in result.bundles], printing)
    if not printing.quiet:
        for note in plan.notes if plan else ():
            console.say(note, "note")
        why = "--dry-run" if plan else "add -o PATH or --in-place to write"
        line = _closing_line(written) if written else f"nothing was written ({why})"
        console.say("; ".join([line, *dict.fromkeys(result.remark for result in results if result.remark)]))


def _write(plan: Plan, scheduler: str | None) -> Written:
    with ExitStack() as stack:
        executor = None
        if scheduler is not None:
            from tensorcli.outputs.cluster import dask_executor

            console.silence_libraries()
            executor = stack.enter_context(dask_executor(scheduler))
        return write(plan, executor)


def _print_records(results: Sequence[Result], plan: Plan | None, key: str) -> None:
    from tensorcli.render.records import print_bundle

    for result in results:
        paths = (
            {key: [path for bundle in result.bundles for path in plan.written_for[bundle]]} if plan else None
        )
        print_bundle(result.bundles[0], result.tensors(), paths)


def _print_tables(results: Sequence[Result], draw: bool) -> None:
    from tensorcli.render.layouts import layout_table, ties, title
    from tensorcli.render.storage_map import storage_map

    for number, result in enumerate(results):
        named = ((f"{name} [{part['part']}]" if part else name, t) for name, t, part in result.tensors())
        rows, first = result.rows() if result.rows else list(named), result.bundles[0]
        console.show([*[""] * bool(number), title(first), *layout_table(rows), *ties(first)])
        if draw:
            console.show(storage_map(rows))


def _closing_line(written: Written) -> str:
    paths = ["stdout" if path == STDOUT else path for path in written.paths]
    what = (
        listed(paths)
        if 0 < len(paths) <= 3
        else f"{counted(len(paths), 'file')} ({' ... '.join(paths[:1] + paths[-1:])})"
    )
    ways = {"copied": written.copied, "cloned": written.cloned, "linked": written.linked}
    ways["left in place"] = written.left_in_place
    amounts = [f"{size_text(nbytes)} {way}" for way, nbytes in ways.items() if nbytes]
    removed = f"; removed {counted(len(written.removed), 'old weight file')}" if written.removed else ""
    if not paths and not removed:
        return "nothing had to change, so nothing was written"
    return f"wrote {what}: {', '.join(amounts) or '0 B copied'}{removed}"
