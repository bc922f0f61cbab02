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
from tensorcli.storage.locations import UNFINISHED

# A FUSE mount may answer EIO for a call that it lacks. If the disk is really failing, the next call says so.
NO_LINKS = {*system.UNSUPPORTED, errno.EIO, errno.EMLINK, errno.EACCES}


def linked(link: Callable[[], None]) -> bool:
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
    held = set()
    with about(None) as context:
        try:
            for path in leaders:
                context.file = path
                if linked(partial(os.symlink, UNFINISHED, path)):
                    held.add(path)
                    transaction.changed([path], "a broken link", partial(remove, path))
            for path, temporary in files.items():
                context.file = path
                (os.replace if path in held else _add)(temporary, path)
                transaction.changed([path], "new", partial(remove, path))
        except FileExistsError:
            if [other.casefold() for other in files].count(path.casefold()) > 1:
                raise TensorError(
                    "two outputs have this one name, on a filesystem that ignores case"
                ) from None
            cause = "it already exists: another run made it meanwhile, or was killed as it did"
            raise TensorError(cause, FORCE_HINT) from None


def _add(temporary: str, path: str) -> None:
    """Unlike a rename, a link fails if the name has been taken since the plan was made."""
    if not linked(partial(os.link, temporary, path)):
        if os.path.lexists(path):
            raise FileExistsError
        os.rename(temporary, path)


def replace_one(path: str, temporary: str, transaction: Transaction) -> None:
    old = f"{temporary}.old.tmp"
    with about(path):
        if kept := linked(partial(os.link, path, old, follow_symlinks=False)):
            transaction.keeps([old], f"the old {path}, under a hidden name", partial(remove, old))
        os.replace(temporary, path)
    transaction.changed([path], "new", partial(os.replace, old, path) if kept else None)
