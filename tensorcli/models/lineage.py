"""What became of each stored tensor. Where bytes are read from tells that, after any operation."""

from collections import defaultdict
from collections.abc import Mapping

from tensorcli.graph.bundle import Bundle
from tensorcli.graph.node import leaves
from tensorcli.graph.tensor import Tensor
from tensorcli.storage.extents import place_of

Heirs = dict[str, list[str]]


def unmoved(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> bool:
    """Whether each tensor is its own heir, and there are no others. That is usual, and quick to tell."""
    return before == after or (
        before.keys() == after.keys()
        and all(leaves(tensor)[0].storage is before[name].storage for name, tensor in after.items())
    )


def heirs_of(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> Heirs:
    """For each old name, the new names that hold its bytes. A tensor from elsewhere succeeds its namesake."""
    places = {name: place_of(tensor.storage) for name, tensor in before.items()}
    known, kept, foreign = set(places.values()), set(), set()
    moved: dict[object, list[str]] = defaultdict(list)
    for name, tensor in after.items():
        made_of = {place_of(leaf.storage) for leaf in leaves(tensor)} & known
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


def as_opened(bundle: Bundle) -> dict[str, Tensor]:
    """The tensors of all its inputs, before anything was done to them."""
    return {name: tensor for opened in bundle.origin.opened for name, tensor in opened.tensors.items()}
