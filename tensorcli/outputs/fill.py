"""Give files their bytes, under their temporary names."""

import errno
import os
from collections.abc import Iterator, Sequence
from functools import partial

from tensorcli.engine import tuning
from tensorcli.engine.reading import reading
from tensorcli.errors import TensorError, about
from tensorcli.formats.base import Archive, Segment
from tensorcli.graph.node import View
from tensorcli.outputs.plan import Output, Twin
from tensorcli.outputs.temporary import create, remove_files
from tensorcli.storage import system
from tensorcli.storage.extents import Extent
from tensorcli.storage.sources import LocalSource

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
    from tensorcli.outputs.in_order import fill_in_order

    remove_files(path for _, path in files)
    for output, path in files:
        with about(output.path):
            if isinstance(output.contents, Twin):
                _make_twin(output.contents, output, path)
            else:
                fill_in_order(output, partial(create, path, output, os.O_WRONLY), final=False)
    return 0


def _fill_in_any_order(files: Sequence[tuple[Output, str]]) -> int:
    unfilled: list[tuple[list[Segment], str, str]] = []
    with reading((view for output, _ in files for view in output.views()), recheck=False) as jobs:
        for output, path in files:
            with about(output.path):
                if isinstance(contents := output.contents, Twin):
                    _make_twin(contents, output, path)
                    continue
                fd = create(path, output)
                try:
                    if isinstance(contents, list) and not _written_at_once(contents, fd):
                        _write_headers(contents, fd)
                        unfilled.append((contents, output.path, path))
                finally:
                    os.close(fd)
        archives = [(output, path) for output, path in files if isinstance(output.contents, Archive)]
        if not (unfilled or archives or jobs):
            return 0
        from tensorcli.engine.copy import copy
        from tensorcli.engine.moves import Target, moves_of

        moves = [
            move
            for segments, name, path in unfilled
            for move in moves_of(placed(segments), Target(name, path))
        ]
        if archives:
            from tensorcli.outputs.in_order import archive_jobs

            jobs[:0] = archive_jobs(archives, [move.view for move in moves])
        return copy(moves, jobs)


def _written_at_once(segments: list[Segment], fd: int) -> bool:
    """A header, and at most one small tensor, need no more than one call, and no engine."""
    data: list[bytes] = []
    for segment in segments if len(segments) <= 2 else ():
        if isinstance(segment, bytes):
            data.append(segment)
        elif segment.unbroken and segment.nbytes < tuning.WORTH_A_THREAD:
            extent = segment.storage
            if isinstance(extent, Extent) and isinstance(extent.source, LocalSource):
                data.append(extent.source.read(extent.start + segment.layout.offset, segment.nbytes))
    if len(data) == len(segments):
        system.write_at(fd, data, 0)
    return len(data) == len(segments)


def _with_offsets(segments: list[Segment]) -> Iterator[tuple[Segment, int]]:
    at = 0
    for segment in segments:
        yield segment, at
        at += len(segment) if isinstance(segment, bytes) else segment.nbytes


def _write_headers(segments: list[Segment], fd: int) -> None:
    for segment, at in _with_offsets(segments):
        if isinstance(segment, bytes):
            system.write_at(fd, [segment], at)


def placed(segments: list[Segment]) -> Iterator[tuple[View, int]]:
    return ((segment, at) for segment, at in _with_offsets(segments) if not isinstance(segment, bytes))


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
