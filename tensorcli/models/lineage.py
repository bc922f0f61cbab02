"""What became of each stored tensor. Where bytes are read from tells that, after any operation."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from tensorcli.graph.bundle import Bundle
from tensorcli.graph.node import Node, View, views_under
from tensorcli.graph.tensor import Tensor
from tensorcli.storage.extents import Storage, place_of

Heirs = dict[str, list[str]]


def unmoved(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> bool:
    """Whether each tensor is its own heir, and there are no others. That is usual, and quick to tell."""
    return before == after or (
        before.keys() == after.keys()
        and all(_starts_in(tensor, before[name].storage) for name, tensor in after.items())
    )


def _starts_in(view: View, storage: Storage) -> bool:
    while view.storage is not storage and isinstance(view.storage, Node):
        view = view.storage.inputs[0]
    return view.storage is storage


def heirs_of(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> Heirs:
    """For each old name, the new names that hold its bytes. A tensor from elsewhere succeeds its namesake."""
    places = {name: place_of(tensor.storage) for name, tensor in before.items()}
    known, kept, foreign = set(places.values()), set(), set()
    moved: dict[object, list[str]] = defaultdict(list)
    for name, tensor in after.items():
        made_of = {place_of(view.storage) for view in views_under(tensor)} & known
        if not made_of:
            foreign.add(name)
        elif places.get(name) in made_of:
            kept.add(name)
        for place in made_of - {places.get(name)}:
            moved[place].append(name)
    return {
        name: [name] if name in kept or name in foreign else moved.get(place, [])
        for name, place in places.items()
    }


def regroups(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> bool:
    """Whether any tensors were cut apart or joined."""
    if Counter(t.shape for t in before.values()) == Counter(t.shape for t in after.values()):
        return False
    heirs = heirs_of(before, after)
    made = {heir for successors in heirs.values() for heir in successors}
    joins = (after[heir].storage for heir in made if heir not in before or after[heir] is not before[heir])
    return any(len(successors) > 1 for successors in heirs.values()) or any(
        isinstance(node, Node) and len(node.inputs) > 1 for node in joins
    )


def as_opened(bundle: Bundle) -> dict[str, Tensor]:
    """The tensors of all its inputs, before anything was done to them."""
    return {name: tensor for opened in bundle.origin.opened for name, tensor in opened.tensors.items()}
