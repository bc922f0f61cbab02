"""The repacking node: floats of 4 and 6 bits, to and from a byte each. No other node sees them packed."""

from collections.abc import Sequence
from math import lcm

from tensorcli.frozen import set_field
from tensorcli.graph.mosaic import view_of
from tensorcli.graph.node import Node, View, crop, in_bytes
from tensorcli.kernel.dtypes import UINT8, DType
from tensorcli.kernel.layout import dense


class Repacked(Node):
    """A row of bytes that hold `from_bits` each, as a row of bytes that hold `to_bits` each."""

    __slots__ = ("from_bits", "to_bits")
    from_bits: int
    to_bits: int
    by_boxes = False

    def __init__(self, row: View, from_bits: int, to_bits: int) -> None:
        super().__init__((row,), dense(UINT8, (row.nbytes * from_bits // to_bits,)))
        set_field(self, "from_bits", from_bits)
        set_field(self, "to_bits", to_bits)

    def on(self, inputs: Sequence[View]) -> "Repacked":
        return Repacked(inputs[0], self.from_bits, self.to_bits)

    def around(self, low: int, high: int) -> tuple[View, int]:
        group = lcm(self.from_bits, self.to_bits)
        taken, made = group // self.from_bits, group // self.to_bits
        first, end = low // made, -(-high // made)
        return self.on([crop(self.inputs[0], (slice(first * taken, end * taken),))]).view(), first * made


def widened(dtype: DType) -> DType:
    """With a byte to each value, as numpy holds it."""
    return dtype._replace(bits=8) if dtype.packed else dtype


def _as_a_row(view: View) -> View:
    return view_of(view, dense(UINT8, (view.nbytes,)))


def unpacked(view: View) -> View:
    dtype, node = view.layout.dtype, view.storage
    if not dtype.packed:
        return view
    layout = dense(widened(dtype), view.shape)
    start, inside_a_value = divmod(view.layout.offset * 8, dtype.bits)
    if isinstance(node, Repacked) and node.from_bits == dtype.bits and not inside_a_value:
        # Just packed, so the values are to be had from before that.
        return view_of(node.inputs[0], view.layout._replace(dtype=layout.dtype, offset=start))
    return View(Repacked(_as_a_row(in_bytes(view)), 8, dtype.bits), layout)


def packed(view: View, dtype: DType) -> View:
    """The inverse of `unpacked`."""
    if not dtype.packed:
        return view
    layout = dense(dtype, view.shape)
    return View(Repacked(_as_a_row(view), dtype.bits, 8), layout)
