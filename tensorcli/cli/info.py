from typing import Annotated

from typer import Option

from tensorcli.cli.options import Inputs, Map, Picking, Printing, Texts
from tensorcli.cli.sources import open_picked
from tensorcli.errors import TensorError
from tensorcli.render import console, layouts, records


def command(
    inputs: Inputs,
    picking: Picking,
    printing: Printing,
    get: Annotated[
        Texts,
        Option("--get", metavar="FIELD", help="Print a field of --json, bare; several are parted by tabs."),
    ] = None,
    unfold: Annotated[bool, Option("--all", help="Do not fold repeated layers or shorten metadata.")] = False,
    draw: Map = False,
) -> None:
    """List tensors with their layouts. Only headers are read.

    \b
    Examples:
      tensorcli info gpt2/
      tensorcli info model.safetensors -t '*.attn.*' --json
      read rows cols < <(tensorcli info emb.npy --get shape)
    """
    if printing.json + bool(get) + draw > 1:
        raise TensorError("--json, --get and --map cannot go together", "choose one")
    for number, bundle in enumerate(open_picked(inputs, picking, printing)):
        if get:
            records.print_fields(bundle, get)
        elif printing.json:
            records.print_bundle(bundle)
        else:
            rows = list(bundle.results().items())
            console.show([*[""] * bool(number), layouts.title(bundle)])
            console.show(layouts.layout_table(rows, fold=not unfold) if rows else ())
            console.show(layouts.summary(bundle, full=unfold or not console.on_terminal()))
            if draw:
                from tensorcli.render.storage_map import storage_map

                console.show(storage_map(list((bundle.results() if bundle.reported else bundle).items())))
