"""The tile route: any view, in blocks that are shaped so that reads and writes are both long."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorcli.engine.blocks import bytes_read
from tensorcli.engine.loops.windows import has_rows_of, one_buffer, rows
from tensorcli.engine.moves import Move, Writer
from tensorcli.engine.reads import rows_of
from tensorcli.graph.node import crop
from tensorcli.kernel.layout import dense
from tensorcli.kernel.regions import Box, boxed


class Tiles(NamedTuple):
    moves: tuple[Move]
    boxes: Sequence[Box]
    shortest_row: int  # rows of this many bytes are sliced out in Python

    def bytes_read(self) -> int:
        return sum(bytes_read(crop(self.moves[0].view, box)) for box in self.boxes)

    def run(self) -> None:
        ((view, target, start),) = self.moves
        output, allocate = dense(view.dtype, view.shape), one_buffer()
        with Writer(target) as writer:
            for box in self.boxes:
                block, place = crop(view, box), boxed(output, box)
                if place.contiguous and has_rows_of(block, self.shortest_row):
                    at = start + place.offset
                    for some in rows(block, allocate):
                        at += writer.write(some, at)
                else:
                    from tensorcli.engine.loops.assign import as_buffer
                    from tensorcli.engine.loops.evaluate import read_in_c_order

                    writer.scatter(as_buffer(read_in_c_order(block)), start, *rows_of(place))
