from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tensorcli.cli.options import Picking
from tensorcli.cli.stage import Stage
from tensorcli.errors import TensorError, about
from tensorcli.graph.outcome import shown_in
from tensorcli.render import console, findings, layouts, records
from tensorcli.syntax.numbers import parse_names
from tensorcli.text import listed

if TYPE_CHECKING:
    from tensorcli.engine.reductions.summary import Stats


def command(
    stage: Stage,
    picking: Picking,
    fail_on: Annotated[
        list[str] | None, Option("--fail-on", metavar="nan,inf", help="Exit 1 if any of these is found.")
    ] = None,
) -> int:
    """Min, max, mean, std, zeros, NaN, inf and a histogram.

    The first four are of the finite values. Above 65,536 values, the histogram is of a sample.
    Records get a row for each field that is not text.

    \b
    Examples:
      tensorcli stats model.safetensors -t '*.weight'
      tensorcli stats checkpoint/ --fail-on nan,inf
    """
    from tensorcli.ops.stats import stats

    banned = [word.lower() for text in fail_on or () for word in parse_names(text)]
    if not {"nan", "inf"}.issuperset(banned):
        raise TensorError(f"--fail-on takes nan and inf, not {listed(banned)}")
    status = 0
    for bundle in stage.to_look_at(picking):
        tensors = shown_in(bundle)
        with about(bundle.origin.path), console.progress(stage.printing.quiet):
            found = stats(tensors)
        if stage.printing.json:
            records.print_bundle(
                bundle, ((name, tensors[name], findings.stats_record(each)) for name, each in found.items())
            )
        else:
            console.show([layouts.title(bundle), *findings.stats_table(tensors, found)])
        for word in banned:
            if names := _having(word, found):
                status = 1
                console.say(f"{bundle.origin.path}: {word} in {listed(names)}", "found")
        if banned:
            with about(bundle.origin.path):
                _check_examined(found, 0 if picking.tensor else bundle.origin.unread)
    return status


def _check_examined(found: "Mapping[str, Stats]", unread: int) -> None:
    if names := _having("unexamined", found):
        raise TensorError(
            f"--fail-on cannot vouch for raw bytes, which may be floats: {listed(names)}",
            "give a tensor its dtype with view --dtype, or leave it out with --skip",
        )
    if unread:
        cause = (
            f"--fail-on cannot vouch for the {unread:,} bytes that follow an array, which may be more data"
        )
        raise TensorError(cause, "if the tensors are all that matters, pick them with -t '*'")


def _having(count: str, found: "Mapping[str, Stats]") -> list[str]:
    """The tensors, or the fields of records, in which that count is not 0."""
    return [
        label
        for name, whole in found.items()
        for label, stats in ({f"{name}[{f}]": s for f, s in whole.fields.items()} or {name: whole}).items()
        if getattr(stats, count)
    ]
