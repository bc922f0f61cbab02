"""Replace several files at one instant, so that a reader finds all the old or all the new.

Each of their folders gets a hidden one, which holds its files under old/ and new/, and a link, `current`, to
one of the two. Each name is made a link through `current`, which changes nothing that can be read. Every
`current` leads through one link, `turn`, in the first hidden folder, and one rename turns that from old to
new. Last, each name is given the file that it leads to. That same step finishes a switch, undoes one, and
clears up after a run that was killed.

    p0.npy -> HIDDEN/current/p0.npy      FIRST/turn -> olds
    HIDDEN/current -> FIRST/turn/2       FIRST/olds/2 -> HIDDEN/old
"""

import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial

from tensorcli.errors import about
from tensorcli.outputs.names import linked, remove
from tensorcli.outputs.transaction import Changes, Transaction
from tensorcli.outputs.turns import Turns
from tensorcli.storage import system
from tensorcli.storage.locations import HIDDEN, SWITCH

_SIDES = ("old", "new")
_OUT = "../../"  # from a side, to the folder whose files it holds


def switch(changes: Changes, folders: Mapping[str, str], transaction: Transaction) -> None:
    """`folders` has the real path of each path's folder, and of any others that are to know of the switch."""
    name = f"{HIDDEN}{os.urandom(6).hex()}{SWITCH}"
    hidden = sorted({os.path.join(real, name) for real in folders.values()})
    homes = {path: os.path.join(folders[os.path.dirname(path)], name) for path in changes}
    transaction.keeps(
        changes,
        f"whole, but perhaps as links into {name}, which the next run that writes them clears up",
        partial(_settle, hidden),
    )
    with about(next(reversed(changes))):
        for folder in hidden:
            for each in (folder, f"{folder}/old", f"{folder}/new"):
                os.mkdir(each)
        if linked(partial(_hold_old, hidden, homes)):
            _at_one_instant(changes, hidden, homes, transaction)
            return
        for folder in hidden:
            remove(f"{folder}/current")
            for file in os.listdir(f"{folder}/old"):
                os.unlink(f"{folder}/old/{file}")
    _one_by_one(changes, homes, transaction)


def _held(home: str, side: str, path: str) -> str:
    return f"{home}/{side}/{os.path.basename(path)}"


def _hold_old(hidden: list[str], homes: Mapping[str, str]) -> None:
    first = hidden[0]
    os.symlink("olds", f"{first}/turn")
    for side in _SIDES:
        os.mkdir(sides := f"{first}/{side}s")
        for number, folder in enumerate(hidden):
            os.symlink(os.path.relpath(f"{folder}/{side}", sides), f"{sides}/{number}")
    for number, folder in enumerate(hidden):
        os.symlink(os.path.relpath(f"{first}/turn/{number}", folder), f"{folder}/current")
    for path, home in homes.items():
        if os.path.islink(path):
            os.symlink(os.path.join(_OUT, os.readlink(path)), _held(home, "old", path))
        elif os.path.lexists(path):
            os.link(path, _held(home, "old", path))


def _at_one_instant(
    changes: Changes, hidden: list[str], homes: Mapping[str, str], transaction: Transaction
) -> None:
    first, folders = hidden[0], list(map(os.path.dirname, hidden))
    for path, temporary in changes.items():
        if temporary:
            os.rename(temporary, _held(homes[path], "new", path))
    inside = (f"{folder}/{side}" for folder in hidden for side in _SIDES)
    _sync([*inside, f"{first}/olds", f"{first}/news", *hidden, *folders])
    for path, home in homes.items():
        with about(path):
            _link(home, _held(os.path.basename(home), "current", path), path)
    _sync(folders)
    _link(first, "news", f"{first}/turn")
    undo = partial(_link, first, "olds", f"{first}/turn")
    transaction.changed(changes, f"new, as links into {os.path.basename(first)}", undo)
    _sync([first])


def _link(home: str, target: str, path: str) -> None:
    remove(spare := f"{home}/next")  # a try that failed half way leaves one
    os.symlink(target, spare)
    os.replace(spare, path)


def _sync(folders: Iterable[str]) -> None:
    """Or a power cut could keep a later step, and lose an earlier one."""
    for folder in folders:
        with suppress(PermissionError):
            system.sync(folder)


def _one_by_one(changes: Changes, homes: Mapping[str, str], transaction: Transaction) -> None:
    """With no links, all the old go before any new comes. What a reader opens first is away the longest."""
    for path in filter(os.path.lexists, reversed(changes)):
        with about(path):
            os.rename(path, old := _held(homes[path], "old", path))
        state = f"moved to {os.path.basename(homes[path])}/old/ beside it, and to be moved back"
        transaction.changed([path], state, partial(os.rename, old, path))
    for path, temporary in changes.items():
        if temporary:
            with about(path):
                os.rename(temporary, path)
            state = f"new, with the old one in {os.path.basename(homes[path])}/old/ beside it"
            transaction.changed([path], state, partial(os.rename, path, temporary))


def _settle(hidden: Collection[str]) -> None:
    """Give each name the file that it leads to, and remove the hidden folders, the first of them last."""
    for folder in hidden:
        side = _side_of(folder)
        held = {each: _files_in(folder, each) for each in _SIDES}
        for name in held["old"] | held["new"] if side else ():
            path = os.path.join(os.path.dirname(folder), name)
            if os.path.islink(path) and os.readlink(path) == _held(os.path.basename(folder), "current", name):
                _put_back(folder, f"{folder}/{side}/{name}" if name in held[side] else None, path)
    _sync(map(os.path.dirname, hidden))
    for folder in reversed(list(hidden)):
        for doomed in (f"{folder}/old", folder):
            if os.path.isdir(doomed):
                shutil.rmtree(doomed)


def _put_back(home: str, file: str | None, path: str) -> None:
    if file is None:
        os.unlink(path)
    elif os.path.islink(file):
        _link(home, os.readlink(file).removeprefix(_OUT), path)
    else:
        os.replace(file, path)


def _side_of(folder: str) -> str:
    """Empty if `current` leads to neither."""
    inside, side = os.path.split(os.path.realpath(f"{folder}/current"))
    return side if inside == folder and side in _SIDES else ""


def _files_in(folder: str, side: str) -> set[str]:
    with suppress(FileNotFoundError):
        return set() if os.path.islink(f"{folder}/{side}") else set(os.listdir(f"{folder}/{side}"))
    return set()


def clear_up_after_killed_runs(folder: str, turns: Turns) -> None:
    """`folder` is a real path. The other folders of a switch are cleared up with it."""
    with suppress(PermissionError):
        for name in os.listdir(folder):
            here = os.path.join(folder, name)
            if not (name.startswith(HIDDEN) and name.endswith(SWITCH)) or os.path.islink(here):
                continue
            if _side_of(here):
                first = os.path.normpath(os.path.join(here, os.readlink(f"{here}/current"), _OUT))
                turns.take(os.path.dirname(first))  # its run may be alive, and have no lock on this folder
                _settle(sorted({here, *_folders_of_switch(first, name)}, key=first.__ne__))
            elif not _files_in(here, "old"):
                shutil.rmtree(here, ignore_errors=True)


def _folders_of_switch(first: str, name: str) -> list[str]:
    """A folder from elsewhere may hold any links, so only what bears the switch's name counts."""
    olds = (os.path.realpath(f"{first}/olds/{number}") for number in _files_in(first, "olds"))
    return [each for each in map(os.path.dirname, olds) if os.path.basename(each) == name and _side_of(each)]
