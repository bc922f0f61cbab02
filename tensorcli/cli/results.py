"""The end of a chain that can write: plan the outputs, write them, and report."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack

from tensorcli.cli.inputs import say_notes
from tensorcli.cli.options import Printing, Writing
from tensorcli.cli.stage import Report, Stage
from tensorcli.errors import LeftChanged, TensorError
from tensorcli.outputs.destination import STDOUT, Destination
from tensorcli.outputs.plan import Plan
from tensorcli.outputs.prepare import make_plan
from tensorcli.outputs.write import Written, write
from tensorcli.render import console
from tensorcli.storage.locations import is_url
from tensorcli.syntax.numbers import parse_setting, parse_size
from tensorcli.text import counted, listed, size_text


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


def finish(made: Sequence[Sequence[Report]], stages: Sequence[Stage]) -> None:
    """`made` has the reports of each stage."""
    destination, writing = stages[-1].destination, stages[-1].writing
    plan = written = None
    if destination is not None:
        if _draws(made) and destination.path == STDOUT:
            raise TensorError("--map and -o - cannot share stdout")
        bundles = [bundle for report in made[-1] for bundle in report.bundles]
        with console.progress(stages[-1].printing.quiet):
            plan = make_plan(bundles, destination._replace(twin=made[-1][0].twin))
            written = None if writing.dry_run else _write(plan, writing.scheduler)
    try:
        _report(made, stages, plan, written)
    except Exception as error:
        if not written or isinstance(error, BrokenPipeError):
            raise
        raise LeftChanged(
            f"{_closing_line(written)}; but the report on it was not printed ({error})"
        ) from None


def _draws(made: Sequence[Sequence[Report]]) -> bool:
    return any(report.draw for reports in made for report in reports)


def _report(
    made: Sequence[Sequence[Report]], stages: Sequence[Stage], plan: Plan | None, written: Written | None
) -> None:
    printing = stages[-1].printing
    if printing.json:
        _print_records(made[-1], plan, dry_run=not written)
    elif _draws(made) or not written:
        for number, (reports, stage) in enumerate(zip(made, stages)):
            console.show([*[""] * bool(number), [(stage.label, "bold")]] if stage.label else ())
            _print_tables(reports)
        if plan and not written:
            _print_forecast(plan)
    sys.stdout.flush()
    say_notes([bundle for report in made[-1] for bundle in report.bundles], printing)
    if not printing.quiet:
        for note in plan.notes if plan else ():
            console.say(note, "note")
        why = "--dry-run" if plan else "add -o PATH or --in-place to write"
        line = _closing_line(written) if written else f"nothing was written ({why})"
        remarks = dict.fromkeys(report.remark for reports in made for report in reports if report.remark)
        console.say("; ".join([line, *remarks]))


def _write(plan: Plan, scheduler: str | None) -> Written:
    with ExitStack() as stack:
        executor = None
        if scheduler is not None:
            from tensorcli.outputs.cluster import dask_executor

            console.silence_libraries()
            executor = stack.enter_context(dask_executor(scheduler))
        return write(plan, executor)


def _print_forecast(plan: Plan) -> None:
    from tensorcli.outputs.forecast import forecast

    console.show(f"would write {output.path} ({size_text(output.nbytes)})" for output in plan.outputs)
    console.show(f"would remove {path}" for path in plan.removed())
    amounts = (f"{size_text(nbytes)} {way}" for way, nbytes in forecast(plan)._asdict().items())
    console.show([f"in all: {', '.join(amounts)} to scratch space"])


def _print_records(reports: Sequence[Report], plan: Plan | None, dry_run: bool) -> None:
    from tensorcli.render.records import print_bundle

    added: dict[str, object] = {}
    if plan and dry_run:
        from tensorcli.outputs.forecast import forecast

        added["bytes"] = forecast(plan)._asdict()
    for report in reports:
        if plan:
            paths = [path for bundle in report.bundles for path in plan.written_for[bundle]]
            added["would_write" if dry_run else "written"] = paths
        print_bundle(report.bundles[0], report.tensors(), added)


def _print_tables(reports: Sequence[Report]) -> None:
    from tensorcli.render.layouts import layout_table, ties, title
    from tensorcli.render.storage_map import storage_map

    for number, report in enumerate(reports):
        named = ((f"{name} [{part['part']}]" if part else name, t) for name, t, part in report.tensors())
        rows, first = report.rows() if report.rows else list(named), report.bundles[0]
        console.show([*[""] * bool(number), title(first), *layout_table(rows), *ties(first)])
        if report.draw:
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
