"""Make a run's outputs appear. At every instant, a name holds its old bytes or its whole new ones."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

from tensorcli.errors import TensorError, about
from tensorcli.outputs import patch
from tensorcli.outputs.names import Namer, settle
from tensorcli.outputs.plan import Output, Patch, Plan
from tensorcli.outputs.temporary import uninterrupted
from tensorcli.storage import system

_LOCK_SECONDS = 60


def publish(plan: Plan, temporary: dict[str, str]) -> None:
    """`temporary` maps each final path to the file that holds its bytes."""
    outputs = [output for output in plan.outputs if not output.stream]
    durable = [o for o in outputs if (plan.destination.sync or o.predecessor) and o.path in temporary]
    for output in durable:
        settle(output, temporary[output.path])

    may_replace = plan.destination.force or plan.destination.path is None
    grouped = {output.path for group in plan.groups for output in group.outputs}
    with ExitStack() as stack:
        locked = ""
        if plan.groups or (outputs and may_replace):
            folders = [*_folders_of(outputs), *(os.path.abspath(group.folder) for group in plan.groups)]
            stack.enter_context(_turn_in(locked := os.path.commonpath(folders)))
        for source in plan.inputs:
            source.check_unchanged()
        with uninterrupted(), Namer(temporary, may_replace) as namer:
            for output in outputs:
                if isinstance(output.contents, Patch):
                    patch.apply(output.contents)
                elif output.path not in grouped:
                    namer.name(output)
            for group in plan.groups:
                from tensorcli.outputs.switchover import switch

                with nullcontext() if os.path.samefile(group.folder, locked) else _turn_in(group.folder):
                    plan.notes.extend(switch(group, namer))
    for folder in _folders_of(durable):
        with about(folder), suppress(PermissionError):
            system.sync(folder)


def _folders_of(outputs: list[Output]) -> list[str]:
    return [os.path.abspath(folder) for folder in {os.path.dirname(output.path) for output in outputs}]


@contextmanager
def _turn_in(folder: str) -> Iterator[None]:
    """Runs that may replace files take turns, so that their sets of files do not interleave."""
    with ExitStack() as stack:
        with suppress(OSError):  # the folder may be unreadable, or on a filesystem without locks
            fd = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, fd)
            deadline = time.monotonic() + _LOCK_SECONDS
            while not _try_lock(fd):
                if time.monotonic() > deadline:
                    raise TensorError(f"another process has held a lock on {folder} for {_LOCK_SECONDS} s")
                time.sleep(0.01)
        yield


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
