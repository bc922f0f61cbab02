"""A config counts a model's layers. The count follows when whole layers come, go or move."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tensorcli.errors import TensorError
from tensorcli.models.config import Key, Revision, contradiction, dotted, entries, role_of
from tensorcli.models.lineage import Heirs
from tensorcli.text import counted, listed

_COUNT = r"((en|de)coder_)?(num_|n_)?((en|de)coder_|hidden_|single_)?(layers?|depth)|(num|n)_blocks"
# A stack is the tensors PREFIX.N.REST: for each N, the names by their REST.
Stack = dict[int, dict[str, str]]


class Change(NamedTuple):
    prefix: str  # as it was
    old: Stack
    new: Stack
    came_from: dict[int, int]  # for a new layer, the old one


def _parts(name: str) -> tuple[str, int, str] | None:
    match = re.fullmatch(r"((?:[^.]*\.)*?)(0|[1-9][0-9]{0,8})(\..*|)", name)
    return (match[1], int(match[2]), match[3]) if match else None


def stacks_in(names: Iterable[str]) -> dict[str, Stack]:
    stacks: dict[str, Stack] = defaultdict(lambda: defaultdict(dict))
    for name in names:
        if parts := _parts(name):
            stacks[parts[0]][parts[1]][parts[2]] = name
    return {prefix: dict(stack) for prefix, stack in stacks.items()}


def layer_counts(document: Mapping[str, Any]) -> dict[Key, int]:
    return {k: v for k, v in entries(document) if type(v) is int and v > 0 and re.fullmatch(_COUNT, k[-1])}


def _keys_for(prefix: str, stack: Stack, counts: Mapping[Key, int]) -> list[Key]:
    """An encoder and a decoder often have as many layers, and then their names tell which key is whose."""
    fitting = [key for key, count in counts.items() if count == len(stack) == max(stack) + 1]
    roles = (role_of(prefix), "")
    return next(
        filter(None, ([key for key in fitting if role_of(dotted(key)) == role] for role in roles)), fitting
    )


def _change(prefix: str, old: Stack, heirs: Heirs, stacks: Mapping[str, Stack]) -> Change | None:
    """None if its tensors are still there, but no longer as numbered layers."""
    successors = [
        (number, heir) for number, layer in old.items() for name in layer.values() for heir in heirs[name]
    ]
    moves = [(number, parts) for number, heir in successors if (parts := _parts(heir))]
    if not moves:
        return None if successors else Change(prefix, old, {}, {})
    ((new_prefix, _),) = Counter(parts[0] for _, parts in moves).most_common(1)
    came_from = {parts[1]: number for number, parts in moves if parts[0] == new_prefix}
    return Change(prefix, old, stacks[new_prefix], came_from)


def follow_layers(revision: Revision, heirs: Heirs, after: Iterable[str]) -> tuple[set[str], set[str]]:
    """Returns the old names in the layers that the config counts, and those in layers that it has let go."""
    counts, new_stacks = layer_counts(revision.config.document), stacks_in(after)
    changes: dict[Key, list[Change]] = defaultdict(list)
    counted_names, let_go = set[str](), set[str]()
    for prefix, stack in stacks_in(heirs).items():
        if change := _change(prefix, stack, heirs, new_stacks):
            keys = _keys_for(prefix, stack, counts)
            for key in keys:
                changes[key].append(change)
            # With no key of its own, it may have ended in layers that the config never counted.
            if keys or (len(change.new) in counts.values() and _in_order(change)):
                kept = set(change.came_from.values())
                for number, layer in stack.items():
                    (counted_names if number in kept else let_go).update(layer.values())
    for key, its_changes in changes.items():
        if any(not _in_order(change) or len(change.new) != counts[key] for change in its_changes):
            _follow_count(revision, key, counts[key], its_changes)
    return counted_names, let_go


def _in_order(change: Change) -> bool:
    return all(change.came_from.get(number) == number for number in range(len(change.new)))


def _follow_count(revision: Revision, key: Key, old_count: int, changes: list[Change]) -> None:
    doubt = _doubt(changes)
    if doubt and revision.is_set(key):
        return
    if doubt:
        raise contradiction(f"{dotted(key)} is {old_count}, but {doubt}", f"{dotted(key)}=N")
    change = changes[0]
    revision.follow(key, old_count, len(change.new))
    if not _follow_lists(revision, key, change) and not revision.is_set(key):
        for number, layer in change.new.items():
            # Such as a dense layer among experts. Which kind goes where, the config says in ways of its own.
            source = change.old.get(change.came_from.get(number, -1), layer)
            if source.keys() != change.old.get(number, change.old[old_count - 1]).keys():
                cause = f"the new {change.prefix}{number} is another kind of layer than the config has there"
                raise contradiction(cause, f"{dotted(key)}={len(change.new)}")


def _doubt(changes: list[Change]) -> str:
    for prefix, _, new, _ in changes:
        if not new:
            return f"nothing is left of {prefix}*"
        if missing := [number for number in range(len(new)) if number not in new]:
            return f"the layers are no longer numbered from 0 without a gap: {prefix}{missing[0]} is missing"
    if len({len(change.new) for change in changes}) > 1:
        return listed(f"{change.prefix}* has {counted(len(change.new), 'layer')}" for change in changes)
    return ""


def _follow_lists(revision: Revision, count_key: Key, change: Change) -> bool:
    """Beside the count, there may be lists with an entry for each layer. Returns whether there were."""
    order = [change.came_from.get(number) for number in range(len(change.new))]
    sources = [number for number in order if number is not None]
    found = False
    for key, value in entries(revision.config.document):
        if key[:-1] != count_key[:-1] or not value or role_of(key[-1]) not in ("", role_of(count_key[-1])):
            continue
        if isinstance(value, str) and "pattern" in key[-1] and len(value) == len(change.old):
            new: object = "".join(value[number] for number in sources)
        elif not isinstance(value, list) or re.search("architectures|token|stage_names", key[-1]):
            continue
        elif re.search("layer|ind(ex|ices)|idx", key[-1]) and _are_layer_numbers(value):
            # They may be counted from 1.
            if not revision.is_set(key) and (not _in_order(change) or value[-1] >= len(change.new)):
                raise _uncertain(key, "names layers by their numbers")
            continue
        elif len(value) == len(change.old):
            new = [value[number] for number in sources]
        else:
            continue
        found = True
        if revision.is_set(key):
            continue
        if len(sources) < len(order) or not re.search("layer|pattern|_size$|_heads$", key[-1]):
            raise _uncertain(key, "seems to have an entry for each layer")
        revision.follow(key, value, new)
    return found


def _are_layer_numbers(values: list[Any]) -> bool:
    return all(type(value) is int for value in values) and values == sorted(set(values))


def _uncertain(key: Key, why: str) -> TensorError:
    return contradiction(f"the layers have changed, and {dotted(key)} {why}", f"'{dotted(key)}=[...]'")


def check_layer_counts(revision: Revision, names: Iterable[str]) -> None:
    """For a config whose own weights are not at hand: each count must be that of some stack."""
    lengths = sorted({len(stack) for stack in stacks_in(names).values()})
    for key, count in layer_counts(revision.config.document).items():
        if lengths and count not in lengths and not revision.is_set(key):
            cause = f"{dotted(key)} is {count}, but the weights have {listed(map(str, lengths))} layers"
            raise contradiction(cause, f"{dotted(key)}=N")
