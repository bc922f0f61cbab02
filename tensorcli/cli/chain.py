"""Run the stages of a command line. Each only adds to the graph; the last one's output reads and writes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import NamedTuple

from tensorcli import waiting
from tensorcli.cli.inputs import check_stdin_once, source_names
from tensorcli.cli.options import Inputs, Printing, Writing
from tensorcli.cli.stage import Line, Report, Rows, Stage
from tensorcli.errors import DamagedFile, Refusal, TensorError, about
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.mosaic import as_if_written
from tensorcli.graph.tensor import tensor_of
from tensorcli.render.console import say
from tensorcli.storage.pipes import Pipe

Run = Callable[[Stage], list[Report] | int]  # what it made, or if it only looked, an exit code
# The kernel's rules that hold or not by where a tensor's elements lie, and would hold had it been written.
_OF_LAYOUT = ("merge-axes", "last-stride", "divide-evenly", "contiguous")


class Parsed(NamedTuple):
    name: str
    line: Line
    run: Run
    inputs: Inputs
    printing: Printing
    writing: Writing | None  # None if the command only looks


def label_of(number: int, name: str) -> str:
    return f"stage {number + 1} ({name})"


def run_chain(chain: Sequence[Parsed]) -> int:
    stages = _stages(chain)
    # Several threads may meet one rate limit, so a note is not repeated at once.
    waiting.listener.set(
        None if stages[0].printing.quiet else lru_cache(maxsize=1)(partial(say, label="note"))
    )
    made: list[list[Report]] = []
    for parsed, stage in zip(chain, stages):
        with _explaining(stage, stages):
            result = _run(parsed.run, stage, made[-1]) if made else parsed.run(stage)
        if isinstance(result, int):
            for path in _unread_pipes(stages) if not stage.printing.quiet else ():
                say(f"{path}: only the pipe's first array was looked at; --spool reads any others", "note")
            return result
        made.append(result)
    from tensorcli.cli.results import finish

    with _explaining(stages[-1], stages):
        finish(made, stages)
    return 0


def _stages(chain: Sequence[Parsed]) -> list[Stage]:
    """Whatever is wrong with the line itself is refused before anything is opened."""
    labels = [label_of(at, parsed.name) if chain[1:] else None for at, parsed in enumerate(chain)]
    check_stdin_once(name for p in chain for name in (*(p.inputs.sources or ()), p.inputs.files_from))
    names: list[list[str]] = []
    for parsed, label in zip(chain, labels):
        with about(None, None, label):
            if parsed is not chain[-1]:
                _check_can_lead(parsed)
            names.append(_own_sources(parsed.inputs, is_first=not names))
    # Once more, since a list of sources may name it too.
    check_stdin_once(name for parsed, own in zip(chain, names) for name in (*own, parsed.inputs.files_from))
    writing = chain[-1].writing or Writing()
    printing = chain[-1].printing._replace(quiet=any(parsed.printing.quiet for parsed in chain))
    destination = None
    if chain[-1].writing is not None:
        from tensorcli.cli.results import destination_of

        with about(None, None, labels[-1]):
            destination = destination_of(writing, printing)
    return [
        Stage(
            label,
            parsed.line,
            parsed.inputs,
            own,
            {},
            writing,
            printing,
            destination,
            sum(map(len, names)),
            ends_in_tables=chain[-1].writing is not None and (destination is None or writing.dry_run),
            as_stored=bool(parsed.writing and parsed.writing.as_stored),
            is_last=parsed is chain[-1],
            is_last_of_its_kind=all(later.name != parsed.name for later in chain[at + 1 :]),
        )
        for at, (parsed, label, own) in enumerate(zip(chain, labels, names))
    ]


def _own_sources(inputs: Inputs, is_first: bool) -> list[str]:
    names = source_names(inputs)
    if is_first and not names:
        raise TensorError("there is no SOURCE", "name a file, a checkpoint folder, or - for stdin")
    if not names and (inputs.raw or inputs.offset or inputs.spool):
        cause = "--raw, --offset and --spool say how a SOURCE is read, and this stage names none"
        raise TensorError(cause, "put them in the stage that does")
    return names


def _check_can_lead(parsed: Parsed) -> None:
    if parsed.writing is None:
        raise TensorError(f"{parsed.name} only looks, so it gives the next stage nothing", "put it last")
    of_output = {*Writing._fields, "json"} - {"as_stored"}
    if early := [name for name in parsed.line.typed if name in of_output]:
        option = "-o" if early[0] == "output" else f"--{early[0].replace('_', '-')}"
        raise TensorError(
            f"{option} is an output option, and only the last stage has an output",
            "move it to the end; to write this stage's result too, run it as a command of its own",
        )


def _run(run: Run, stage: Stage, before: Sequence[Report]) -> list[Report] | int:
    """Once a split has made parts, a stage acts on each part by itself."""
    by_part: dict[int | None, list[Bundle]] = defaultdict(list)
    for report in before:
        for bundle in report.bundles:
            part = bundle.origin.part
            by_part[part and part.number].append(_handed_to(stage, bundle))
    by_input: dict[object, list[Report]] = defaultdict(list)
    for given in by_part.values():
        result = _as_after_a_file(run, stage._replace(given=given))
        if list(by_part) == [None] or isinstance(result, int):
            return result
        for report in result:
            by_input[report.bundles[0].origin.opened[0]].append(report)
    return [_of_all_parts(reports) for reports in by_input.values()]


def _handed_to(stage: Stage, result: Bundle) -> Bundle:
    given = result.handed_on()
    return given.amended(origin=given.origin._replace(as_stored=stage.as_stored))


def _as_after_a_file(run: Run, stage: Stage) -> list[Report] | int:
    """Views stay views for as long as they can. A file would have put them in C order, and so may this."""
    try:
        return run(stage)
    except Refusal as refusal:
        if refusal.rule not in _OF_LAYOUT:
            raise

    def written(bundle: Bundle) -> Bundle:
        tensors = {name: t if t.whole else tensor_of(as_if_written(t)) for name, t in bundle.tensors.items()}
        return bundle.with_tensors(tensors, bundle.aliases)

    return run(stage._replace(given=list(map(written, stage.given))))


def _of_all_parts(reports: Sequence[Report]) -> Report:
    def rows() -> Rows:
        return [
            (name if name.startswith(" ") else f"{name} [{part.label or part.number}]", tensor)
            for report in reports
            if report.rows and (part := report.bundles[0].origin.part)
            for name, tensor in report.rows()
        ]

    bundles = [bundle for report in reports for bundle in report.bundles]
    return reports[0]._replace(bundles=bundles, rows=rows if reports[0].rows else None)


@contextmanager
def _explaining(stage: Stage, stages: Sequence[Stage]) -> Iterator[None]:
    """Data is read late, so a fault in a file belongs to the stage that named the file."""
    try:
        yield
    except TensorError as error:
        from tensorcli.cli.hints import add_hint

        opened = [(each, bundle) for each in stages for bundles in each.opened.values() for bundle in bundles]
        of_a_file = isinstance(error, DamagedFile) or getattr(error, "rule", "").startswith("pipe")
        file = (error.file or "").partition(": member ")[0]
        owners = (each for each, b in opened if of_a_file and any(s.name == file for s in b.origin.sources))
        error.stage = error.stage or next(owners, stage).label
        if error.cause.startswith("no tensor matches") and any(_unread_pipes(stages)):
            error.hint += "; if the pipe holds more arrays, --spool finds them"
        add_hint(error, among_others=any(b.origin.path == file and len(b.tensors) > 1 for _, b in opened))
        raise


def _unread_pipes(stages: Sequence[Stage]) -> Iterator[str]:
    """Those of .npy, in which more arrays may follow."""
    for stage in stages:
        for origin in (bundle.origin for bundles in stage.opened.values() for bundle in bundles):
            unread = any(isinstance(source, Pipe) and not source.finished for source in origin.sources)
            if unread and origin.format == "npy":
                yield origin.path
