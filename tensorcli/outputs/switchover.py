"""Replace several files at one instant, so that a reader finds all the old or all the new.

Each of their folders gets a hidden one, which holds its files under old/ and new/, and a link, `current`, to
one of the two. Each name is made a link through `current`, which changes nothing that can be read. Every
`current` leads through one link, `turn`, in the first hidden folder, and one rename turns that from old to
new. Last, each name is given the file that it leads to (see settling.py).

    p0.npy -> HIDDEN/current/p0.npy      FIRST/turn -> olds
    HIDDEN/current -> FIRST/turn/2       FIRST/olds/2 -> HIDDEN/old
"""

import os
from collections.abc import Mapping
from functools import partial

from tensorcli.errors import about
from tensorcli.outputs.names import could_link
from tensorcli.outputs.settling import OUT, SIDES, point, settle
from tensorcli.outputs.temporary import sync_folders
from tensorcli.outputs.transaction import Changes, Transaction
from tensorcli.storage.hidden import SWITCH, new_name


def switch(changes: Changes, folders: Mapping[str, str], transaction: Transaction) -> bool:
    """False, and nothing has changed, if the filesystem has no links.

    `folders` has the real path of each path's folder, and of any others that are to know of the switch.
    """
    name = new_name(SWITCH)
    hidden = sorted({os.path.join(real, name) for real in folders.values()})
    homes = {path: os.path.join(folders[os.path.dirname(path)], name) for path in changes}
    state = f"whole, but perhaps as links into {name}, which the next run that writes them clears up"
    transaction.keeps(changes, state, partial(settle, hidden))
    with about(next(reversed(changes))):
        for folder in hidden:
            for each in (folder, f"{folder}/old", f"{folder}/new"):
                os.mkdir(each)
        if not could_link(partial(_hold_old, hidden, homes)):
            settle(hidden)
            return False
        _hold_new(changes, hidden, homes)
        for path, home in homes.items():
            with about(path):
                point(path, _held(name, "current", path), home)
        sync_folders(map(os.path.dirname, hidden))
        _turn(changes, hidden[0], transaction)
    return True


def _held(home: str, side: str, path: str) -> str:
    return f"{home}/{side}/{os.path.basename(path)}"


def _hold_old(hidden: list[str], homes: Mapping[str, str]) -> None:
    first = hidden[0]
    os.symlink("olds", f"{first}/turn")
    for side in SIDES:
        os.mkdir(sides := f"{first}/{side}s")
        for number, folder in enumerate(hidden):
            os.symlink(os.path.relpath(f"{folder}/{side}", sides), f"{sides}/{number}")
    for number, folder in enumerate(hidden):
        os.symlink(os.path.relpath(f"{first}/turn/{number}", folder), f"{folder}/current")
    for path, home in homes.items():
        if os.path.islink(path):
            os.symlink(os.path.join(OUT, os.readlink(path)), _held(home, "old", path))
        elif os.path.lexists(path):
            os.link(path, _held(home, "old", path))


def _hold_new(changes: Changes, hidden: list[str], homes: Mapping[str, str]) -> None:
    for path, temporary in changes.items():
        if temporary:
            os.rename(temporary, _held(homes[path], "new", path))
    for side in SIDES:
        sync_folders([*(f"{folder}/{side}" for folder in hidden), f"{hidden[0]}/{side}s"])
    sync_folders([*hidden, *map(os.path.dirname, hidden)])


def _turn(changes: Changes, first: str, transaction: Transaction) -> None:
    def turn_to(sides: str) -> None:
        if os.readlink(f"{first}/turn") != sides:
            point(f"{first}/turn", sides, first)

    for path, temporary in changes.items():
        state = f"{'new' if temporary else 'removed'}, by way of a link into {os.path.basename(first)}"
        transaction.will_change([path], state, partial(turn_to, "olds"))
    turn_to("news")
    sync_folders([first])
