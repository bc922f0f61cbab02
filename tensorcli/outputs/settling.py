"""Give each name that is a link into a switch the file that it leads to, and remove the hidden folders.

That one step finishes a switch, undoes one, and clears up after a run that was killed. By then, a user may
have renamed a link or moved a folder, and a hidden folder may have come from elsewhere, holding anything.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress

from tensorcli.outputs.names import remove
from tensorcli.outputs.temporary import sync_folders
from tensorcli.outputs.turns import Turns
from tensorcli.storage.hidden import HIDDEN, SWITCH, our_link

SIDES = ("old", "new")
OUT = "../../"  # from a side, to the folder whose files it holds


def point(path: str, target: str, hidden: str) -> None:
    """Make `path` a link to `target`, in one step."""
    remove(spare := f"{hidden}/next")  # a try that failed half way leaves one
    os.symlink(target, spare)
    os.replace(spare, path)


def settle(hidden: Sequence[str]) -> None:
    """For a run's own switch. The first folder, which the others lead through, goes last."""
    for folder in hidden:
        _settle_names(folder, sorted(_files_in(folder, "old") | _files_in(folder, "new")))
    _remove(hidden)


def _settle_names(hidden: str, names: Sequence[str]) -> None:
    """Those of the names, in the folder that holds it, that are links into it."""
    (folder, own_name), side = os.path.split(hidden), _side_of(hidden)
    if not side:
        return
    held, given = _files_in(hidden, side), dict[str, str]()
    for name in names:
        through, _, file = our_link(path := os.path.join(folder, name)).rpartition("/")
        if through != f"{own_name}/current":
            continue
        source = f"{hidden}/{side}/{file}"
        if file in given:  # a copy of the link
            point(path, given[file], hidden)
        elif file not in held:
            os.unlink(path)
        elif os.path.islink(source):
            point(path, os.readlink(source).removeprefix(OUT), hidden)
        else:
            os.replace(source, path)
            given[file] = name
    sync_folders([folder])


def _remove(hidden: Sequence[str]) -> None:
    for folder in reversed(hidden):
        for doomed in (f"{folder}/old", folder):  # while old/ holds files, `current` must say what they are
            if os.path.isdir(doomed):
                shutil.rmtree(doomed)


def _side_of(hidden: str) -> str:
    """Empty if `current` leads to neither."""
    inside, side = os.path.split(os.path.realpath(f"{hidden}/current"))
    return side if inside == hidden and side in SIDES else ""


def _files_in(hidden: str, inside: str) -> set[str]:
    with suppress(FileNotFoundError):
        return set() if os.path.islink(f"{hidden}/{inside}") else set(os.listdir(f"{hidden}/{inside}"))
    return set()


def _first_of(hidden: str) -> str:
    """The folder that its `current` says that it leads through; empty if it has none."""
    with suppress(OSError):
        return os.path.normpath(os.path.join(hidden, os.readlink(f"{hidden}/current"), OUT))
    return ""


def clear_up_after_killed_runs(folder: str, turns: Turns) -> list[str]:
    """`folder` is a real path. The other folders of a switch are cleared up with it. Returns notes."""
    notes = []
    with suppress(PermissionError):
        for name in os.listdir(folder):
            here = os.path.join(folder, name)
            if name.startswith(HIDDEN) and name.endswith(SWITCH) and not os.path.islink(here):
                try:
                    why = _clear_up(here, turns)
                except OSError as error:
                    why = f"could not be cleared up ({error.strerror or error})"
                notes += [f"{here}, which a killed run left, {why}"] * bool(why)
    return notes


def _clear_up(here: str, turns: Turns) -> str:
    """Says why not, if it has to stay."""
    if not _side_of(here):
        if _files_in(here, "old"):
            return "stays: it holds files, and the folder that says which are in use has moved"
        shutil.rmtree(here)
        return ""
    first = _first_of(here)
    turns.take(os.path.dirname(first))  # its run may be alive, and have no lock on this folder
    listed = {os.path.dirname(os.path.realpath(f"{first}/olds/{n}")) for n in _files_in(first, "olds")}
    named = {folder for folder in listed if os.path.basename(folder) == os.path.basename(here)}
    members = {here, *(folder for folder in named if _first_of(folder) == first and _side_of(folder))}
    hidden = sorted(members, key=lambda folder: folder != first)
    for folder in hidden:
        _settle_names(folder, os.listdir(os.path.dirname(folder)))
    if any(_first_of(folder) or not os.path.isdir(os.path.dirname(folder)) for folder in named - members):
        return "stays: another folder that it serves has moved"
    if unclaimed := [file for folder in hidden for file in _unclaimed(folder)]:
        return f"stays: it holds the only copy of {unclaimed[0]}"
    _remove(hidden)
    return ""


def _unclaimed(hidden: str) -> list[str]:
    """Files in use whose names are gone. Their links may have been moved to another folder."""
    side, folder = _side_of(hidden), os.path.dirname(hidden)
    gone = (name for name in _files_in(hidden, side) if not os.path.lexists(os.path.join(folder, name)))
    return [name for name in gone if os.lstat(f"{hidden}/{side}/{name}").st_nlink == 1]
