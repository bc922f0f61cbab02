"""Replace several files on a filesystem without links. All the old go aside before any new one comes."""

import os
import shutil
from contextlib import suppress
from functools import partial

from tensorcli.errors import about
from tensorcli.outputs.transaction import Changes, Transaction
from tensorcli.storage.hidden import ASIDE, new_name


def replace_one_by_one(changes: Changes, transaction: Transaction) -> None:
    """What a reader opens first is away the longest, so that no mixture loads."""
    run, asides = new_name(".tmp"), dict[str, str]()
    for path in filter(os.path.lexists, reversed(changes)):
        folder, name = os.path.split(path)
        with about(path):
            if folder not in asides:
                asides[folder] = aside = os.path.join(folder, ASIDE, run)
                transaction.keeps([aside], "perhaps left over", partial(_remove, aside))
                os.makedirs(aside, exist_ok=True)
            old = f"{asides[folder]}/{name}"
            transaction.will_change([path], f"moved into {asides[folder]}", partial(_move_back, old, path))
            os.rename(path, old)
    state = f"new, with any old one under {ASIDE} beside it"
    for path, temporary in changes.items():
        if temporary:
            with about(path):
                transaction.will_change([path], state, partial(_move_back, path, temporary))
                os.rename(temporary, path)


def _move_back(place: str, home: str) -> None:
    if not os.path.lexists(home):
        os.rename(place, home)


def _remove(aside: str) -> None:
    """It is first moved out as a whole, since half of the old files would pass for all of them."""
    parent, run = os.path.split(aside)
    doomed = os.path.join(os.path.dirname(parent), run)
    if os.path.isdir(aside):
        os.rename(aside, doomed)
    with suppress(OSError):  # a killed run's may be there too
        os.rmdir(parent)
    if os.path.isdir(doomed):
        shutil.rmtree(doomed)
