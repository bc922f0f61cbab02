"""concat: the inverse of split, across bundles or inside one."""

import shlex
from collections.abc import Sequence

from tensorcli.errors import Refusal, TensorError, about
from tensorcli.formats import SERIES
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import Outcome, marked
from tensorcli.graph.tensor import Tensor, concatenate
from tensorcli.models.quantised import Units
from tensorcli.ops.convert import merged
from tensorcli.ops.groups import new_axis, sizes_in, whole_of
from tensorcli.ops.rules import Rule, Rules, assigned
from tensorcli.ops.selection import EVERYTHING, Pick, as_list, distinct, skipped, updated, with_units
from tensorcli.ops.share import all_identical
from tensorcli.syntax.patterns import matches, required_matches, stars_as_words
from tensorcli.syntax.templates import tensor_name
from tensorcli.text import listed


def concat(
    bundles: Sequence[Bundle],
    how: Rule | Rules = Rule(),
    pick: Pick = EVERYTHING,
) -> Bundle:
    """Join same-named tensors, in the order given. The others must be identical, and are kept once."""
    first = bundles[0]
    if len(bundles) == 1 and first.origin.format == SERIES:
        return _joined_series(first, how, pick)
    if all(len(bundle) == 1 for bundle in bundles):
        bundles = [bundle.with_tensors(dict(zip(first.tensors, bundle.values())), {}) for bundle in bundles]
    for bundle in bundles:
        if odd := set(bundle.names()) ^ set(first.names()):
            cause = f"only one of it and {first.origin.path} has the tensors {listed(sorted(odd))}"
            hint = "drop those with -x, or put files side by side with convert"
            if SERIES in (first.origin.format, bundle.origin.format):
                files = shlex.join(each.origin.path for each in bundles)
                hint = f"to join all the arrays of .npy files, pipe them in: cat {files} | tensorcli concat -"
            with about(bundle.origin.path):
                raise TensorError(cause, hint)
    # A tie survives only if every input has it.
    loose = {
        alias
        for alias, target in first.aliases.items()
        if any(b.aliases.get(alias) != target for b in bundles)
    }
    first = merged(bundles, first.untied(loose))

    first, rules, units = with_units(first, assigned(first, how, pick), pick)
    paths, results = [bundle.origin.path for bundle in bundles], {}
    for name, (rule, _) in rules.items():
        with about(None, name):
            results[name] = _joined([bundle[name] for bundle in bundles], paths, rule)
    if units:
        from tensorcli.ops.units import Carrier

        carrier = Carrier(first)
        for weight, unit in units.items():
            with about(first.origin.path, weight):
                by_role = carrier.joined([(bundle, unit) for bundle in bundles], rules[weight][0])
            results |= {unit.companions[role]: tensor for role, tensor in by_role.items()}
    own_rule = results.keys() & first.aliases.keys() if not isinstance(how, Rule) else ()
    joined = updated(first.untied(own_rule), results, pick)
    _check_replicas(bundles, [name for name in joined.tensors if name not in results])
    return joined


def _joined_series(bundle: Bundle, how: Rule | Rules, pick: Pick) -> Bundle:
    """The arrays of one .npy file, as the one tensor that its stem names."""
    rules, stem = assigned(bundle, how, pick), bundle.origin.stem
    with about(bundle.origin.path):
        if len(ways := {rule._replace(optional=False) for rule, _ in rules.values()}) != 1:
            raise TensorError("its arrays join into one tensor, so they take one rule", "give --axis")
        whole = _joined(
            [bundle[name] for name in rules], [f"{bundle.origin.path}::{n}" for n in rules], *ways
        )
    rest = {name: tensor for name, tensor in bundle.tensors.items() if name not in rules}
    return Outcome(bundle.with_tensors({stem: whole, **rest}, {}), [stem], [stem] if pick.given else None)


