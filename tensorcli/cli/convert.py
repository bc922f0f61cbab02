from typing import Annotated, NamedTuple

from typer import Option

from tensorcli.cli.inputs import by_component
from tensorcli.cli.options import Picking, Texts
from tensorcli.cli.stage import Report, Stage
from tensorcli.ops.convert import merge, rename, with_metadata
from tensorcli.ops.selection import patterns_for, taken
from tensorcli.outputs.destination import one_per_input
from tensorcli.syntax.numbers import parse_pair


class Changes(NamedTuple):
    rename: Annotated[
        Texts, Option("--rename", metavar="OLD=NEW", help="Rename by pattern: 'model.{x}={x}'.")
    ] = None
    meta: Annotated[Texts, Option("--meta", metavar="KEY=VALUE", help="Set a metadata entry.")] = None
    drop_meta: Annotated[Texts, Option("--drop-meta", metavar="KEY", help="Remove a metadata entry.")] = None


def command(stage: Stage, changes: Changes, picking: Picking) -> list[Report]:
    """Change format, merge, pick, rename, reshard or edit metadata.

    Only the picked tensors are written. Several inputs are merged, unless -o holds {stem}.

    \b
    Examples:
      tensorcli convert gpt2/ --max-shard-size 100MB -o sharded/
      tensorcli convert x.npy y.npy -o xy.npz
      tensorcli convert model.safetensors -t 'wte.*' -o 'tensors/{name}.npy'
      tensorcli convert model.safetensors --rename 'h.{x}=layers.{x}' --in-place
    """
    renames = [parse_pair(text, "'OLD=NEW'") for text in changes.rename or ()]
    entries = dict(parse_pair(text, "KEY=VALUE") for text in changes.meta or ())
    bundles, destination = stage.bundles(), stage.destination
    if not destination or not one_per_input(destination, {bundle.origin.format for bundle in bundles}):
        bundles = [merge(group) for group in by_component(bundles)]
    reports = []
    for bundle, patterns in zip(bundles, patterns_for(bundles, [old for old, _ in renames])):
        own = set(patterns)
        renamed = rename(taken(bundle, picking.pick), [pair for pair in renames if pair[0] in own])
        reports.append(Report([with_metadata(renamed, entries, changes.drop_meta or ())]))
    return reports
