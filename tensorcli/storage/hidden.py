"""The hidden names that a run uses while it publishes, and what they mean to a reader that meets them."""

import os
import re

from tensorcli.errors import DamagedFile

HIDDEN = ".tensorcli-"
# While several files change as one, each is for a moment a link into a folder whose name ends so.
SWITCH = ".switch"
# So does the target of a broken link that holds a name for a file yet to come.
UNFINISHED = ".unfinished"
# On a filesystem without links, the folder in which old files wait while the new take their names.
ASIDE = f"{HIDDEN}old"


def new_name(ending: str) -> str:
    return f"{HIDDEN}{os.urandom(6).hex()}{ending}"


def our_link(path: str) -> str:
    """Where it leads, if it is a link that a run made in one of those ways."""
    target = os.readlink(path) if os.path.islink(path) else ""
    return target if target.startswith(HIDDEN) else ""


def is_there(path: str) -> bool:
    """A broken link is there, unless it stands for a file that a killed run was adding or removing."""
    if not os.path.lexists(path):
        return False
    return os.path.exists(path) or not (target := our_link(path)) or _is_stranded(path, target)


def _is_stranded(path: str, target: str) -> bool:
    """Whether a link has been parted from the hidden folders that it leads through."""
    return not os.path.isdir(os.path.join(os.path.dirname(path), os.path.dirname(target)) or ".")


def real_path(path: str) -> str:
    """A file that a killed run left half way through a switch counts as being where it will be."""
    return re.sub(f"/{re.escape(HIDDEN)}[^/]*{re.escape(SWITCH)}/(old|new)/", "/", os.path.realpath(path))


def why_missing(path: str) -> DamagedFile | None:
    """For a file that cannot be found, if a run that did not finish is the cause."""
    target, aside = our_link(path), os.path.join(os.path.dirname(path), ASIDE)
    if target and _is_stranded(path, target):
        cause = (
            f"a killed run left it as a link into {target.partition('/')[0]}, and it was then moved or copied"
        )
        return DamagedFile(
            cause, "put the folders back as they were; its bytes are in that one, under old/ and new/"
        )
    if target:
        cause = "the run that writes it has not finished, so its set of files is incomplete"
        return DamagedFile(cause, "if that run was killed, run it again with --force")
    return half_replaced(aside) if os.path.isdir(aside) else None


def half_replaced(aside: str) -> DamagedFile:
    return DamagedFile(
        "a run has not finished replacing files here, so some may be new or missing; "
        f"the old ones are under {aside}",
        "if that run was killed, move the old files back, and remove that folder",
    )
