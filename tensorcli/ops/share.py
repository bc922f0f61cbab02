"""share: ties between tensors, and a report of what is shared or could be."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from tensorcli.engine.reading import keep_pipes
from tensorcli.engine.reductions.equality import identical, sample
from tensorcli.engine.survey import survey
from tensorcli.errors import TensorError, about
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import marked, shown_in
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.share import share_buffer, share_data
from tensorcli.models.quantised import Units, parted
from tensorcli.ops.hash import digests
from tensorcli.ops.selection import EVERYTHING, Pick, followers, picked
from tensorcli.syntax.patterns import new_names, required_matches
from tensorcli.text import listed


class Sharing(NamedTuple):
    shared: list[list[str]]  # names over one storage
    identical: list[list[str]]  # equal dtype, shape and bytes, each in a storage of its own
    wasted_bytes: int


def all_identical(pairs: Sequence[tuple[Tensor, Tensor]]) -> list[bool]:
    keep_pipes(chain.from_iterable(pairs))
    return survey(lambda _, pair: identical(*pair), pairs)


def sharing_storage(bundle: Bundle) -> list[list[str]]:
    return _alike(bundle, lambda name: bundle[name].storage)


def _duplicates(tensors: Mapping[str, Tensor]) -> list[list[str]]:
    """A tensor is read whole only if another has its dtype, its shape and a sample of its bytes."""

    def form(name: str) -> object:
        return tensors[name].dtype, tensors[name].shape

    groups = _alike([name for name in tensors if tensors[name].nbytes], form)
    suspects: list[str] = []
    keep_pipes(tensors[name] for names in groups for name in names)
    for names in groups:
        samples = {name: sample(tensors[name]) for name in names}
        suspects += names if None in samples.values() else chain.from_iterable(_alike(names, samples.get))
    found = digests({name: tensors[name] for name in suspects})
    in_order = (name for names in groups for name in names if name in found)
    return _alike(in_order, lambda name: (form(name), found[name]))


def _alike(names: Iterable[str], key: Callable[[str], object]) -> list[list[str]]:
    """The groups of two or more that have one key."""
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def sharing(bundle: Bundle) -> Sharing:
    first_names = {(t.storage, t.layout): name for name, t in reversed(list(bundle.tensors.items()))}
    groups = _duplicates({name: bundle[name] for name in reversed(first_names.values())})
    return Sharing(sharing_storage(bundle), groups, sum(bundle[g[0]].nbytes * (len(g) - 1) for g in groups))


def ties_named(bundle: Bundle, new: str, old: str) -> dict[str, str]:
    """Each new name, and its tensor. `old` is a pattern, and `new` a name that exists or else a template."""
    names = bundle.names()
    with about(bundle.origin.path):
        if new in names:
            found = dict.fromkeys(required_matches(old, names), new)
        else:
            found = new_names(old, new, names, bundle.origin.stem)
        ties = {name: source for source, name in found.items()}
        if len(ties) < len(found):
            cause = f"a tie needs one tensor, but '{old}' matches {listed(found)}"
            raise TensorError(cause, "for a tie to each, keep what differs, as in '{p}.new={p}.old'")
    return ties


def tie(bundle: Bundle, new: str, old: str, keep_shape: bool = False, discard: bool = False) -> Bundle:
    """Make `new` use the bytes of `old`: share_data for a new name, share_buffer for one that exists."""
    origin = bundle.with_tensors({}, {}).origin  # in its history, all these ties are one operation
    for name, source in ties_named(bundle, new, old).items():
        bundle = _tie_with_scales(bundle, name, source, keep_shape, discard).amended(origin=origin)
    return bundle


def _tie_with_scales(bundle: Bundle, new: str, old: str, keep_shape: bool, discard: bool) -> Bundle:
    units = Units(bundle).by_weight
    giving, taking = units.get(old), units.get(new)
    if taking and (not giving or giving.companions.keys() != taking.companions.keys()):
        with about(bundle.origin.path):
            raise parted(taking, f"'{old}' has no scales to match")
    if giving:  # its scales are tied with it
        for role, companion in giving.companions.items():
            bundle = _tie(bundle, giving.name_for(role, new), companion, keep_shape, discard)
    return _tie(bundle, new, old, keep_shape, discard)


def _tie(bundle: Bundle, new: str, old: str, keep_shape: bool, discard: bool) -> Bundle:
    old = bundle.aliases.get(old, old)
    giver = bundle[old]
    with about(bundle.origin.path, new):
        if new == old:
            raise TensorError("it cannot be tied to itself")
        (shared,) = (
            share_buffer([giver], [bundle[new]], [not keep_shape]) if new in bundle else [share_data(giver)]
        )
        assert shared is not None
        if new in bundle and not discard and not _loses_nothing(bundle[new], shared):
            cause = f"its values differ from those of '{old}', and tying would lose them"
            raise TensorError(cause, "add --discard if that is what you want")
    if shared.shape != giver.shape:
        loose = bundle.untied({new} & bundle.aliases.keys())
        tied = loose.with_tensors({**loose.tensors, new: shared}, loose.aliases)
    else:
        tied = _tied(bundle, {new: old})
    named = {*shown_in(bundle), new} - bundle.tensors.keys() | {new}
    names = [name for name in tied if name in tied.tensors or name in named]
    return marked(tied, names)


def _loses_nothing(before: Tensor, after: Tensor) -> bool:
    same_count = before.layout.numel == after.layout.numel
    return same_count and all_identical([(before, after.view_shape(before.shape))])[0]


def _tied(bundle: Bundle, ties: Mapping[str, str]) -> Bundle:
    tensors = {name: tensor for name, tensor in bundle.tensors.items() if name not in ties}
    aliases = {alias: ties.get(target, target) for alias, target in bundle.aliases.items()}
    return bundle.with_tensors(tensors, {**aliases, **ties})


def dedupe(bundle: Bundle, pick: Pick = EVERYTHING) -> Bundle:
    """Tie the picked tensors that have equal dtype, shape and bytes. The first of each group stays."""
    groups = _duplicates({name: bundle[name] for name in picked(bundle, pick) if name in bundle.tensors})
    tied = _tied(bundle, {name: first for first, *others in groups for name in others})
    return tied if groups else tied.amended(note="no two of the picked tensors are identical")


def untie(bundle: Bundle, pick: Pick = EVERYTHING) -> Bundle:
    """Make each picked alias, and each alias of a picked tensor, a tensor of its own."""
    names = picked(bundle, pick)
    return bundle.untied({*names, *followers(bundle, names, pick)})
