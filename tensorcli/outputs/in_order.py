"""Outputs that are written from their first byte to their last: pipes, archives, and files on some mounts."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby

from tensorcli.engine import workers
from tensorcli.engine.copy import staged
from tensorcli.engine.planner.spilling import Staging, spilled
from tensorcli.engine.reading import pipes_under, reading
from tensorcli.engine.streams import Lend, chunks, lined_up
from tensorcli.errors import about
from tensorcli.formats.base import Archive, Segment
from tensorcli.graph.elementwise import Map
from tensorcli.graph.node import View, bytes_of, views_under
from tensorcli.graph.pushdown import pushed
from tensorcli.outputs.destination import STDOUT
from tensorcli.outputs.plan import Output
from tensorcli.storage import system
from tensorcli.storage.extents import Extent
from tensorcli.storage.members import Member
from tensorcli.storage.pipes import Pipe
from tensorcli.storage.sources import Scratch

HELD_BACK = 1 << 20


def fill_stream(output: Output) -> None:
    stdout = output.path == STDOUT
    with about("stdout" if stdout else output.path):
        opener = partial(os.dup, 1) if stdout else partial(os.open, output.path, os.O_WRONLY | os.O_APPEND)
        fill_in_order(output, opener, final=True)


def fill_in_order(output: Output, opener: Callable[[], int], final: bool) -> None:
    """What is `final` cannot be taken back. If a run fails, no reader may take what it sent for whole."""
    if isinstance(output.contents, Archive):
        output = _zipped_in_scratch(output)
    elif final and not output.states_its_length:
        output = _checked_in_scratch(output)
    with ExitStack() as stack:
        with reading(output.views()) as checks:
            workers.expect(output.nbytes)
            workers.run(checks, output.nbytes)
            segments = output.with_views(lined_up(output.views())).segments()
            stack.callback(os.close, fd := opener())
            outlet = _Outlet(fd, output.nbytes)
            for chunk in _bytes_in_order(segments, outlet.lend):
                outlet.write(chunk)
        outlet.release()


class _Outlet:
    """It holds back the end, until every check has passed."""

    def __init__(self, fd: int, nbytes: int) -> None:
        system.widen_pipe(fd)
        self._fd, self._free, self._held = fd, max(nbytes - HELD_BACK, 0), bytearray()

    def write(self, chunk: system.Buffer) -> None:
        data = memoryview(chunk)
        system.write_all(self._fd, now := data[: self._free])
        self._held += data[len(now) :]
        self._free -= len(now)

    def lend(self, run: Extent) -> int:
        """Not from a user's file, which could change while its pages wait in a pipe."""
        source, sent = run.source, 0
        if isinstance(source, Scratch | Pipe):
            while count := source.lend(self._fd, min(run.size - sent, self._free), run.start + sent):
                sent, self._free = sent + count, self._free - count
                workers.advance(count)
        return sent

    def release(self) -> None:
        system.write_all(self._fd, self._held)


def _bytes_in_order(segments: list[Segment], lend: Lend | None = None) -> Iterator[system.Buffer]:
    for _, group in groupby(segments, lambda segment: isinstance(segment, bytes)):
        same = list(group)
        yield from (segment for segment in same if isinstance(segment, bytes))
        yield from chunks([segment for segment in same if isinstance(segment, View)], lend)


def archive_jobs(archives: Sequence[tuple[Output, str]], read_later: Sequence[View]) -> list[workers.Job]:
    """Those that read a pipe are done at once, in order, before what is `read_later`."""
    views = [view for output, _ in archives for view in output.views()]
    piped = bool(pipes_under(views))
    ready = iter(lined_up(views, read_later if piped else ()))
    workers.expect(sum(output.nbytes for output, _ in archives))
    jobs: list[workers.Job] = [
        partial(_write_archive, output.with_views(ready), path, output.path) for output, path in archives
    ]
    if not piped:
        return jobs
    with workers.on_this_thread():
        workers.run(jobs, 0)
    return []


def _write_archive(output: Output, file: str | int, name: str) -> None:
    import zipfile

    archive = output.contents
    assert isinstance(archive, Archive)
    with about(name), open(file, "r+b") as opened, zipfile.ZipFile(opened, "w") as zipped:
        zipped.comment = archive.comment
        for member, segments in archive.members.items():
            entry = zipfile.ZipInfo(member)  # dated 1980, so the same input gives the same bytes
            entry.compress_type = zipfile.ZIP_DEFLATED if archive.compress else zipfile.ZIP_STORED
            with zipped.open(entry, "w", force_zip64=True) as inside:
                for chunk in _bytes_in_order(segments):
                    inside.write(chunk)


def _zipped_in_scratch(output: Output) -> Output:
    """A member's CRC goes before its data, and zipfile writes other bytes to a file that cannot seek."""
    scratch = Scratch()
    with reading(output.views()) as checks:
        workers.expect(output.nbytes)
        workers.run(checks, output.nbytes)
        _write_archive(
            output.with_views(lined_up(output.views())), os.dup(scratch.descriptor().fd), scratch.place
        )
    scratch.reserve(os.fstat(scratch.descriptor().fd).st_size)
    return output._replace(contents=[bytes_of(Extent(scratch, 0, scratch.size))])


def _checked_in_scratch(output: Output) -> Output:
    staging = checked_first(output)
    with reading(filter(_may_be_refused, output.views())) as checks:
        workers.run(checks, output.nbytes)
        return output.with_views(staged(staging))


def checked_first(output: Output) -> Staging:
    """If it does not state its length, whatever could be refused half way is done before it is sent."""
    views = output.views()
    doubtful = [] if output.states_its_length else list(filter(_may_be_refused, views))
    spills, copies = spilled(doubtful)
    made = dict(zip(doubtful, copies))
    return Staging(spills, [made.get(view, view) for view in views])


def _may_be_refused(view: View) -> bool:
    storages = [part.storage for part in views_under(pushed(view))]
    return (
        any(isinstance(storage, Member) for storage in storages)
        or any(cast.may_refuse for node in storages if isinstance(node, Map) for cast in node.casts)
        or bool(pipes_under([view]))
    )
