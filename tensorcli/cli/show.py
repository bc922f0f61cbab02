from typing import Annotated

from typer import Option

from tensorcli.bundle import Bundle
from tensorcli.cli.options import Inputs, Picking, Printing, Texts
from tensorcli.cli.sources import open_picked
from tensorcli.engine.inputs import sources_of
from tensorcli.ops.selection import acting_on
from tensorcli.ops.view import Step, trace
from tensorcli.render import console, layouts, records
from tensorcli.tensor import Tensor


def command(
    inputs: Inputs,
    picking: Picking,
    printing: Printing,
    slices: Annotated[
        Texts, Option("--slice", metavar="INDEX", help="numpy's basic indexing: '1:3,::2'.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Print every value, as --json does.")] = False,
) -> None:
    """Print values, abbreviated as numpy does. Only those are read.

    \b
    Examples:
      tensorcli show emb.npy
      tensorcli show model.safetensors -t wte.weight --slice '0,:8'
      tensorcli show labels.npy --json | jq -c '.tensors[0].values'
    """
    from tensorcli.ops.show import pieces, show
    from tensorcli.render import values

    bundles = open_picked(inputs, picking, printing)
    steps = [Step("slice", index) for index in slices or ()]
    for bundle, tensors in [(bundle, _sliced(bundle, steps)) for bundle in bundles]:
        if printing.json:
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
                    with console.progress(printing.quiet):
                        excerpt = show(tensor)
                    console.show([values.heading(name, tensor), *values.excerpt_lines(excerpt)])


def _sliced(bundle: Bundle, steps: list[Step]) -> dict[str, Tensor]:
    """Whatever can be refused is refused here, before anything is printed."""
    tensors = {}
    for name, tensor in bundle.results().items():
        with acting_on(bundle, name):
            tensors[name] = trace(tensor, steps)[-1]
    sources_of(tensors.values())  # refuses a pickle
    return tensors
