"""Carry out a plan: fill temporary files, check that no input changed, then publish them all."""

import errno
from typing import TYPE_CHECKING, NamedTuple

from tensorcli.engine.reading import keep_pipes
from tensorcli.errors import TensorError
from tensorcli.outputs.fill import fill_files
from tensorcli.outputs.plan import Patch, Plan, Twin
from tensorcli.outputs.publish import publish
from tensorcli.outputs.temporary import Temporaries
from tensorcli.storage.pipes import Pipe

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Written(NamedTuple):
    paths: list[str]
    removed: list[str]  # the old weight files of checkpoints that were replaced
    # Bytes, by how they got there.
    copied: int
    cloned: int
    linked: int
    left_in_place: int
    notes: list[str]


def write(plan: Plan, executor: "Executor | None" = None) -> Written:
    """With an executor, each output file is one of its tasks. Without, local threads share the work."""
    with Temporaries() as temporaries:
        files = [
            (output, temporaries.name_beside(output.path))
            for output in plan.outputs
            if not output.stream and not isinstance(output.contents, Patch)
        ]
        streams = [output for output in plan.outputs if output.stream]
        if len(streams) + bool(files) > 1:  # each stream is a pass of its own
            keep_pipes(view for output in plan.outputs for view in output.views())
        if executor is None:
            cloned = fill_files(files)
        else:
            from tensorcli.outputs.cluster import fill_on

            cloned = fill_on(executor, files)
        for output in streams:
            from tensorcli.outputs.in_order import fill_stream

            fill_stream(output)
        for source in plan.inputs:
            if isinstance(source, Pipe):  # even if none of it is written, it may be cut short or go on
                source.finish()
        try:
            removed = publish(plan, {output.path: path for output, path in files})
        except TensorError as error:
            if getattr(error.__cause__, "errno", None) in (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP):
                error.hint = "this filesystem cannot rename files; write to a local disk, or use -o - > FILE"
            raise
    return tally(plan, cloned, removed)


def tally(plan: Plan, cloned: int, removed: list[str]) -> Written:
    """`cloned` is what the engine cloned, of the files that it filled."""
    copied, linked, left = -cloned, 0, 0
    for output in plan.outputs:
        contents = output.contents
        if isinstance(contents, Patch):
            copied, left = copied + len(contents.data), left + output.nbytes - len(contents.data)
        elif not isinstance(contents, Twin):
            copied, left = copied + output.nbytes, left + output.viewed_bytes
        elif contents.link:
            linked += output.nbytes
        else:
            cloned += output.nbytes
    return Written(
        [output.path for output in plan.outputs], removed, copied, cloned, linked, left, plan.notes
    )
