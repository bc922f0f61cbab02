"""The two-pass route: a transpose so large that any tile would have short reads or short writes.

The output is cut into bands, each one run of the file. The first pass reads the source once, in its own
order, and drops each tile's share of a band into that band's run, as one piece. The second pass puts the
pieces of each band in order, in place. All reads and writes are long, whatever the size or the cache.
"""

from math import prod
from typing import NamedTuple

from tensorcli.engine import tuning, workers
from tensorcli.engine.blocks import bytes_read, item_bytes, source_orders
from tensorcli.engine.loops.assign import as_buffer, assign, in_c_order
from tensorcli.engine.loops.casting import bits_of
from tensorcli.engine.loops.evaluate import read
from tensorcli.engine.moves import Move, Writer
from tensorcli.engine.pages import unfilled
from tensorcli.engine.reads import CACHE_LINE
from tensorcli.graph.node import crop
from tensorcli.kernel.layout import dense
from tensorcli.kernel.regions import Box, box_shape, boxed, c_order, covering, cut, grown, relative, whole_box
from tensorcli.storage import system


class TwoPass(NamedTuple):
    """It takes all the threads itself."""

    moves: tuple[Move]

    def bytes_read(self) -> int:
        view = self.moves[0].view
        return bytes_read(view) + view.nbytes

    def run(self) -> None:
        workers.expect(self.moves[0].view.nbytes)  # for the second pass
        _copy(*self.moves)


def _copy(move: Move) -> None:
    view, shape = move.view, move.view.shape
    item, orders = item_bytes(view), source_orders(view)
    count = tuning.TILE // item
    band = grown(shape, c_order(shape), count)
    pieces = [grown(band, order, min(tuning.LONG_WRITE // 2 // item, count)) for order in orders]
    tile = grown(shape, orders[0], count, covering(pieces))
    # A thin band takes a few bytes from each row of a tile, so several are gathered at once.
    wide = grown(shape, orders[0], 8 * CACHE_LINE // item)
    bands = tuple(-(-least // size) * size for least, size in zip(wide, band))
    output, bits = dense(view.dtype, shape), bits_of(view.dtype.bits // 8)

    def place_of(piece: Box) -> int:
        """A band holds its pieces in C order, each of them unbroken."""
        around = tuple(
            slice(side.start // step * step, min((side.start // step + 1) * step, size))
            for side, step, size in zip(piece, band, shape)
        )
        sizes, band_sizes = box_shape(piece), box_shape(around)
        before = sum(
            side.start * prod(sizes[:axis]) * prod(band_sizes[axis + 1 :])
            for axis, side in enumerate(relative(piece, around))
        )
        return move.at + boxed(output, around).offset + before * bits.itemsize

    def scatter(box: Box) -> None:
        block = read(crop(view, box))
        with Writer(move.target) as writer:
            for some in cut(box, bands):
                ordered = in_c_order(block[relative(some, box)])
                for piece in cut(some, band):
                    writer.write([as_buffer(ordered[relative(piece, some)])], place_of(piece))
                del ordered  # or it would be held while the next is made

    def arrange(box: Box) -> None:
        block = unfilled(box_shape(box), bits)
        with Writer(move.target) as writer:
            for piece in cut(box, tile):
                stored = unfilled(box_shape(piece), bits)
                system.read_at(writer.fd, as_buffer(stored), place_of(piece))
                assign(block[relative(piece, box)], stored)
                del stored
            writer.write([as_buffer(block)], move.at + boxed(output, box).offset)

    workers.spread(scatter, list(cut(whole_box(shape), tile, orders[0])), view.nbytes)
    workers.spread(arrange, list(cut(whole_box(shape), band)), view.nbytes)
