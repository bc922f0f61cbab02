from typing import Annotated, NamedTuple

from typer import Option

from tensorcli.cli.axes import Axes
from tensorcli.cli.options import Map, Picking
from tensorcli.cli.stage import Report, Stage
from tensorcli.errors import about
from tensorcli.ops.split import Cut, check_in_step, split
from tensorcli.outputs.destination import splits_into_files
from tensorcli.syntax.numbers import parse_integers, parse_names


class Cutting(NamedTuple):
    num: Annotated[int | None, Option("--num", "-n", metavar="N", help="N equal parts.")] = None
    sections: Annotated[
        str | None, Option("--sections", metavar="SIZES", help="Parts of these sizes; one may be -1.")
    ] = None
    at: Annotated[str | None, Option("--at", metavar="POINTS", help="Cut before these indices.")] = None
    size: Annotated[
        int | None, Option("--size", metavar="K", help="Parts of K; the last may be shorter.")
    ] = None
    ratio: Annotated[
        str | None, Option("--ratio", metavar="SHARES", help="Parts in these shares, in order.")
    ] = None
    each: Annotated[
        bool, Option("--each", help="With --ratio: the inputs are not one dataset, and may differ in length.")
    ] = False
    into: Annotated[
        str | None, Option("--into", metavar="NAMES", help="Name the parts; alone, it implies --num.")
    ] = None
    template: Annotated[
        str | None,
        Option("--as", metavar="TEMPLATE", help="The parts' tensor names (in one file: {name}.{part})."),
    ] = None
    part: Annotated[
        str | None, Option("--part", metavar="K", help="Only part K, under the name it would have had.")
    ] = None

    def cut(self) -> Cut:
        sections, at = (None if text is None else parse_integers(text) for text in (self.sections, self.at))
        into = None if self.into is None else parse_names(self.into)
        return Cut(self.num, sections, at, self.size, self.ratio, into).checked()


def command(
    stage: Stage,
    cutting: Cutting,
    axes: Axes,
    picking: Picking,
    draw: Map = False,
) -> list[Report]:
    """Cut tensors along an axis.

    With {i} or {part} in -o, each part gets a file. Without, the parts are tensors of one file.

    \b
    Examples:
      tensorcli split emb.npy --num 4 -o 'part{i}.npy'
      tensorcli split xy.npz --ratio 80,10,10 --into train,val,test -o '{part}.npz'
      tensorcli split gpt2/ -t '{p}.c_attn.{s}' --axis -1 --into q,k,v \\
        --as '{p}.{part}_proj.{s}' -o qkv.safetensors
      tensorcli split gpt2/ --num 4 --rules tp.toml -o 'rank{i}.safetensors'
    """
    destination, cut, how = stage.destination, cutting.cut(), axes.how()
    every = [split(bundle, cut, how, picking.pick) for bundle in stage.bundles()]
    if cut.ratio is not None and not cutting.each:
        check_in_step(every)
    reports = []
    for pieces in every:
        origin = pieces.bundle.origin
        with about(origin.path):
            if cutting.part is not None:
                pieces = pieces.only(cutting.part)
            if stage.is_last_of_its_kind and destination and splits_into_files(destination, origin.format):
                reports.append(Report(pieces.as_bundles(cutting.template), draw=draw))
            else:
                reports.append(Report([pieces.as_tensors(cutting.template)], draw=draw))
    return reports
