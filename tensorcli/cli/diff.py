from typing import Annotated

from typer import Option

from tensorcli.cli.inputs import by_component, say_notes
from tensorcli.cli.options import Picking, Printing
from tensorcli.cli.stage import Stage
from tensorcli.errors import TensorError
from tensorcli.graph.bundle import Bundle
from tensorcli.ops.diff import diff, names_of_both
from tensorcli.ops.selection import Pick, picks_for
from tensorcli.render import console, findings, records


def command(
    stage: Stage,
    picking: Picking,
    rtol: Annotated[
        float | None, Option("--rtol", metavar="R", help="Compare by value: |a-b| <= atol + R*|b|.")
    ] = None,
    atol: Annotated[
        float | None, Option("--atol", metavar="A", help="Compare by value: |a-b| <= A + rtol*|b|.")
    ] = None,
) -> int:
    """Compare two sources, whatever their formats. Exits 1 if they differ.

    It is bit-exact, unless --rtol or --atol is given. Only what differs is printed. Metadata is listed,
    and does not set the exit code.

    \b
    Examples:
      tensorcli diff model.safetensors sharded/
      tensorcli diff fp32/ bf16/ --rtol 0.004
    """
    bundles = stage.bundles()
    pairs = by_component(bundles)
    for pair in pairs:
        if len(pair) == 1 and len({bundle.origin.folder for bundle in bundles}) == 2:
            raise TensorError(
                f"{pair[0].origin.path} has no namesake in the other pipeline to compare it with"
            )
        if len(pair) != 2:
            raise TensorError(
                f"diff takes two sources, not {len(pair)}", "name both; SOURCE::PATTERN picks from one"
            )
    say_notes(bundles, stage.printing)
    picks = picks_for([names_of_both(a, b) if a.origin.component else a for a, b in pairs], picking.pick)
    equal = [
        _compare(a, b, pick, (rtol, atol), stage.printing)
        for (a, b), pick in zip(pairs, picks)
        if pick is not None
    ]
    return 0 if all(equal) else 1


def _compare(
    a: Bundle, b: Bundle, pick: Pick, tolerance: tuple[float | None, float | None], printing: Printing
) -> bool:
    with console.progress(printing.quiet):
        comparison = diff(a, b, pick, *tolerance)
    if printing.json:
        records.print_record({"a": a.origin.path, "b": b.origin.path, **findings.diff_record(comparison)})
    else:
        heading = [f"{a.origin.component}:"] if a.origin.component and not comparison.equal else []
        console.show([*heading, *findings.diff_lines(comparison)])
        if not printing.quiet and (console.on_terminal() or not comparison.equal):
            console.say(findings.diff_verdict(comparison), a.origin.component)
    return comparison.equal
