"""Push a view down to the stored bytes, so that nothing is read or computed that it leaves out.

However deep the graph, the result is shallow: a mosaic of maps of stored views, less whatever is not needed.
A few views cannot go through a node, such as one that cuts across the rows of a join. Such a view stays on
top of the part of the node that it spans, and the engine makes that part's bytes a range at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from operator import add

from tensorcli import limits
from tensorcli.graph.elementwise import Cast, Map
from tensorcli.graph.mosaic import Mosaic, as_if_written, assembled, view_of
from tensorcli.graph.node import Node, Placed, View, in_bytes, node_seen_whole
from tensorcli.kernel.compose import refined, same_items
from tensorcli.kernel.layout import Shape, dense
from tensorcli.kernel.regions import boxes_between


def pushed(view: View, depth: int = 0) -> View:
    """The same values in the same shape."""
    if not isinstance(view.storage, Node) or not view.nbytes or is_plain_cast(view):
        return view
    boxes: list[Placed] = []
    waiting: list[tuple[Shape, View, tuple[Cast, ...]]] = [((0,) * len(view.shape), view, ())]
    while waiting:
        corner, part, casts = waiting.pop()
        node = part.storage
        shares = node.push(part.layout) if isinstance(node, Node) else None
        if shares is not None:
            casts = node.casts + casts if isinstance(node, Map) else casts
            waiting += [(tuple(map(add, corner, inner)), below, casts) for inner, below in reversed(shares)]
            continue
        part = _left_on_top(part, node, depth + 1) if isinstance(node, Node) else part
        boxes.append((corner, Map(part, casts).view() if casts else part))
    return assembled(view.dtype, view.shape, boxes)


def is_plain_cast(view: View) -> bool:
    """Of stored bytes, and seen as it is. A model has as many as it has tensors, so they take short cuts."""
    node = view.storage
    return type(node) is Map and view.layout is node.layout and not isinstance(node.inputs[0].storage, Node)


def _left_on_top(view: View, node: Node, depth: int) -> View:
    limits.RESHAPED_JOINS.check(depth)
    layout = view.layout
    if node_seen_whole(view):  # one that pushes no view down
        return View(_with_pushed_inputs(node, depth), layout)
    if same_items(layout, node.layout):
        finer = refined(layout, node.layout.shape)
        if finer.shape != layout.shape and node.push(finer) is not None:
            return view_of(pushed(View(node, finer), depth), dense(layout.dtype, layout.shape))
    # The span is rounded outwards, so that views which interleave come to lie on one node, and can be swept.
    low, high = layout.span()
    grain = 1 << max((high - low).bit_length() - 3, 0)
    low, high = low - low % grain, min(high + -high % grain, node.size)
    part, skipped = node.around(low, high)
    below = node.remembering((skipped, part.nbytes), lambda: _in_one_storage(part, depth))
    return View(below.storage, layout._replace(offset=below.layout.offset + layout.offset - skipped))


def _in_one_storage(view: View, depth: int) -> View:
    """Pushed down, and unbroken."""
    node = view.storage
    if isinstance(node, Node) and not node.by_boxes and view.whole:
        return _with_pushed_inputs(node, depth).view()
    view = pushed(view, depth)
    return view if view.layout.contiguous else as_if_written(view)


def _with_pushed_inputs(node: Node, depth: int) -> Node:
    return node.on([pushed(below, depth) for below in node.inputs])


def terminals(view: View) -> Sequence[View]:
    """What fills a pushed view's boxes, on its own axes: stored views, and those left on top of a node."""
    node = node_seen_whole(view)
    return (view,) if node is None else [each for below in node.inputs for each in terminals(below)]


def with_terminals(view: View, replace: Callable[[View], View]) -> View:
    node = node_seen_whole(view)
    if node is None:
        return replace(view)
    return View(node.on([with_terminals(below, replace) for below in node.inputs]), view.layout)


def in_sequence(view: View) -> Iterator[View]:
    """Pushed views whose bytes, one after another, are its bytes. They may have any shape and dtype."""
    if view.layout.dtype.packed:
        view = in_bytes(view)
    waiting = [pushed(view)] if view.nbytes else []
    while waiting:
        view = waiting.pop()
        if (parts := _end_to_end(view)) is None:
            yield view
        else:
            waiting += reversed(parts)


def _end_to_end(view: View) -> Sequence[View] | None:
    node, layout = view.storage, view.layout
    if not isinstance(node, Node) or not node.by_boxes or not layout.contiguous:
        return None
    if not node_seen_whole(view):
        item = node.layout.dtype.bits // 8
        if layout.offset % item or view.nbytes % item:
            return None
        boxes = boxes_between(node.layout.shape, layout.offset // item, (layout.offset + view.nbytes) // item)
        return [pushed(node.crop(box)) for box in boxes]
    if isinstance(node, Mosaic):
        return node.end_to_end()
    below = node.inputs[0]
    parts = _end_to_end(below) if isinstance(node, Map) else None
    if parts is None or any(part.dtype.bits != below.dtype.bits for part in parts):
        return None
    return [pushed(node.on([part]).view()) for part in parts]
