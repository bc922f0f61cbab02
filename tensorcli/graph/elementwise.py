"""The map node: each element is made from the one at its index, so any view goes straight through it."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorcli.errors import Refusal
from tensorcli.frozen import set_field
from tensorcli.graph.mosaic import view_of
from tensorcli.graph.node import Node, Placed, View, crop
from tensorcli.graph.packing import packed, unpacked, widened
from tensorcli.kernel.compose import same_items
from tensorcli.kernel.dtypes import DType
from tensorcli.kernel.layout import Layout, dense
from tensorcli.kernel.regions import Box

NOT_CAST = "strings, dates and records are converted in numpy, with astype"
Blame = tuple[str | None, str | None, str | None]  # the file, tensor and stage to name in an error


class Cast(NamedTuple):
    """One cast that was asked for. It stays the same object, however the tensor is then cut up."""

    source: DType
    target: DType
    lossy: bool
    whole: View  # all that it was asked of
    blame: Blame

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[misc, unused-ignore]

    @property
    def may_refuse(self) -> bool:
        return not self.lossy and self.source.name != self.target.name


class Map(Node):
    """Its one input, after each of `casts` in turn."""

    __slots__ = ("casts",)
    casts: tuple[Cast, ...]

    def __init__(self, view: View, casts: tuple[Cast, ...]) -> None:
        super().__init__((view,), dense(casts[-1].target, view.layout.shape))
        set_field(self, "casts", casts)

    def on(self, inputs: Sequence[View]) -> "Map":
        return Map(inputs[0], self.casts)

    def crop(self, box: Box) -> View:
        return Map(crop(self.inputs[0], box), self.casts).view()

    def push(self, layout: Layout) -> Sequence[Placed] | None:
        """What it gives is still to be cast."""
        if not same_items(layout, self.layout):
            return None
        (below,), corner = self.inputs, (0,) * len(layout.shape)
        if layout.shape == self.layout.shape and layout.contiguous:
            return [(corner, below)]
        offset = layout.offset * below.dtype.bits // layout.dtype.bits
        return [(corner, view_of(below, Layout(below.dtype, layout.shape, layout.strides, offset)))]


def as_numbers(view: View) -> View:
    """The same values as numpy computes on them: one to an item, and little-endian."""
    view = unpacked(view)
    return cast(view, view.layout.dtype.little())


def cast(view: View, dtype: DType, lossy: bool = False, blame: Blame = (None, None, None)) -> View:
    old = view.layout.dtype
    if dtype == old:
        return view
    if dtype.big_endian and dtype.as_found() == old.as_found():
        return View(view.storage, view.layout._replace(dtype=dtype))
    if "opaque" in (dtype.kind, old.kind) and dtype != old.little():
        cause = f"{old} items are not numbers, so they cannot be cast to {dtype}"
        raise Refusal("untyped", cause) if old.name.startswith("V") else Refusal("numbers", cause, NOT_CAST)
    view = unpacked(view)
    return packed(Map(view, (Cast(view.layout.dtype, widened(dtype), lossy, view, blame),)).view(), dtype)
