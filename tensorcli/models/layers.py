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
    counts = {k: v for k, v in entries(document) if type(v) is int and v > 0 and re.fullmatch(_COUNT, k[-1])}
    if "t5" in str(document.get("model_type")) and ("num_layers",) in counts:
        counts.setdefault(("num_decoder_layers",), counts["num_layers",])  # its default
    return counts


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
    changed = [key for key, each in changes.items() if not all(map(_is_as_it_was, each))]
    for key in changed:
        _follow_count(revision, key, counts[key], changes[key])
    stated = dict(entries(revision.config.document))
    for key, (change, *_) in changes.items() if changed else ():
        if stated.get(key) is None:  # left to its default, it would follow the count that changed
            revision.follow(key, None, len(change.new) or None)
    return counted_names, let_go


def _in_order(change: Change) -> bool:
    return all(change.came_from.get(number) == number for number in range(len(change.new)))


def _is_as_it_was(change: Change) -> bool:
    return _in_order(change) and len(change.new) == len(change.old)


def _follow_count(revision: Revision, key: Key, old_count: int, changes: list[Change]) -> None:
    told, setting = f"{dotted(key)} is {old_count}", revision.settings.get(key)
    for prefix, _, new, _ in changes:
        if not new and not revision.settings:
            raise contradiction(f"{told}, but nothing is left of {prefix}*")
        wanted = setting if type(setting) is int else len(new)
        if new and (gap := next((number for number in range(wanted) if number not in new), None)) is not None:
            cause = f"it would count {counted(wanted, 'layer')}, but {prefix}{gap} is missing"
            later = [f"--rename '{prefix}{n}.*={prefix}{gap}.*'" for n in sorted(new) if n > gap]
            renumber = f"close the gap with {later[0]}{' and so on' * bool(later[1:])}" if later else ""
            revision.dispute(contradiction(cause, f"{dotted(key)}={gap}", renumber), revision.is_set(key))
            return
    changes = [change for change in changes if change.new]
    if len({len(change.new) for change in changes}) > 1:
        if revision.settings:
            return
        each = listed(f"{change.prefix}* has {counted(len(change.new), 'layer')}" for change in changes)
        raise contradiction(f"{told}, but {each}", otherwise="change them alike")
    for change in changes[:1]:
        revision.follow(key, old_count, len(change.new))
        if role_of(change.prefix) == "decoder":
            revision.decoder_layers = dict(sorted(change.came_from.items()))
        if not _follow_lists(revision, key, change) and not revision.sets_other_than(key):
            _check_kinds(change, setting if type(setting) is int else len(change.new))


def _check_kinds(change: Change, count: int) -> None:
    """Such as a dense layer among experts. Which kind goes where, a config says in ways of its own."""
    for number in range(count):
        source = change.old.get(change.came_from.get(number, -1), change.new[number])
        if source.keys() != change.old[min(number, len(change.old) - 1)].keys():
            raise contradiction(f"the new {change.prefix}{number} is another kind of layer than it has there")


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
