from typing import Annotated, NamedTuple

from typer import Option

from tensorcli.cli.inputs import say_notes
from tensorcli.cli.options import Picking, Printing, Texts
from tensorcli.cli.stage import Report, Stage
from tensorcli.errors import TensorError
from tensorcli.graph.bundle import Bundle
from tensorcli.ops.selection import Pick, mark_picked, taken
from tensorcli.ops.share import dedupe, sharing, tie, ties_named, untie
from tensorcli.outputs.destination import Destination, format_for
from tensorcli.render import console
from tensorcli.syntax.numbers import parse_pair

_LOADERS = "a loader finds a dropped name only if the model ties it too"


class Ties(NamedTuple):
    tie: Annotated[Texts, Option("--tie", metavar="NEW=OLD", help="NEW uses the bytes of OLD.")] = None
    keep_shape: Annotated[bool, Option("--keep-shape", help="An existing NEW keeps its own shape.")] = False
    discard: Annotated[bool, Option("--discard", help="Tie even if the values of NEW are lost.")] = False
    dedupe: Annotated[bool, Option("--dedupe", help="Tie the picked tensors that are identical.")] = False
    untie: Annotated[bool, Option("--untie", help="Write each alias as a tensor of its own.")] = False
    link: Annotated[bool, Option("--link", help="Make a hard link, not a clone.")] = False
    refresh: Annotated[bool, Option("--refresh", help="Stamp a view's sources anew, after a copy.")] = False

    @property
    def rewrites(self) -> bool:
        return bool(self.tie or self.dedupe or self.untie)

    def check(self, pick: Pick) -> None:
        if (self.keep_shape or self.discard) and not self.tie:
            raise TensorError("--keep-shape and --discard go with --tie")
        if bool(self.tie or self.dedupe) + self.untie + self.link > 1:
            raise TensorError("tying, --untie and --link cannot go together", "choose one")
        if self.tie and pick.given and not self.dedupe:
            raise TensorError("--tie names its own tensors, so it takes no -t or --skip")
        if self.dedupe and not pick.tensors:
            raise TensorError(
                "--dedupe needs -t: loaders ignore ties, "
                "so a model may not load without a tensor that was dropped",
                "run share with no options to see what is identical; -t '*' picks everything",
            )


def command(stage: Stage, ties: Ties, picking: Picking) -> list[Report] | int:
    """Give the same bytes a second file or name, without copying.

    With no output, it reports what shares storage and which tensors are identical. -o X.tview writes a
    view; any other -o clones the file's disk blocks, and never falls back to copying.

    \b
    Examples:
      tensorcli share model.safetensors
      tensorcli share huge.npy -o huge.tview
      tensorcli share model.safetensors --tie lm_head.weight=wte.weight -o tied.safetensors
      tensorcli share model.safetensors --dedupe -t '*.attn.bias' --in-place
      tensorcli share copied/left.tview --refresh --in-place
    """
    ties.check(picking.pick)
    if not stage.is_last and not ties.rewrites:
        cause = "with no --tie, --dedupe or --untie, share changes nothing for the next stage"
        raise TensorError(cause, "put it last")
    bundles, destination = stage.bundles(stage.options()._replace(refresh=ties.refresh)), stage.destination
    if ties.refresh and any(bundle.origin.format != "tview" for bundle in bundles):
        raise TensorError("--refresh is for view files (.tview)")
    if ties.rewrites:
        with console.progress(stage.printing.quiet):
            return [_retied(bundle, ties, picking.pick, destination) for bundle in bundles]
    if destination is None and not ties.refresh:
        _report([taken(bundle, picking.pick) for bundle in bundles], stage.printing)
        return 0
    reports = [Report([bundle]) for bundle in mark_picked(bundles, picking.pick)]
    if destination and destination.path is not None:
        return [report._replace(twin="link" if ties.link else "clone") for report in reports]
    if not ties.refresh:
        raise TensorError("--in-place needs a change: --tie, --dedupe, --untie or --refresh")
    return reports


def _retied(source: Bundle, ties: Ties, pick: Pick, destination: Destination | None) -> Report:
    if ties.untie:
        return Report([untie(source, pick)])
    bundle = dedupe(source, pick) if ties.dedupe else source
    format = destination and format_for(destination, source.origin.format)
    as_view = format is None or format.holds_views
    for text in ties.tie or ():
        pair = parse_pair(text, "NEW=OLD")
        named, bundle = ties_named(bundle, *pair), tie(bundle, *pair, ties.keep_shape, ties.discard)
        for new, old in named.items():
            if new not in bundle.aliases and not as_view:
                raise TensorError(
                    f"'{new}' would share the bytes of '{old}' in another shape, "
                    "which only a view file can hold",
                    "write -o NAME.tview, or leave out --keep-shape",
                )
    dropped = format and any(format.holds_alias(alias, bundle) for alias in bundle.aliases)
    return Report([bundle], remark=_LOADERS if dropped and not as_view else "")


def _report(bundles: list[Bundle], printing: Printing) -> None:
    from tensorcli.render import findings, layouts, records

    say_notes(bundles, printing)
    for bundle in bundles:
        with console.progress(printing.quiet):
            found = sharing(bundle)
        if printing.json:
            records.print_bundle(bundle, added=found._asdict())
        else:
            rows = [(name, bundle[name]) for name in bundle]
            table = layouts.layout_table(rows, fold=True)
            console.show([layouts.title(bundle), *table, *findings.sharing_lines(found)])
    if not printing.quiet:
        console.say("nothing was written")
