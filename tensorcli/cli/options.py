"""The options that commands share, each declared once."""

from typing import Annotated, NamedTuple

from typer import Argument, Option

from tensorcli.ops.selection import Pick

Texts = list[str] | None
Sources = Annotated[
    Texts,
    Argument(
        metavar="SOURCE...",
        help="A file, a checkpoint folder or index, - for stdin, or a URL. SOURCE::PATTERN narrows it.",
    ),
]
Map = Annotated[bool, Option("--map", help="Draw which bytes of its storage each tensor covers.")]


class Inputs(NamedTuple):
    sources: Sources = None
    files_from: Annotated[
        str | None, Option("--files-from", metavar="FILE", help="Read more sources from FILE, one a line.")
    ] = None
    raw: Annotated[
        str | None, Option("--raw", metavar="DTYPE", help="Read headerless data as one 1-d tensor.")
    ] = None
    offset: Annotated[
        str | None, Option("--offset", metavar="BYTES", help="With --raw: where the data starts.")
    ] = None
    spool: Annotated[
        bool, Option("--spool", help="Read a pipe to its end, and keep it whole, before anything else.")
    ] = False
    exclude: Annotated[Texts, Option("--exclude", "-x", metavar="PATTERN", help="Drop these tensors.")] = None


class Picking(NamedTuple):
    tensor: Annotated[
        Texts, Option("--tensor", "-t", metavar="PATTERN", help="Act on these tensors (default: all).")
    ] = None
    skip: Annotated[Texts, Option("--skip", metavar="PATTERN", help="Do not act on these tensors.")] = None

    @property
    def pick(self) -> Pick:
        return Pick(self.tensor or (), self.skip or ())


class Printing(NamedTuple):
    json: Annotated[
        bool, Option("--json", help="Print a JSON object for each input, in place of the table.")
    ] = False
    quiet: Annotated[bool, Option("--quiet", "-q", help="No notes, progress bar or closing line.")] = False


class Writing(NamedTuple):
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file, a folder/ or - for stdout. It may hold {i}, {part}, {name} and {stem}.",
        ),
    ] = None
    in_place: Annotated[bool, Option("--in-place", help="Replace the input.")] = False
    format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="npy, safetensors, npz, tview, pdtensor or raw, whatever the extension.",
        ),
    ] = None
    force: Annotated[bool, Option("--force", "-f", help="Replace outputs that exist.")] = False
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the table, the files and the cost; write nothing.")
    ] = False
    sync: Annotated[bool, Option("--sync", help="Sync new files to disk too, not only replacements.")] = False
    max_shard_size: Annotated[
        str | None, Option("--max-shard-size", metavar="SIZE", help="For a checkpoint folder (default: 5GB).")
    ] = None
    side_files: Annotated[
        str | None,
        Option(
            "--side-files", metavar="DIR", help="Take the config, tokenizer and the rest from this folder."
        ),
    ] = None
    no_side_files: Annotated[bool, Option("--no-side-files", help="Write a model's weights alone.")] = False
    config: Annotated[
        Texts,
        Option("--config", metavar="KEY=VALUE", help="Set a key of config.json, to JSON or else to text."),
    ] = None
    as_stored: Annotated[
        bool, Option("--as-stored", help="Treat a quantised weight and its scales as unrelated tensors.")
    ] = False
    compress: Annotated[bool, Option("--compress", help="Deflate the members of an .npz.")] = False
    scheduler: Annotated[
        str | None, Option("--scheduler", metavar="ADDRESS", help="Write the files on this Dask cluster.")
    ] = None
