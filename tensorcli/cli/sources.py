"""From the command line's SOURCE arguments to open bundles."""

import os
import re
from collections.abc import Sequence

from tensorcli.bundle import Bundle
from tensorcli.cli.numbered import expanded
from tensorcli.cli.options import Inputs, Picking, Printing
from tensorcli.errors import TensorError, about
from tensorcli.kernel.dtypes import parse_dtype
from tensorcli.opening import Reading, open_bundles
from tensorcli.ops.selection import excluding, looking_at
from tensorcli.render import console
from tensorcli.storage.locations import is_url
from tensorcli.syntax.numbers import parse_size

LIST_HINT = "write a list without spaces, as in --shape 2,3"


def source_names(inputs: Inputs) -> list[str]:
    names = [name for source in inputs.sources or () for name in expanded(source)]
    if inputs.files_from is not None:
        names += _lines_of(inputs.files_from)
    if not names:
        raise TensorError("there is no SOURCE", "name a file, a checkpoint folder, or - for stdin")
    if [name.partition("::")[0] for name in (*names, inputs.files_from or "")].count("-") > 1:
        raise TensorError("stdin (-) can be read only once")
    if any(map(is_url, names)):
        console.silence_libraries()
    for name in names[1:]:
        if re.fullmatch(r"[\d,]+", name) and not os.path.lexists(name):
            raise TensorError(f"'{name}' was taken for a SOURCE", LIST_HINT)
    return names


def reading_options(inputs: Inputs, refresh: bool = False, as_stored: bool = False) -> Reading:
    raw = None if inputs.raw is None else parse_dtype(inputs.raw)
    return Reading(raw, None if inputs.offset is None else parse_size(inputs.offset), refresh, as_stored)


def open_all(inputs: Inputs, refresh: bool = False, as_stored: bool = False) -> list[Bundle]:
    """A pipeline counts as its components."""
    how, names = reading_options(inputs, refresh, as_stored), source_names(inputs)
    bundles: list[Bundle] = []
    for name in names:
        try:
            bundles += open_bundles(name, how)
        except TensorError as error:
            if (
                bundles
                and [name] == (inputs.sources or [])[-1:]
                and isinstance(error.__cause__, FileNotFoundError)
            ):
                error.hint = "every name is a SOURCE; a command that writes takes its output after -o"
            raise
    return excluding(bundles, inputs.exclude or ())


def by_component(bundles: Sequence[Bundle]) -> list[list[Bundle]]:
    """All in one group, except that each component of a pipeline meets only its namesakes."""
    groups: dict[str, list[Bundle]] = {}
    for bundle in bundles:
        groups.setdefault(bundle.origin.component, []).append(bundle)
    if "" in groups and len(groups) > 1:
        example = next(bundle.origin.path for bundle in bundles if bundle.origin.component)
        cause = "a pipeline is several models, and cannot be taken together with a single one"
        raise TensorError(cause, f"name one of its components, such as {example}")
    return list(groups.values())


def open_picked(inputs: Inputs, picking: Picking, printing: Printing) -> list[Bundle]:
    """For the commands that only look."""
    bundles = looking_at(open_all(inputs), picking.pick)
    say_notes(bundles, printing)
    return bundles


def say_notes(bundles: Sequence[Bundle], printing: Printing) -> None:
    for note in dict.fromkeys(
        f"{b.origin.path}: {note}" for b in bundles for note in b.notes if not printing.quiet
    ):
        console.say(note, "note")


def _lines_of(path: str) -> list[str]:
    with about(path), open(0 if path == "-" else path, encoding="utf-8-sig", closefd=path != "-") as file:
        try:
            lines = file.read().split("\n")
        except UnicodeDecodeError:
            raise TensorError("it is not UTF-8 text", "save it as UTF-8, with one path a line") from None
    return [
        line if line == line.strip() or os.path.lexists(line) else line.strip()
        for line in lines
        if line.strip()
    ]
