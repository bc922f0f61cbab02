"""Give outputs their bytes: files under their temporary names, and streams as they are."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

from tensorcli.engine import workers
from tensorcli.engine.copy import copy, moves_of
from tensorcli.engine.inputs import reading
from tensorcli.engine.ranges import small_bytes
from tensorcli.engine.staging import spill, staged, staged_moves
from tensorcli.engine.streams import chunks
from tensorcli.engine.targets import Move, Target
from tensorcli.errors import TensorError, about
from tensorcli.formats.base import Archive, Segment
from tensorcli.outputs.destination import STDOUT
from tensorcli.outputs.plan import Output, Twin
from tensorcli.outputs.temporary import create, remove_files
from tensorcli.storage import system
from tensorcli.storage.ranges import Extent, Member
from tensorcli.storage.sources import Scratch
from tensorcli.tensor import Computed, Tensor, bytes_of

# How a mount of an object store says that a file is written once, from its start to its end.
_ONLY_IN_ORDER = {*system.UNSUPPORTED, errno.ESPIPE, errno.EACCES}


def fill_files(files: Sequence[tuple[Output, str]]) -> int:
    """Create each temporary file with its output's contents. Returns how many bytes were cloned."""
    try:
        return _fill_in_any_order(files)
    except TensorError as error:
        refused = isinstance(error.__cause__, OSError) and error.__cause__.errno in _ONLY_IN_ORDER
        if not refused or all(error.file != output.path for output, _ in files):
            raise
    remove_files(path for _, path in files)
    for output, path in files:
        with about(output.path):
            if isinstance(output.contents, Twin):
                _make_twin(output.contents, output, path)
            else:
                _fill_in_order(output, partial(create, path, output, os.O_WRONLY), final=False)
    return 0


def _fill_in_any_order(files: Sequence[tuple[Output, str]]) -> int:
    moves: list[Move] = []
    archives = []
    with reading((tensor for output, _ in files for tensor in output.tensors()), recheck=False) as checks:
        for output, path in _with_archives_staged(files):
            contents = output.contents
            with about(output.path):
                if isinstance(contents, Twin):
                    _make_twin(contents, output, path)
                    continue
                fd = create(path, output)
                try:
                    if isinstance(contents, list):
                        if not _written_at_once(contents, fd):
                            moves += moves_of(_placed(contents, fd), Target(output.path, path))
                    elif isinstance(contents, Archive):
                        workers.expect(output.nbytes)
                        archives.append(partial(_write_archive, contents, path, output.path))
                finally:
                    os.close(fd)
        return copy(staged_moves(moves), [*archives, *checks])


def _written_at_once(segments: list[Segment], fd: int) -> bool:
    """A header and one small tensor need no more than one call."""
    first, last = segments[0], segments[-1]
    if (
        len(segments) == 2
        and isinstance(first, bytes)
        and isinstance(last, Tensor)
        and (data := small_bytes(last))
    ):
        system.write_at(fd, [first, data], 0)
        return True
    return False


def _placed(segments: list[Segment], fd: int) -> Iterator[tuple[Tensor, int]]:
    """Where each tensor goes. The headers between them are written on the way."""
    at = 0
    for segment in segments:
        if isinstance(segment, bytes):
            at += system.write_at(fd, [segment], at)
        else:
            yield segment, at
            at += segment.nbytes


def _with_archives_staged(files: Sequence[tuple[Output, str]]) -> Iterator[tuple[Output, str]]:
    """Archives are written one by one, so parts of a compressed member would each inflate it again."""
    zipped = [output for output, _ in files if isinstance(output.contents, Archive)]
    parts = [
        t for output in zipped for t in output.tensors() if isinstance(t.storage, Member) and not t.whole
    ]
    ready: dict[Segment, Segment] = dict(zip(parts, staged(parts)))
    for output, path in files:
        if ready and isinstance(archive := output.contents, Archive):
            members = {
                name: [ready.get(s, s) for s in segments] for name, segments in archive.members.items()
            }
            output = output._replace(contents=archive._replace(members=members))
        yield output, path


def _make_twin(twin: Twin, output: Output, path: str) -> None:
    try:
        if twin.link:
            os.link(os.path.realpath(twin.file.path), path)
        else:
            os.close(create(path, output))
            held = twin.file.descriptor()
            system.clone_file(held.fd, path)
    except OSError as error:
        if error.errno not in {*system.UNSUPPORTED, errno.EMLINK}:
            raise
        raise TensorError(
            f"{twin.file.name} cannot be {'hard-linked' if twin.link else 'cloned'} to here "
            f"({error.strerror}), and share never copies",
            "write a view with -o NAME.tview, make a hard link with --link, or copy it with convert",
        ) from None


def _bytes_in_order(segments: list[Segment], outlet: int | None = None) -> Iterator[system.Buffer]:
    for _, group in groupby(segments, type):
        same = list(group)
        yield from (segment for segment in same if isinstance(segment, bytes))
        yield from chunks([segment for segment in same if isinstance(segment, Tensor)], outlet)


def _write_archive(archive: Archive, file: str | int, name: str) -> None:
    import zipfile

    with about(name), open(file, "r+b") as opened, zipfile.ZipFile(opened, "w") as zipped:
        zipped.comment = archive.comment
        for member, segments in archive.members.items():
            entry = zipfile.ZipInfo(member)  # dated 1980, so the same input gives the same bytes
            entry.compress_type = zipfile.ZIP_DEFLATED if archive.compress else zipfile.ZIP_STORED
            with zipped.open(entry, "w", force_zip64=True) as inside:
                for chunk in _bytes_in_order(segments):
                    inside.write(chunk)


def fill_stream(output: Output) -> None:
    stdout = output.path == STDOUT
    with about("stdout" if stdout else output.path):
        opener = partial(os.dup, 1) if stdout else partial(os.open, output.path, os.O_WRONLY | os.O_APPEND)
        _fill_in_order(output, opener, final=True)


def _fill_in_order(output: Output, opener: Callable[[], int], final: bool) -> None:
    """What is `final` cannot be taken back, so whatever could be refused half way is done first."""
    with reading(output.tensors()) as checks:
        workers.expect(output.nbytes)
        workers.run(checks, output.nbytes)
        if isinstance(output.contents, Archive):
            scratch = Scratch()  # zipfile would write other bytes to a file that cannot seek
            _write_archive(output.contents, os.dup(scratch.descriptor().fd), scratch.place)
            scratch.reserve(os.fstat(scratch.descriptor().fd).st_size)
            segments: list[Segment] = [bytes_of(Extent(scratch, 0, scratch.size))]
        else:
            segments = output.segments()
            if doubtful := [tensor for tensor in output.tensors() if final and _may_be_refused(tensor)]:
                made: dict[Segment, Segment] = {t: bytes_of(e) for t, e in zip(doubtful, spill(doubtful))}
                segments = [made.get(segment, segment) for segment in segments]
        fd = opener()
        try:
            system.widen_pipe(fd)
            for chunk in _bytes_in_order(segments, fd):
                system.write_all(fd, chunk)
        finally:
            os.close(fd)


def _may_be_refused(tensor: Tensor) -> bool:
    storage = tensor.storage
    if not isinstance(storage, Computed):
        return isinstance(storage, Member)
    checked = not storage.lossy and storage.parts[0].dtype.name != storage.layout.dtype.name
    return checked or any(map(_may_be_refused, storage.parts))
