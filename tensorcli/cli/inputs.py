"""From the command line's SOURCE arguments to open bundles."""

import os
import re
from collections.abc import Iterable, Sequence

from tensorcli.cli.numbered import expanded
from tensorcli.cli.options import Inputs, Printing
from tensorcli.errors import TensorError, about
from tensorcli.graph.bundle import Bundle
from tensorcli.render import console
from tensorcli.storage.locations import is_url

LIST_HINT = "write a list without spaces, as in --shape 2,3"


def source_names(inputs: Inputs) -> list[str]:
    names = [name for source in inputs.sources or () for name in expanded(source)]
    if inputs.files_from is not None:
        names += _lines_of(inputs.files_from)
    if any(map(is_url, names)):
        console.silence_libraries()
    for name in names[1:]:
        if re.fullmatch(r"[\d,]+", name) and not os.path.lexists(name):
            raise TensorError(f"'{name}' was taken for a SOURCE", LIST_HINT)
    return names


def check_stdin_once(names: Iterable[str | None]) -> None:
    if [name.partition("::")[0] for name in names if name].count("-") > 1:
        raise TensorError("stdin (-) can be read only once")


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
