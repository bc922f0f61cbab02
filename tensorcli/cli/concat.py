from typing import Annotated, NamedTuple

from typer import Option

from tensorcli.cli.axes import Axes
from tensorcli.cli.inputs import by_component
from tensorcli.cli.numbered import check_numeric_order
from tensorcli.cli.options import Picking
from tensorcli.cli.stage import Report, Stage
from tensorcli.errors import TensorError
from tensorcli.formats import SERIES
from tensorcli.ops.concat import concat, fuse
from tensorcli.ops.convert import merge
from tensorcli.render import console
from tensorcli.syntax.numbers import parse_names
from tensorcli.syntax.templates import fields_in


class Joining(NamedTuple):
    stack: Annotated[bool, Option("--stack", help="Join on a new axis.")] = False
    parts: Annotated[
        str | None,
        Option("--from", metavar="NAMES", help="Join inside one file; {part} in -t is each of these."),
    ] = None
    template: Annotated[
        str | None, Option("--as", metavar="TEMPLATE", help="With --from: the result's name.")
    ] = None


def command(stage: Stage, joining: Joining, axes: Axes, picking: Picking) -> list[Report]:
    """Join tensors along an axis: the inverse of split.

    Same-named tensors join across the inputs, in the order given. The rest must be identical in all.
    Alone, a .npy file or pipe that holds several arrays has those joined.

    \b
    Examples:
      tensorcli concat 'part{i}.npy' -o whole.npy
      tensorcli concat 'rank{i}.safetensors' --rules tp.toml -o merged.safetensors
      tensorcli concat qkv.safetensors -t '{p}.{part}_proj.{s}' --from q,k,v \\
        --axis -1 --as '{p}.c_attn.{s}' -o fused.safetensors
    """
    # A lone pipe is here to have its arrays joined, and only its end tells how many there are.
    lone = len(stage.names) == 1 and not stage.given and joining.parts is None
    bundles = stage.bundles(stage.options()._replace(stream=False) if lone else None)
    one_by_one = stage.writing.in_place or "stem" in fields_in(stage.writing.output or "")
    groups = [[bundle] for bundle in bundles] if one_by_one else by_component(bundles)
    all_series = all(bundle.origin.format == SERIES for bundle in bundles)
    if joining.parts is not None:
        if axes.rules is not None:
            raise TensorError("--from joins along one axis, so it takes no --rules", "give --axis")
        parts = parse_names(joining.parts)
        joined = [
            fuse(merge(group), parts, picking.pick, joining.template, axes.rule(joining.stack))
            for group in groups
        ]
    elif joining.template is not None:
        raise TensorError(
            "--as goes with --from", "across files tensors keep their names; convert --rename changes them"
        )
    elif one_by_one and len(groups) > 1 and not (joining.stack or all_series):
        raise TensorError(
            "with --in-place or {stem}, each input is taken alone, and there is nothing to join it to",
            "name one output with -o, or add --from",
        )
    else:
        check_numeric_order([bundle.origin.path for bundle in groups[0]])
        with console.progress(stage.printing.quiet):
            joined = [concat(group, axes.how(joining.stack), picking.pick) for group in groups]
    return [Report([bundle]) for bundle in joined]
