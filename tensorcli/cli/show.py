from typing import Annotated

from typer import Option

from tensorcli.cli.options import Picking, Texts
from tensorcli.cli.stage import Stage
from tensorcli.engine.reading import sources_of
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import shown_in
from tensorcli.graph.tensor import Tensor
from tensorcli.ops.selection import acting_on
from tensorcli.ops.view import Step, rows_needed, trace
from tensorcli.render import console, layouts, records


def command(
    stage: Stage,
    picking: Picking,
    slices: Annotated[
        Texts, Option("--slice", metavar="INDEX", help="numpy's basic indexing: '1:3,::2'.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Print every value, as --json does.")] = False,
) -> int:
    """Print values, abbreviated as numpy does. Only those are read.

    \b
    Examples:
      tensorcli show emb.npy
      tensorcli show model.safetensors -t wte.weight --slice '0,:8'
      tensorcli show labels.npy --json | jq -c '.tensors[0].values'
    """
    from tensorcli.ops.show import expect, pieces, show
    from tensorcli.render import values

    steps = [Step("slice", index) for index in slices or ()]
    bundles = stage.to_look_at(picking, rows_needed(steps))
    for bundle, tensors in [(bundle, _sliced(bundle, steps)) for bundle in bundles]:
        expect(tensors.values(), every or stage.printing.json)
        if stage.printing.json:
            records.print_values(bundle, ((n, t, values.json_texts(pieces(t))) for n, t in tensors.items()))
            continue
        console.show([layouts.title(bundle)] * (len(bundles) > 1))
        for name, tensor in tensors.items():
            with acting_on(bundle, name):
                if every:
                    console.show([values.heading(name, tensor)])
                    for piece in pieces(tensor):
                        console.show(values.piece_lines(piece))
                else:
                    with console.progress(stage.printing.quiet):
                        excerpt = show(tensor)
                    console.show([values.heading(name, tensor), *values.excerpt_lines(excerpt)])
    return 0


def _sliced(bundle: Bundle, steps: list[Step]) -> dict[str, Tensor]:
    """Whatever can be refused is refused here, before anything is printed."""
    tensors = {}
    for name, tensor in shown_in(bundle).items():
        with acting_on(bundle, name):
            tensors[name] = trace(tensor, steps)[-1]
    sources_of(tensors.values())  # refuses a pickle
    return tensors
