"""Give finished files their final names: new names for a set of them, or an old name for one."""

import errno
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

from tensorcli.errors import TensorError, about
from tensorcli.outputs.guards import FORCE_HINT
from tensorcli.outputs.transaction import Transaction
from tensorcli.storage import system
from tensorcli.storage.hidden import UNFINISHED, new_name, our_link

# A FUSE mount may answer EIO for a call that it lacks. If the disk is really failing, the next call says so.
NO_LINKS = {*system.UNSUPPORTED, errno.EIO, errno.EMLINK, errno.EACCES}


def could_link(link: Callable[[], None]) -> bool:
    """Make that link. False if the filesystem has none of its kind."""
    try:
        link()
    except OSError as error:
        if error.errno not in NO_LINKS:
            raise
        return False
    return True


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def add_all(files: Mapping[str, str], leaders: Collection[str], transaction: Transaction) -> None:
    """Names that are free. The leaders, which come last, are broken links until then.

    So whatever a kill leaves, a template or a glob that takes in the set meets a file that cannot be read.
    """
    held, nowhere = set(), new_name(UNFINISHED)
    with about(None) as context:
        try:
            for path in leaders:
                context.file = path
                transaction.will_change([path], "a broken link", partial(_let_go, path, nowhere))
                if could_link(partial(os.symlink, nowhere, path)):
                    held.add(path)
            for path, temporary in files.items():
                context.file = path
                transaction.will_change([path], "new", partial(_take_back, path, temporary))
                (os.replace if path in held else _add)(temporary, path)
        except FileExistsError:
            if [other.casefold() for other in files].count(path.casefold()) > 1:
                raise TensorError(
                    "two outputs have this one name, on a filesystem that ignores case"
                ) from None
            cause = "it already exists: another run made it meanwhile, or was killed as it did"
            raise TensorError(cause, FORCE_HINT) from None


def _let_go(path: str, nowhere: str) -> None:
    if our_link(path) == nowhere:
        os.unlink(path)


def _add(temporary: str, path: str) -> None:
    """Unlike a rename, a link fails if the name has been taken since the plan was made."""
    if not could_link(partial(os.link, temporary, path)):
        if os.path.lexists(path):
            raise FileExistsError
        os.rename(temporary, path)


def _take_back(path: str, temporary: str) -> None:
    """The name is ours if the temporary file was renamed, or is the same file."""
    if not os.path.lexists(temporary) or (os.path.exists(path) and os.path.samefile(temporary, path)):
        remove(path)


def replace_one(path: str, temporary: str, transaction: Transaction) -> None:
    old = f"{temporary}.old.tmp"

    def restore() -> None:
        if not os.path.lexists(temporary):
            if not kept:
                raise OSError("this filesystem has no links to keep the old file by")
            with suppress(FileNotFoundError):  # a first try got that far
                os.replace(old, path)

    with about(path):
        transaction.keeps([old], f"perhaps the old {path}, under a hidden name", partial(remove, old))
        kept = could_link(partial(os.link, path, old, follow_symlinks=False))
        transaction.will_change([path], "new", restore)
        os.replace(temporary, path)
