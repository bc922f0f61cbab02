"""Which of a view's bytes depend on a value that a cast would refuse.

A view that is left on top of a node has the values in its gaps computed too. If one of them is refused, the
same graph is made again over marks in place of values, which tells whether the view keeps any such value.
"""

from collections.abc import Sequence

from tensorcli.frozen import set_field
from tensorcli.graph.elementwise import Cast, Map
from tensorcli.graph.node import Node, View, crop
from tensorcli.kernel.layout import Layout, dense
from tensorcli.kernel.regions import Box
from tensorcli.storage.extents import Extent
from tensorcli.storage.sources import Memory


class Ruin(Node):
    """In place of a map: an element is marked if its input is, or if one of the casts would refuse it."""

    __slots__ = ("casts",)
    casts: tuple[Cast, ...]

    def __init__(self, values: View, marks: View, casts: tuple[Cast, ...]) -> None:
        super().__init__((values, marks), dense(casts[-1].target, values.shape))
        set_field(self, "casts", casts)

    def on(self, inputs: Sequence[View]) -> "Ruin":
        return Ruin(inputs[0], inputs[1], self.casts)

    def crop(self, box: Box) -> View:
        return self.on([crop(view, box) for view in self.inputs]).view()


def lenient(view: View) -> View:
    """A pushed view, with casts that refuse nothing."""
    node = view.storage
    if not isinstance(node, Node):
        return view
    inputs = list(map(lenient, node.inputs))
    if isinstance(node, Map):
        return View(Map(inputs[0], tuple(cast._replace(lossy=True) for cast in node.casts)), view.layout)
    return View(node.on(inputs), view.layout)


def marks_of(view: View) -> View:
    """Laid out like a pushed view. Its bytes are zero wherever the view's are sound."""
    node, (dtype, shape, _, _) = view.storage, view.layout
    if not isinstance(node, Node):
        zeros = Memory(bytes(dtype.bits // 8))
        return View(Extent(zeros, 0, zeros.size), Layout(dtype, shape, (0,) * len(shape)))
    marks = list(map(marks_of, node.inputs))
    if isinstance(node, Map):
        return View(Ruin(lenient(node.inputs[0]), marks[0], node.casts), view.layout)
    return View(node.on(marks), view.layout)
