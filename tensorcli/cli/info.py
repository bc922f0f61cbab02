from typing import Annotated

from typer import Option

from tensorcli.cli.options import Map, Picking, Texts
from tensorcli.cli.stage import Stage
from tensorcli.errors import TensorError
from tensorcli.graph.outcome import Outcome, shown_in
from tensorcli.render import console, layouts, records


def command(
    stage: Stage,
    picking: Picking,
    get: Annotated[
        Texts,
        Option("--get", metavar="FIELD", help="Print a field of --json, bare; several are parted by tabs."),
    ] = None,
    unfold: Annotated[bool, Option("--all", help="Do not fold repeated layers or shorten metadata.")] = False,
    draw: Map = False,
) -> int:
    """List tensors with their layouts. Only headers are read.

    \b
    Examples:
      tensorcli info gpt2/
      tensorcli info model.safetensors -t '*.attn.*' --json
      read rows cols < <(tensorcli info emb.npy --get shape)
    """
    if stage.printing.json + bool(get) + draw > 1:
        raise TensorError("--json, --get and --map cannot go together", "choose one")
    for number, bundle in enumerate(stage.to_look_at(picking, rows=0)):
        if get:
            records.print_fields(bundle, get)
        elif stage.printing.json:
            records.print_bundle(bundle)
        else:
            rows = list(shown_in(bundle).items())
            console.show([*[""] * bool(number), layouts.title(bundle)])
            console.show(layouts.layout_table(rows, fold=not unfold) if rows else ())
            console.show(layouts.summary(bundle, full=unfold or not console.on_terminal()))
            if draw:
                from tensorcli.render.storage_map import storage_map

                console.show(
                    storage_map(list((shown_in(bundle) if isinstance(bundle, Outcome) else bundle).items()))
                )
    return 0
