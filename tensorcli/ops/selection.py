"""Which tensors a command acts on, and how its results take their place among the rest."""

from collections.abc import Collection, Mapping, Sequence
from types import TracebackType
from typing import NamedTuple, TypeVar

from tensorcli import limits
from tensorcli.errors import Refusal, TensorError, about
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import Outcome, marked
from tensorcli.graph.tensor import Tensor
from tensorcli.models.quantised import Unit, Units
from tensorcli.syntax.patterns import NO_CAPTURES, Captures, matches, required_matches, searchable
from tensorcli.text import counted, listed

T = TypeVar("T")
Named = Sequence[tuple[str, Tensor]]


class Pick(NamedTuple):
    """The tensors that match any of `tensors` (all, if there is none) and none of `skip`."""

    tensors: str | Sequence[str] = ()
    skip: str | Sequence[str] = ()

    @property
    def given(self) -> bool:
        return bool(self.tensors or self.skip)


EVERYTHING = Pick()


def as_list(patterns: str | Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns


class acting_on(about):
    """Like `about`. If a kernel refuses one tensor of several, it also says how to pass that one over."""

    __slots__ = ("several",)

    def __init__(self, bundle: Bundle, name: str | None) -> None:
        super().__init__(bundle.origin.path, name)
        self.several = len(bundle.tensors) > 1

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.several and isinstance(error, Refusal):
            error.hint = "; ".join(
                filter(None, (error.hint, "-t and --skip pick which tensors this applies to"))
            )
        super().__exit__(kind, error, trace)


def skipped(bundle: Bundle, pick: Pick) -> set[str]:
    names = searchable(bundle.names(), patterns := as_list(pick.skip))
    with about(bundle.origin.path):
        return {name for pattern in patterns for name in required_matches(pattern, names)}


def picked(bundle: Bundle, pick: Pick) -> dict[str, Captures]:
    """In the bundle's order. An alias is picked by its exact name, or by a glob that misses its tensor."""
    if not pick.given:
        return dict.fromkeys(bundle.tensors, NO_CAPTURES)
    names = searchable(bundle.names(), patterns := as_list(pick.tensors))
    found: dict[str, Captures] = {} if patterns else dict.fromkeys(names, NO_CAPTURES)
    with about(bundle.origin.path):
        for pattern in reversed(patterns):
            found |= required_matches(pattern, names)
        for name in skipped(bundle, pick):
            found.pop(name, None)
        if not found:
            raise TensorError("--skip leaves no tensor picked")
    exact = set(patterns)
    return {
        name: found[name]
        for name in names
        if name in found and (name in exact or bundle.aliases.get(name) not in found)
    }


def followers(bundle: Bundle, changing: Collection[str], pick: Pick) -> list[str]:
    """The aliases that go with their tensor, and so stay tied to it."""
    staying = skipped(bundle, pick) if bundle.aliases else ()
    return [alias for alias, target in bundle.aliases.items() if target in changing and alias not in staying]


def taken(bundle: Bundle, pick: Pick) -> Bundle:
    """Only what is picked, with the aliases that follow it, and the scales of quantised weights."""
    if not pick.given:
        return bundle
    names, units = picked(bundle, pick), Units(bundle).by_weight
    weights = [units[name] for name in (*names, *followers(bundle, names, pick)) if name in units]
    names |= {name: NO_CAPTURES for unit in weights for name in unit.companions.values()}
    kept = marked(bundle.restricted_to({*names, *followers(bundle, names, pick)}), names)
    return kept.narrowed_by("-t or --skip, in convert") if len(kept) < len(bundle) else kept


def with_units(
    bundle: Bundle, chosen: dict[str, T], pick: Pick
) -> tuple[Bundle, dict[str, T], dict[str, Unit]]:
    """What is chosen, less the companions of quantised weights; and those weights' units, which carry them.

    Equal scales may serve unlike weights, so the ties of those units are undone.
    """
    units = Units(bundle)
    if not units:
        return bundle, chosen, {}
    tied = [alias for alias in followers(bundle, chosen, pick) if alias in units.by_weight]
    chosen = chosen | {alias: chosen.get(alias, chosen[bundle.aliases[alias]]) for alias in tied}
    with about(bundle.origin.path):
        touched = units.touched_by(chosen)
    companions = {name for unit in touched.values() for name in unit.companions.values()}
    changing = companions.union(chosen)
    loose = {
        a for a, target in bundle.aliases.items() if a in units and (a in changing or target in changing)
    }
    return bundle.untied(loose), {n: how for n, how in chosen.items() if n not in companions}, touched


def patterns_for(bundles: Sequence[Bundle], patterns: Sequence[str]) -> list[Sequence[str]]:
    """Those that apply to each input. Among a pipeline's components, a pattern need match in only one."""
    if components := [bundle for bundle in bundles if bundle.origin.component]:
        skipped(_all_in_one(components), Pick(skip=patterns))
    return [[p for p in patterns if not b.origin.component or matches(p, b.names())] for b in bundles]


def picks_for(bundles: Sequence[Bundle], pick: Pick) -> list[Pick | None]:
    """The pick for each input; None for a pipeline's component in which it picks nothing."""
    picks: list[Pick | None] = []
    each = zip(
        bundles, patterns_for(bundles, as_list(pick.tensors)), patterns_for(bundles, as_list(pick.skip))
    )
    for bundle, tensors, skip in each:
        own = Pick(tensors, skip)
        if bundle.origin.component and pick.given:
            wanted = {name for pattern in tensors for name in matches(pattern, bundle.names())}
            if not (wanted if pick.tensors else set(bundle)) - skipped(bundle, own):
                picks.append(None)
                continue
        picks.append(own)
    return picks


def untouched(bundle: Bundle) -> Bundle:
    return marked(bundle, ())


def _all_in_one(bundles: Sequence[Bundle]) -> Bundle:
    """For matching patterns, each of which need match in only one of the bundles."""
    tensors = {name: tensor for bundle in bundles for name, tensor in bundle.tensors.items()}
    aliases = {a: target for bundle in bundles for a, target in bundle.aliases.items() if a not in tensors}
    origin = bundles[0].origin._replace(path=listed((bundle.origin.path for bundle in bundles), 2))
    return Bundle(tensors, aliases=aliases, origin=origin)


def mark_picked(bundles: Sequence[Bundle], pick: Pick) -> list[Bundle]:
    """Each bundle whole, with what is picked in it marked."""
    if not pick.given or not bundles:
        return list(bundles)
    names = picked(_all_in_one(bundles), pick)
    return [marked(b, [name for name in b if name in names]) for b in bundles]


def excluding(bundles: Sequence[Bundle], patterns: Sequence[str]) -> list[Bundle]:
    if not patterns or not bundles:
        return list(bundles)
    everything = _all_in_one(bundles)
    dropped = skipped(everything, Pick(skip=patterns))
    if len(dropped) == len(everything):
        with about(everything.origin.path):
            raise TensorError(f"-x drops every tensor ({counted(len(dropped), 'name')})")
    return [
        b if dropped.isdisjoint(b) else b.restricted_to({name for name in b if name not in dropped})
        for b in bundles
    ]


def _outcome(after: Bundle, new: list[str], before: Bundle, changed: Collection[str], pick: Pick) -> Outcome:
    if not pick.given:
        return Outcome(after, new, None)
    return Outcome(after, new, [*new, *(name for name in picked(before, pick) if name not in changed)])


def replaced(
    bundle: Bundle, results: Mapping[str, Named], following: Mapping[str, Sequence[str]], pick: Pick
) -> Bundle:
    """Each name in `results` gives way to its results, and each alias in `following` to a name for each
    result of its tensor. Any other alias of a changed tensor keeps the old values, as a tensor."""
    tensors: list[tuple[str, Tensor]] = []
    aliases: list[tuple[str, str]] = []
    for name in bundle:
        target = bundle.aliases.get(name)
        if target is not None and name in following:
            aliases += zip(following[name], (new for new, _ in results[target]))
        elif name in results:
            tensors += results[name]
        elif target is None or target in results:
            tensors.append((name, bundle[name]))
        else:
            aliases.append((name, target))
    after = bundle.with_tensors(dict(tensors), dict(aliases))
    with about(bundle.origin.path):
        limits.TENSORS.check(len(after))
        if len(after.names()) < len(tensors) + len(aliases):
            distinct([*tensors, *aliases], "make --as tell them apart, with {name} and {part}")
    names = [new for named in results.values() for new, _ in named]
    return _outcome(after, names, bundle, results, pick)


def updated(bundle: Bundle, results: Mapping[str, Tensor], pick: Pick) -> Bundle:
    """Results under the names that they had."""
    if not bundle.aliases:  # nothing else can move, and this is most of the time for many small tensors
        return _outcome(
            bundle.with_tensors({**bundle.tensors, **results}, {}), list(results), bundle, results, pick
        )
    following = {alias: [alias] for alias in followers(bundle, results, pick)}
    return replaced(bundle, {name: [(name, tensor)] for name, tensor in results.items()}, following, pick)


def distinct(named: Sequence[tuple[str, object]], hint: str) -> None:
    limits.TENSORS.check(len(named))
    seen = set()
    for name, _ in named:
        if name in seen:
            raise TensorError(f"two tensors would have the same name: '{name}'", hint)
        seen.add(name)
