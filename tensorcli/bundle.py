"""A bundle is what a file holds: named tensors, ties between them, and metadata."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from tensorcli.kernel.dtypes import DType
from tensorcli.storage.locations import Folder
from tensorcli.storage.sources import Source
from tensorcli.syntax.patterns import required_matches
from tensorcli.syntax.templates import Part
from tensorcli.tensor import Tensor

# Paddle's LoD and SelectedRows are bundles of a `value` and its indices, marked in the metadata.
KINDS = {"lod": "lod0", "selected_rows": "rows"}


class Origin(NamedTuple):
    """Where a bundle was read from, and what was there besides tensors."""

    path: str = ""
    format: str = "safetensors"
    stem: str = "tensors"
    # Every file that was opened for it, its own first. No output may replace one, except in place.
    sources: tuple[Source, ...] = ()
    # Bytes that are no tensor's, under names that the format chooses. An in-place change keeps them.
    leftovers: Mapping[str, Tensor] = {}
    data_start: int | None = None
    unread: int = 0  # bytes that follow an array, and may be more data
    # What left tensors behind without being asked to drop them, if anything did. It rules out --in-place.
    narrowed_by: str = ""
    # The inputs, just as they were opened. What became of their tensors tells how a config must change.
    opened: "tuple[Bundle, ...]" = ()
    cast_to: DType | None = None
    as_stored: bool = False  # a quantised weight and its scales are taken for unrelated tensors
    # The folder that was named, if one was. For a pipeline that is its root, and this is one component.
    folder: Folder | None = None
    component: str = ""


class Results(NamedTuple):
    """The names that the last operation reports on."""

    names: Collection[str]
    # What the user picked, which includes any that the operation then left as they were. An output with room
    # for fewer tensors may take just these. None if the user did not pick.
    chosen: Collection[str] | None

    @staticmethod
    def picked(names: Collection[str]) -> "Results":
        return Results(names, names)


class Bundle(Mapping[str, Tensor]):
    """A mapping from names, aliases included, to tensors. Operations return new bundles."""

    __slots__ = ("aliases", "metadata", "notes", "origin", "part", "pristine", "reported", "tensors")
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        metadata: Mapping[str, str] | None = None,
        aliases: Mapping[str, str] | None = None,
        origin: Origin = Origin(),
        notes: tuple[str, ...] = (),
    ) -> None:
        self.tensors = tensors
        self.metadata = metadata or {}
        self.aliases = aliases or {}  # a second name, and the tensor that it stands for
        self.origin = origin
        self.notes = notes
        self.reported: Results | None = None
        self.part: Part | None = None
        self.pristine = False  # True for what `open_bundle` returns: exactly what its files hold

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

    def results(self) -> Mapping[str, Tensor]:
        return self.tensors if self.reported is None else {name: self[name] for name in self.reported.names}

    def chosen(self) -> Mapping[str, Tensor]:
        if self.reported is None or self.reported.chosen is None:
            return self.tensors
        return {name: self[name] for name in self.reported.chosen}

    @property
    def kind(self) -> str:
        kind = self.metadata.get("kind", "")
        return kind if "value" in self and KINDS.get(kind) in self else "dense"

    def holding(
        self, tensors: Mapping[str, Tensor], aliases: Mapping[str, str], reported: Results | None = None
    ) -> "Bundle":
        """Other contents, with this bundle's metadata and history."""
        bundle = Bundle(tensors, self.metadata, aliases, self.origin, self.notes)
        bundle.reported, bundle.part = reported, self.part
        return bundle

    def but(
        self, *, metadata: Mapping[str, str] | None = None, note: str = "", origin: Origin | None = None
    ) -> "Bundle":
        """The same contents."""
        bundle = self.holding(self.tensors, self.aliases, self.reported)
        bundle.metadata = self.metadata if metadata is None else metadata
        bundle.notes = (*self.notes, note) if note else self.notes
        bundle.origin = origin or self.origin
        return bundle

    def narrowed_by(self, what: str) -> "Bundle":
        return self.but(origin=self.origin._replace(narrowed_by=what))

    def only(self, names: Collection[str], reported: Results | None = None) -> "Bundle":
        """Drop every other name. The first alias of a dropped tensor takes its place."""
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in names}
        aliases, heirs = {}, {name: name for name in tensors}
        for alias, target in self.aliases.items():
            if alias in names and heirs.setdefault(target, alias) == alias:
                tensors[alias] = self.tensors[target]
            elif alias in names:
                aliases[alias] = heirs[target]
        return self.holding(tensors, aliases, reported)

    def narrowed(self, pattern: str) -> "Bundle":
        """`SOURCE::PATTERN`: the other tensors are not there."""
        return self.only(required_matches(pattern, self.names())).narrowed_by("::PATTERN")

    def untied(self, aliases: Collection[str]) -> "Bundle":
        """Make those aliases tensors of their own."""
        tensors = {**self.tensors, **{alias: self[alias] for alias in self.aliases if alias in aliases}}
        kept = {alias: target for alias, target in self.aliases.items() if alias not in aliases}
        return self.holding(tensors, kept, self.reported)
