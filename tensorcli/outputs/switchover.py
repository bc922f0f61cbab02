"""Change several files of a folder at one instant, so that a loader finds all the old or all the new.

A hidden folder holds both sets, under old/ and new/, and a link, `current`, to one of the two. Each name is
made a link through `current`, which changes nothing that can be read. One rename then turns `current` from
old to new. Last, each name is given the file that it leads to. That same step finishes a switch, undoes one,
and clears up after a run that was killed.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress

from tensorcli.errors import TensorError, about
from tensorcli.outputs.guards import FORCE_HINT
from tensorcli.outputs.names import Namer
from tensorcli.outputs.plan import Group
from tensorcli.storage import system
from tensorcli.storage.locations import HIDDEN, SWITCH, is_switching

_SIDES = ("old", "new")
Files = dict[str, str | None]


def switch(group: Group, namer: Namer) -> list[str]:
    """Returns notes."""
    with about(group.folder):
        _clear_up_after_killed_runs(group.folder)
        # Looked at again, now that it is this run's turn: another may have been here since the plan.
        superseded = group.supersedes()
        if superseded and not namer.may_replace:
            raise TensorError("it already holds a checkpoint: another process made one meanwhile", FORCE_HINT)
        # By their names in the folder, however their paths are spelt. A file with no temporary is removed.
        files: Files = {os.path.relpath(path, group.folder): None for path in reversed(superseded)}
        for output in group.outputs:
            files.pop(name := os.path.relpath(output.path, group.folder), None)
            files[name] = namer.temporary[output.path]
        just_one = len(files) == len(group.outputs) == 1
        if (
            just_one
            or not namer.may_replace
            or not any(os.path.lexists(group.folder + name) for name in files)
        ):
            for output in group.outputs:
                namer.name(output)
            return []
        namer.commit()
        return _Switch(group.folder, f"{HIDDEN}{os.urandom(6).hex()}{SWITCH}").run(files)


def _clear_up_after_killed_runs(folder: str) -> None:
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in list(entries):
            ours = entry.name.startswith(HIDDEN) and entry.name.endswith(SWITCH)
            if ours and not entry.is_symlink() and os.path.islink(f"{entry.path}/current"):
                _Switch(folder, entry.name).settle()


class _Switch:
    def __init__(self, folder: str, name: str) -> None:
        self.folder, self.hidden = folder, folder + name
        self.current, self.spare = f"{self.hidden}/current", f"{self.hidden}/next"

    def run(self, files: Files) -> list[str]:
        try:
            if self._hold(files):
                self._turn(list(files))
            else:
                self._one_by_one(list(files))
        except OSError:
            with suppress(OSError):
                self.settle()
            raise
        try:
            self._sync([])
            self.settle()
        except OSError:
            try:
                self.settle()
            except OSError as error:  # the change has been made, and every file reads as it should
                return [f"{self.hidden} could not be cleared up ({error.strerror}); the next run here will"]
        return []

    def _at(self, side: str, name: str) -> str:
        os.makedirs(os.path.dirname(path := f"{self.hidden}/{side}/{name}"), exist_ok=True)
        return path

    def _hold(self, files: Files) -> bool:
        """Put both sets in the hidden folder. False if the filesystem has no links to hold the old by."""
        os.mkdir(self.hidden)
        for name, temporary in files.items():
            if temporary:
                os.rename(temporary, self._at("new", name))
        try:
            os.symlink("old", self.current)
            for name in files:
                if os.path.islink(path := self.folder + name):
                    os.symlink(os.path.realpath(path), self._at("old", name))
                elif os.path.lexists(path):
                    os.link(path, self._at("old", name))
        except OSError as error:
            if error.errno not in system.UNSUPPORTED:
                raise
            with suppress(FileNotFoundError):
                os.unlink(self.current)
            shutil.rmtree(f"{self.hidden}/old", ignore_errors=True)
            return False
        return True

    def _turn(self, names: list[str]) -> None:
        self._sync(names)
        current = f"{os.path.realpath(self.hidden)}/current"
        for name in names:
            beside = os.path.realpath(os.path.dirname(self.folder + name))
            self._link(os.path.relpath(f"{current}/{name}", beside), self.folder + name)
        self._sync(names)
        self._link("new", self.current)

    def _link(self, target: str, path: str) -> None:
        os.symlink(target, self.spare)
        os.replace(self.spare, path)

    def _one_by_one(self, names: list[str]) -> None:
        """What a loader opens first goes first and comes back last, so that no mixture loads."""
        moves = [(self.folder + name, self._at("old", name)) for name in reversed(names)]
        moves += [(self._at("new", name), self.folder + name) for name in names]
        done = []
        try:
            for source, target in moves:
                if os.path.lexists(source):
                    os.rename(source, target)
                    done.append((source, target))
        except OSError:
            try:
                for source, target in reversed(done):
                    os.rename(target, source)
            except OSError as error:
                cause = (
                    f"it is half replaced ({error.strerror}), and its missing files are in {self.hidden}/old"
                )
                raise TensorError(cause, "move them back") from None
            raise

    def settle(self) -> None:
        """Give each name the file that it leads to, and remove the hidden folder."""
        side = os.readlink(self.current) if os.path.islink(self.current) else ""
        held = {each: self._names_in(each) for each in _SIDES}
        names = held["old"] | held["new"]
        for name in names if side in _SIDES else ():
            path = self.folder + name
            if is_switching(path) and os.path.basename(self.hidden) in os.readlink(path):
                if name in held[side]:
                    os.replace(f"{self.hidden}/{side}/{name}", path)
                else:
                    os.unlink(path)
        for folder in {os.path.dirname(self.folder + name) for name in names}:
            with suppress(OSError):
                system.sync(folder)
        if os.path.lexists(self.hidden):
            shutil.rmtree(self.hidden)

    def _names_in(self, side: str) -> set[str]:
        top = f"{self.hidden}/{side}/"
        walk = () if os.path.islink(top[:-1]) else os.walk(top, onerror=_unless_absent)
        return {os.path.join(folder, file).removeprefix(top) for folder, _, files in walk for file in files}

    def _sync(self, names: Iterable[str]) -> None:
        """Or a power cut could keep a later step, and lose an earlier one."""
        tops = (self.folder, *(f"{self.hidden}/{side}/" for side in _SIDES))
        for folder in {self.hidden, *(os.path.dirname(top + name) for top in tops for name in names)}:
            with suppress(FileNotFoundError, PermissionError):
                system.sync(folder)


def _unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
