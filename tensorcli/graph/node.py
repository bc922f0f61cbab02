"""A view is a layout over a storage. A storage is stored bytes, or a node, which is made of other views."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import ClassVar, Final

from tensorcli.frozen import Frozen, set_field
from tensorcli.kernel.dtypes import UINT8, DType
from tensorcli.kernel.layout import Layout, Shape, dense
from tensorcli.kernel.regions import Box, box_shape, boxed, whole_box
from tensorcli.storage.extents import Extent, Storage, place_of


class View:
    """All that the engine knows of a tensor. Final, not Frozen: they are made by the hundred thousand."""

    __slots__ = ("layout", "nbytes", "storage")

    def __init__(self, storage: Storage, layout: Layout) -> None:
        self.storage: Final = storage
        self.layout: Final = layout
        self.nbytes: Final = layout.nbytes

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def file_offset(self) -> int | None:
        """Where its first element is in its file, if it is there as such."""
        return self.storage.start + self.layout.offset if isinstance(self.storage, Extent) else None

    @property
    def whole(self) -> bool:
        """Whether its bytes, in C order, are exactly its storage."""
        return self.layout.offset == 0 and self.nbytes == self.storage.size and self.layout.contiguous

    @property
    def unbroken(self) -> bool:
        """Whether its bytes, in C order, are one plain run of a source."""
        return type(self.storage) is Extent and self.layout.contiguous


Placed = tuple[Shape, View]  # the corner of a box, and what fills the box


class Node(Storage, Frozen):
    """Bytes that are nowhere yet: the C order of `layout`. The engine makes them as they are needed."""

    __slots__ = ("inputs", "layout", "number", "remembered")
    inputs: Sequence[View]
    layout: Layout
    number: int
    remembered: dict[object, View]
    by_boxes: ClassVar[bool] = True  # any box of it can be made from boxes of its inputs
    _numbers = count(1)

    def __init__(self, inputs: Sequence[View], layout: Layout) -> None:
        set_field(self, "inputs", inputs)
        set_field(self, "layout", layout)
        set_field(self, "size", layout.nbytes)
        set_field(self, "number", next(self._numbers))

    @property
    def label(self) -> str:
        return f"computed:{self.number}"

    def remembering(self, key: object, work_out: Callable[[], View]) -> View:
        """One answer for each key, so that the views which ask for it share it."""
        if not hasattr(self, "remembered"):
            set_field(self, "remembered", {})
        return self.remembered.get(key) or self.remembered.setdefault(key, work_out())

    def view(self) -> View:
        return View(self, self.layout)

    def on(self, inputs: Sequence[View]) -> "Node":
        """The same work on other inputs, of the same shapes."""
        raise NotImplementedError

    def crop(self, box: Box) -> View:
        """A box of it, made of just what that needs of its inputs."""
        raise NotImplementedError

    def push(self, layout: Layout) -> Sequence[Placed] | None:
        """A view of it, as boxes that are views of its inputs. None if there are no such boxes."""
        return None

    def around(self, low: int, high: int) -> tuple[View, int]:
        """An unbroken part of it that holds those bytes, and how many bytes come before that."""
        box, step, skipped = list(whole_box(self.layout.shape)), self.size, 0
        for axis, size in enumerate(self.layout.shape):
            step //= size
            box[axis] = side = slice((low - skipped) // step, -(-(high - skipped) // step))
            skipped += side.start * step
            if side.stop - side.start > 1:
                break
        return self.crop(tuple(box)), skipped


def node_seen_whole(view: View) -> Node | None:
    """The node, if the view has its elements in its shape. It may still call them another dtype."""
    node, layout = view.storage, view.layout
    if not isinstance(node, Node) or not node.by_boxes:
        return None
    return node if layout is node.layout or (layout.shape == node.layout.shape and view.whole) else None


def retyped(view: View, dtype: DType) -> View:
    """The same bits, as a dtype of the same width."""
    return view if view.layout.dtype == dtype else View(view.storage, view.layout._replace(dtype=dtype))


def in_bytes(view: View) -> View:
    """The same bytes in the same order, as elements of one byte each."""
    return View(view.storage, view.layout.as_bytes())


def crop(view: View, box: Box) -> View:
    if box_shape(box) == view.layout.shape:
        return view
    if node := node_seen_whole(view):
        return retyped(node.crop(box), view.layout.dtype)
    return View(view.storage, boxed(view.layout, box))


def bytes_of(storage: Storage) -> View:
    return View(storage, dense(UINT8, (storage.size,)))


def views_under(view: View) -> Iterator[View]:
    """Itself, then what it is made of, first input first. A node that is met again is not entered again."""
    waiting, entered = [view], set()
    while waiting:
        yield (view := waiting.pop())
        if isinstance(node := view.storage, Node) and node not in entered:
            entered.add(node)
            waiting += reversed(node.inputs)


def leaves(view: View) -> Sequence[View]:
    """The views of stored bytes that it is made from."""
    node = view.storage
    if not isinstance(node, Node):
        return (view,)
    if len(node.inputs) == 1 and not isinstance(node.inputs[0].storage, Node):
        return node.inputs
    return [below for below in views_under(view) if not isinstance(below.storage, Node)]


def with_leaves(views: Sequence[View], replace: Callable[[View], View]) -> list[View]:
    """For views that have been pushed down, and so are shallow. Those that share a node still do."""
    rebuilt: dict[Node, Node] = {}

    def with_own(view: View) -> View:
        node = view.storage
        if not isinstance(node, Node):
            return replace(view)
        if node not in rebuilt:
            inputs = list(map(with_own, node.inputs))
            rebuilt[node] = node if inputs == list(node.inputs) else node.on(inputs)
        return view if rebuilt[node] is node else View(rebuilt[node], view.layout)

    return [with_own(view) if view.nbytes else view for view in views]


def same_tensor(a: View, b: View) -> bool:
    """One layout over the same bytes, though their file may have been opened twice."""
    return a.layout == b.layout and place_of(a.storage) == place_of(b.storage)