def _check_replicas(bundles: Sequence[Bundle], names: Sequence[str]) -> None:
    pairs = [(name, bundle) for name in names for bundle in bundles[1:]]
    for (name, bundle), same in zip(pairs, all_identical([(bundles[0][n], b[n]) for n, b in pairs])):
        if not same:
            with about(bundle.origin.path, name):
                raise TensorError(
                    "it is not joined, so it must be identical in every input, "
                    f"but it differs from the one in {bundles[0].origin.path}",
                    "join it too (with -t or a rule), or drop it with -x",
                )


def _joined(parts: list[Tensor], labels: Sequence[str], rule: Rule) -> Tensor:
    try:
        if rule.stack:
            if rule.groups != 1:
                raise TensorError("--stack makes a new axis, which has no --groups")
            parts = [part[new_axis(rule.axis, len(part.shape))] for part in parts]
        whole = concatenate(parts, rule.axis)
    except Refusal as error:
        if isinstance(number := error.numbers.get("number"), int):
            error.file = labels[number]
        raise
    axis = rule.axis % len(whole.shape)
    sizes = sizes_in([part.shape[axis] for part in parts], rule)
    return whole if rule.groups == 1 else whole_of(parts, axis, sizes)


def fuse(
    bundle: Bundle,
    parts: Sequence[str],
    pick: Pick,
    template: str | None = None,
    rule: Rule = Rule(),
) -> Bundle:
    """Join tensors inside one bundle. `{part}` in the picking pattern stands for each of `parts` in turn."""
    with about(bundle.origin.path):
        rule = rule.checked()
        sets = _sets(bundle, parts, pick, template)
        used = {member for members in sets for member in members}
        units = Units(bundle).touched_by(used)
        companions = {name for unit in units.values() for name in unit.companions.values()}
        rest = bundle.restricted_to({name for name in bundle if name not in used and name not in companions})
        fused: dict[str, tuple[str, Tensor]] = {}  # by the name of its first part
        aliases = list(rest.aliases.items())
        for members, name in sets.items():
            targets = tuple(bundle.aliases.get(member, member) for member in members)
            if targets != members and targets in sets and units.keys().isdisjoint(members):
                aliases.append((name, sets[targets]))
            elif companions.isdisjoint(members):
                with about(None, name):
                    fused[members[0]] = name, _joined([bundle[m] for m in members], members, rule)
        if units:
            from tensorcli.ops.units import Carrier

            fused |= Carrier(bundle).fused(sets, units, rule)
        named = [fused.get(n) or (n, rest[n]) for n in bundle if n in fused or n in rest.tensors]
        distinct([*named, *aliases], "make --as tell them apart, with the {words} of the pattern")
    return marked(rest.with_tensors(dict(named), dict(aliases)), [name for name, _ in fused.values()])


def _sets(
    bundle: Bundle, parts: Sequence[str], pick: Pick, template: str | None
) -> dict[tuple[str, ...], str]:
    """The names that are joined into each result, and the result's name."""
    patterns, left_out = as_list(pick.tensors), skipped(bundle, pick)
    if not patterns or not all("{part}" in pattern for pattern in patterns):
        raise TensorError("--from needs {part} in -t", "for example: -t '{p}.{part}_proj.{s}' --from q,k,v")
    found: dict[object, tuple[dict[str, str], str]] = {}
    for pattern in patterns:
        naming = template or pattern.removesuffix(".{part}").replace("{part}", "".join(parts))
        for part in parts:
            named = pattern.replace("{part}", part)
            required_matches(named, bundle.names())
            # A * is captured too, since it also tells one set from another.
            for name, captures in matches(stars_as_words(named), bundle.names()).items():
                if name not in left_out:
                    known = {"stem": bundle.origin.stem, **captures}
                    result = tensor_name(stars_as_words(naming), name, known)
                    members = found.setdefault((pattern, *sorted(captures.items())), ({}, result))[0]
                    if members.setdefault(part, name) != name:
                        raise TensorError(f"both '{members[part]}' and '{name}' would be the part '{part}'")
    for members, _ in found.values():
        if missing := [part for part in parts if part not in members]:
            raise TensorError(
                f"{listed(members.values())} cannot be joined: the part {listed(missing)} is missing"
            )
    return {tuple(members[part] for part in parts): result for members, result in found.values()}
