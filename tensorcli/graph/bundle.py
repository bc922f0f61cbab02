"""A bundle is what a file holds: named tensors, ties between them, and metadata."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from tensorcli.frozen import Frozen, set_field
from tensorcli.graph.node import View
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.dtypes import DType
from tensorcli.storage.locations import Folder
from tensorcli.storage.sources import Source
from tensorcli.syntax.patterns import required_matches
from tensorcli.syntax.templates import Part


class Origin(NamedTuple):
    """Where a bundle was read from, and what was there besides tensors."""

    path: str = ""
    format: str = "safetensors"
    stem: str = "tensors"
    # Every file that was opened for it, its own first. No output may replace one, except in place.
    sources: tuple[Source, ...] = ()
    # Bytes that are no tensor's, under names that the format chooses. An in-place change keeps them.
    leftovers: Mapping[str, View] = {}
    data_start: int | None = None
    unread: int = 0  # bytes that follow an array, and may be more data
    # What left tensors behind without being asked to drop them, if anything did. It rules out --in-place.
    narrowed_by: str = ""
    # The inputs, just as they were opened. What became of their tensors tells how a config must change.
    opened: "tuple[Bundle, ...]" = ()
    # What earlier operations gave, oldest first. A config follows them one by one.
    earlier: "tuple[Bundle, ...]" = ()
    cast_to: DType | None = None
    as_stored: bool = False  # a quantised weight and its scales are taken for unrelated tensors
    # The folder that was named, if one was. For a pipeline that is its root, and this is one component.
    folder: Folder | None = None
    component: str = ""
    part: Part | None = None  # which of a split's parts it is


class Bundle(Mapping[str, Tensor], Frozen):
    """A mapping from names, aliases included, to tensors. Operations return new bundles."""

    __slots__ = ("aliases", "metadata", "notes", "origin", "tensors")
    __eq__, __hash__ = object.__eq__, object.__hash__
    tensors: Mapping[str, Tensor]
    metadata: Mapping[str, str]
    aliases: Mapping[str, str]  # a second name, and the tensor that it stands for
    origin: Origin
    notes: tuple[str, ...]

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        metadata: Mapping[str, str] | None = None,
        aliases: Mapping[str, str] | None = None,
        origin: Origin = Origin(),
        notes: tuple[str, ...] = (),
    ) -> None:
        set_field(self, "tensors", tensors)
        set_field(self, "metadata", metadata or {})
        set_field(self, "aliases", aliases or {})
        set_field(self, "origin", origin)
        set_field(self, "notes", notes)

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.aliases.get(name, name)]

    def __contains__(self, name: object) -> bool:
        return name in self.tensors or name in self.aliases

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def __len__(self) -> int:
        return len(self.tensors) + len(self.aliases)

    def __repr__(self) -> str:
        return f"Bundle({self.origin.path!r}, {len(self.tensors)} tensors)"

    def names(self) -> Collection[str]:
        return {**self.tensors, **self.aliases}.keys() if self.aliases else self.tensors.keys()

    @property
    def as_opened(self) -> bool:
        """Whether it is exactly what its one input holds."""
        contents = self.tensors, self.aliases, self.metadata
        return [(stored.tensors, stored.aliases, stored.metadata) for stored in self.origin.opened] == [
            contents
        ]

    def with_tensors(self, tensors: Mapping[str, Tensor], aliases: Mapping[str, str]) -> "Bundle":
        """Other contents, with this bundle's metadata and history."""
        return Bundle(tensors, self.metadata, aliases, self.origin, self.notes)

    def handed_on(self) -> "Bundle":
        """The same contents for the next operation, with this bundle as the last of their earlier states."""
        origin = self.origin._replace(earlier=(*self.origin.earlier, self))
        return Bundle(self.tensors, self.metadata, self.aliases, origin, self.notes)

    def amended(
        self, *, metadata: Mapping[str, str] | None = None, note: str = "", origin: Origin | None = None
    ) -> "Bundle":
        """The same tensors."""
        metadata, notes = self.metadata if metadata is None else metadata, (*self.notes, *[note] * bool(note))
        return Bundle(self.tensors, metadata, self.aliases, origin or self.origin, notes)

    def narrowed_by(self, what: str) -> "Bundle":
        return self.amended(origin=self.origin._replace(narrowed_by=what))

    def restricted_to(self, names: Collection[str]) -> "Bundle":
        """Drop every other name. The first alias of a dropped tensor takes its place."""
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in names}
        aliases, heirs = {}, {name: name for name in tensors}
        for alias, target in self.aliases.items():
            if alias in names and heirs.setdefault(target, alias) == alias:
                tensors[alias] = self.tensors[target]
            elif alias in names:
                aliases[alias] = heirs[target]
        return self.with_tensors(tensors, aliases)

    def narrowed(self, pattern: str) -> "Bundle":
        """`SOURCE::PATTERN`: the other tensors are not there."""
        return self.restricted_to(required_matches(pattern, self.names())).narrowed_by("::PATTERN")

    def untied(self, aliases: Collection[str]) -> "Bundle":
        """Make those aliases tensors of their own."""
        tensors = {**self.tensors, **{alias: self[alias] for alias in self.aliases if alias in aliases}}
        kept = {alias: target for alias, target in self.aliases.items() if alias not in aliases}
        return self.with_tensors(tensors, kept)
