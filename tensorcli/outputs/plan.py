"""A plan is plain data: every file to write, and what goes in it."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tensorcli.formats.base import Archive, Segment
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.node import View
from tensorcli.outputs.destination import Destination, Place
from tensorcli.storage.sources import File, Source


class Twin(NamedTuple):
    """A second name for a file's disk blocks."""

    file: File
    link: bool


class Patch(NamedTuple):
    """An in-place change that lies within one sector."""

    file: File
    at: int
    data: bytes


Contents = list[Segment] | Archive | Twin | Patch


class Output(NamedTuple):
    path: str
    contents: Contents
    existing: os.stat_result | None = None  # what is there now, or what a link there leads to
    predecessor: os.stat_result | None = None  # the file that it takes over from, and whose mode it keeps
    stream: bool = False
    viewed_bytes: int = 0  # for a view file: the data that it points at
    mode: int = 0o666  # of a new file, before the umask
    states_its_length: bool = True  # no reader takes it if it is cut short

    def segments(self) -> list[Segment]:
        if isinstance(self.contents, Archive):
            return [segment for member in self.contents.members.values() for segment in member]
        return self.contents if isinstance(self.contents, list) else []

    def views(self) -> list[View]:
        return [segment for segment in self.segments() if isinstance(segment, View)]

    def with_views(self, views: Iterable[View]) -> "Output":
        """Others in place of its own, in their order."""
        rest, contents = iter(views), self.contents

        def replaced(segments: list[Segment]) -> list[Segment]:
            return [segment if isinstance(segment, bytes) else next(rest) for segment in segments]

        if isinstance(contents, Archive):
            contents = contents._replace(members={name: replaced(s) for name, s in contents.members.items()})
        return self._replace(contents=replaced(contents) if isinstance(contents, list) else contents)

    @property
    def nbytes(self) -> int:
        """Its size; for an archive, that of its members."""
        if isinstance(self.contents, Twin | Patch):
            return self.contents.file.size
        return sum([len(s) if isinstance(s, bytes) else s.nbytes for s in self.segments()])


class Group(NamedTuple):
    """Outputs in one folder that change as one, such as a model's config and its weights."""

    folder: str
    outputs: list[Output]  # those that a loader opens first come last
    # The paths that they take over from, which go unless they are written.
    supersedes: Callable[[], list[str]]
    old: dict[str, os.stat_result]  # those paths, when the plan was made

    def removed(self) -> list[str]:
        kept = {output.path for output in self.outputs}
        return [path for path in self.old if path not in kept]


class Plan(NamedTuple):
    destination: Destination
    outputs: list[Output]
    groups: list[Group]
    inputs: dict[Source, None]  # an ordered set
    notes: list[str]
    written_for: dict[Bundle, list[str]]  # the paths that each bundle goes to
    # Without these, a set of files is plainly incomplete: a split's part 0, or else the first output.
    leaders: dict[str, None]
    parts: list[Place]  # those whose paths are numbered

    def removed(self) -> list[str]:
        return [path for group in self.groups for path in group.removed()]
