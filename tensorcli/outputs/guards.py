"""Refuse a plan that would lose data, or leave a misleading set of files."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from tensorcli.errors import TensorError, about
from tensorcli.models.hub_cache import is_cached
from tensorcli.outputs.destination import STDOUT, Place
from tensorcli.outputs.plan import Output, Plan
from tensorcli.storage.sources import File
from tensorcli.syntax.templates import number_in
from tensorcli.text import counted, listed

FORCE_HINT = "add --force to replace it"


def check_plan(plan: Plan) -> None:
    _check_distinct(plan.outputs)
    inputs = {source.identity: source.name for source in plan.inputs if isinstance(source, File)}
    at_risk = {output.path: output.existing for output in plan.outputs if output.existing}
    # A pipe or a terminal has no contents to lose; a disk does.
    streams = {o.path for o in plan.outputs if o.stream and not stat.S_ISBLK(at_risk[o.path].st_mode)}
    for group in plan.groups:
        at_risk |= group.old
    _check_outside_hub_cache(
        [*at_risk, *(group.folder for group in plan.groups if plan.destination.path is None)]
    )
    for path, status in at_risk.items():
        with about(path):
            if source := inputs.get((status.st_dev, status.st_ino)):
                if plan.destination.path is not None:
                    cause = f"the output is an input ({source}), or a source of one"
                    raise TensorError(cause, "write to another name, or change an input with --in-place")
                if not status.st_mode & stat.S_IWUSR and not plan.destination.force:
                    raise TensorError("it is read-only", "write another file with -o, or add --force")
            elif not plan.destination.force and path not in streams:
                raise TensorError("it already exists", FORCE_HINT)
            if path == STDOUT and path in streams and os.isatty(1):
                raise TensorError(
                    "stdout is a terminal, and would be sent binary data", "pipe it, or name a file"
                )


def check_way_up(path: str) -> None:
    """Until new/ is made, new/../a.npy seems not to exist, and every check on a.npy would pass."""
    if (at := f"/{path}/".rfind("/../")) >= 0 and not os.path.isdir(path[: at + 2]):
        with about(path):
            raise TensorError(
                "it goes up from a folder that does not exist", "write the path without that '..'"
            )


def _check_outside_hub_cache(paths: list[str]) -> None:
    for folder, path in {os.path.dirname(path): path for path in paths if path != STDOUT}.items():
        if is_cached(os.path.realpath(folder)):
            with about(path):
                raise TensorError(
                    "it is in a Hugging Face cache, and changing it would change what the Hub client "
                    "returns for that commit",
                    "write to a folder of your own, with -o FOLDER/",
                )


def _check_distinct(outputs: list[Output]) -> None:
    real_folder = cache(os.path.realpath)
    seen: set[object] = set()
    for output in outputs:
        folder, slash, name = output.path.rpartition("/")
        keys: list[object] = [(real_folder(folder + slash), name)]
        if output.existing:  # two spellings of one name, on a filesystem that ignores case
            keys.append((output.existing.st_dev, output.existing.st_ino, output.path.casefold()))
        if not seen.isdisjoint(keys):
            raise TensorError(
                f"two outputs would have the same name: {output.path}",
                "tell them apart in -o: {stem} for the input, {i} for the part, {name} for the tensor; "
                "inputs with one stem need a run each",
            )
        seen.update(keys)


def check_no_stale_parts(places: Sequence[Place]) -> None:
    """Files that fit the template but are not parts of this split would join the next glob."""
    planned = {place.path for place in places}
    by_prefix: dict[str, dict[str, Place]] = defaultdict(dict)
    for place in places:
        if place.numbered:
            by_prefix[place.numbered.partition("\0")[0]][place.numbered] = place
    stale = set()
    for folder in {prefix[: prefix.rfind("/") + 1] for prefix in by_prefix}:
        present = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        for path in {folder + entry for entry in present} - planned:
            for digit in re.compile("[0-9]").finditer(path, len(folder)):
                for template, place in by_prefix.get(path[: digit.start()], {}).items():
                    if (number := _number_in(path, template)) and not place.is_part(number):
                        stale.add(template.replace("\0", number))
    if found := sorted(filter(os.path.lexists, stale)):
        cause = f"{counted(len(found), 'stale file')} would pass for parts of this split: {listed(found)}"
        raise TensorError(cause, "remove them, or write to another name or folder")


def _number_in(entry: str, template: str) -> str | None:
    """The digits that stand for {i} in this folder entry, if it has the template's form."""
    end = template.find("/", template.index("\0"))
    return number_in(entry, template if end < 0 else template[:end])
