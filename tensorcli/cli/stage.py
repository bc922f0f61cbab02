"""One command of a chain: what it is given, and what it gives. A command alone is a chain of one."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from tensorcli.cli.inputs import say_notes
from tensorcli.cli.options import Inputs, Picking, Printing, Writing
from tensorcli.errors import TensorError
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import shown_in
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.dtypes import parse_dtype
from tensorcli.opening import OpenOptions, open_bundles
from tensorcli.ops.selection import excluding, mark_picked
from tensorcli.outputs.destination import Destination
from tensorcli.storage.locations import stem_of
from tensorcli.syntax.numbers import parse_size

Rows = Sequence[tuple[str, Tensor]]


class Report(NamedTuple):
    """What a stage made of one input: a bundle, or one for each part."""

    bundles: Sequence[Bundle]
    rows: Callable[[], Rows] | None = None  # for the table, if it shows more than the results
    remark: str = ""  # for the closing line
    draw: bool = False  # a map goes under the table
    twin: Literal["clone", "link"] | None = None  # see Destination

    def tensors(self) -> list[tuple[str, Tensor, dict[str, object] | None]]:
        """By tensor, and then by part."""
        parts = [(part := b.origin.part) and {"part": part.label or part.number} for b in self.bundles]
        columns = [
            [(name, t, part) for name, t in shown_in(b).items()] for b, part in zip(self.bundles, parts)
        ]
        return [entry for row in zip(*columns) for entry in row]


class Line(NamedTuple):
    """The command line, around one stage's words."""

    before: list[str]
    words: list[str]
    after: list[str]
    typed: Sequence[str] = ()  # the stage's options, in the order that they were given


class Stage(NamedTuple):
    label: str | None  # for messages, if there are several stages
    line: Line
    inputs: Inputs
    names: Sequence[str]  # of its own SOURCEs
    opened: dict[int, list[Bundle]]  # those, once they are open. A stage runs again for each part of a split.
    # These are the whole chain's.
    writing: Writing
    printing: Printing
    destination: Destination | None
    sources_in_all: int
    ends_in_tables: bool
    # And these are its own again.
    as_stored: bool
    is_last: bool
    is_last_of_its_kind: bool
    given: Sequence[Bundle] = ()  # by the stage before

    def options(self) -> OpenOptions:
        raw = None if self.inputs.raw is None else parse_dtype(self.inputs.raw)
        offset = None if self.inputs.offset is None else parse_size(self.inputs.offset)
        return OpenOptions(raw, offset, stream=not self.inputs.spool, as_stored=self.as_stored)

    def open_source(self, name: str, how: OpenOptions) -> list[Bundle]:
        """One writer may fill named pipes in turn, so such a pipe streams only if it is the one SOURCE."""
        may_stream = self.sources_in_all == 1 or stem_of(name.partition("::")[0]) == "stdin"
        return open_bundles(name, how if may_stream else how._replace(stream=False))

    def bundles(self, how: OpenOptions | None = None) -> list[Bundle]:
        """What the stage before made, and then its own SOURCEs. A pipeline counts as its components."""
        bundles, how = list(self.given), how or self.options()
        for number, name in enumerate(self.names):
            try:
                if number not in self.opened:
                    self.opened[number] = self.open_source(name, how)
            except TensorError as error:
                is_last_word = [name] == (self.inputs.sources or [])[-1:]
                if bundles and is_last_word and isinstance(error.__cause__, FileNotFoundError):
                    error.hint = "every name is a SOURCE; a command that writes takes its output after -o"
                raise
            bundles += self.opened[number]
        return excluding(bundles, self.inputs.exclude or ())

    def to_look_at(self, picking: Picking, rows: int | None = None) -> list[Bundle]:
        """For the commands that only look. `rows` is the most that they will read of a tensor."""
        bundles = mark_picked(self.bundles(self.options()._replace(rows=rows)), picking.pick)
        say_notes(bundles, self.printing)
        return bundles
