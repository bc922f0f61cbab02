"""How each tensor is cut or joined: on which axis, in which groups, and between which units."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorcli import limits
from tensorcli.errors import TensorError, about
from tensorcli.graph.bundle import Bundle
from tensorcli.kernel.integers import integer, integers
from tensorcli.kernel.split import equal_sizes, section_sizes
from tensorcli.ops.selection import Pick, as_list, picked, skipped
from tensorcli.syntax.numbers import parse_integers
from tensorcli.syntax.patterns import Captures, matches, required_matches, searchable
from tensorcli.text import nearest, shortened


class Rule(NamedTuple):
    axis: int = 0
    groups: int | Sequence[int] = 1  # a count of equal groups, or sizes along the whole axis
    unit: int = 1
    uneven: bool = False
    stack: bool = False  # for concat: the axis is a new one
    optional: bool = False  # in a list of rules: its pattern need not match

    def checked(self) -> "Rule":
        groups = integers(self.groups, "a count or a size of groups")
        return self._replace(
            axis=integer(self.axis, "an axis"),
            groups=groups[0] if len(groups) == 1 and not isinstance(self.groups, Sequence) else groups,
            unit=integer(self.unit, "a unit"),
        )

    def cuts_like(self, other: "Rule") -> bool:
        return self._replace(optional=False) == other._replace(optional=False)

    def group_sizes(self, length: int) -> list[int]:
        if not isinstance(self.groups, int):
            return section_sizes(length, self.groups)
        if self.groups < 1 or length % self.groups:
            cause = f"a length of {length} does not divide into {self.groups} equal groups"
            raise TensorError(cause, "give the size of each group, as in --groups 576,192,192")
        return equal_sizes(length, self.groups)

    def shares(self, length: int, num: int) -> list[list[int]]:
        """For each group of an axis of that length, the size that each part gets."""
        groups = self.group_sizes(length)
        limits.PARTS.check(num)
        limits.TENSORS.check(len(groups) * num)
        by_size = {size: equal_sizes(size, num, self.uneven, self.unit) for size in dict.fromkeys(groups)}
        return [by_size[size] for size in groups]


Rules = Sequence[tuple[str, Rule]]  # a pattern, and the rule for what it matches


def parse_groups(text: str) -> int | tuple[int, ...]:
    groups = parse_integers(text)
    return groups[0] if len(groups) == 1 else groups


def assigned(bundle: Bundle, how: Rule | Rules, pick: Pick) -> dict[str, tuple[Rule, Captures]]:
    """The rule for each tensor that has one. An alias with its tensor's rule has none of its own."""
    chosen = picked(bundle, pick)
    if isinstance(how, Rule):
        how = how.checked()
        return {name: (how, captures) for name, captures in chosen.items()}
    found: dict[str, tuple[Rule, Captures]] = {}
    matched_by: dict[str, str] = {}
    every_name = searchable(bundle.names(), how)
    for pattern, unchecked in how:
        rule = unchecked.checked()
        with about(bundle.origin.path):
            names = (matches if rule.optional else required_matches)(pattern, every_name)
        for name, captures in names.items():
            if name in found:
                with about(bundle.origin.path, name):
                    raise TensorError(f"two rules match it: '{matched_by[name]}' and '{pattern}'")
            found[name], matched_by[name] = (rule, captures), pattern
    left_out = skipped(bundle, pick)

    def has_own_rule(name: str) -> bool:
        target = bundle.aliases.get(name)
        if target not in chosen:
            return name in chosen
        return name not in left_out and (
            target not in found or not found[target][0].cuts_like(found[name][0])
        )

    return {name: found[name] for name in bundle.names() if name in found and has_own_rule(name)}


def load_rules(path: str) -> Rules:
    import tomllib

    with about(path), open(path, encoding="utf-8-sig") as file:
        try:
            document = tomllib.loads(text := file.read())
        except UnicodeDecodeError:
            raise TensorError("it is not UTF-8 text", "save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            # Quoted in ASCII, so that a curly quote or a no-break space shows for what it is.
            at = re.search(r"line (\d+)", str(error))
            line = f": {shortened(ascii(text.split(chr(10))[int(at[1]) - 1]))}" if at else ""
            raise TensorError(f"it is not valid TOML: {error}{line}", _EXAMPLE) from None
        tables = document.get("rule")
        if list(document) != ["rule"] or not isinstance(tables, list):
            cause = (
                f"it must hold [[rule]] tables and nothing else, but has: {', '.join(document) or 'nothing'}"
            )
            raise TensorError(cause, _EXAMPLE)
    rules: list[tuple[str, Rule]] = []
    for number, table in enumerate(tables, 1):
        with about(f"{path}: rule {number}"):
            rules += _rules_in(table)
    return rules


_EXAMPLE = 'a rule is three lines: [[rule]], then tensors = "*.c_attn.*", then axis = -1'
_KEYS = {
    "tensors": "a pattern in quotes, or a list of them",
    "axis": "a whole number",
    "groups": "a whole number, or a list of them",
    "unit": "a whole number",
    "uneven": "true or false",
    "optional": "true or false",
}


def _rules_in(table: object) -> Rules:
    if not isinstance(table, Mapping):
        raise TensorError("it must be a table", _EXAMPLE)
    for key, value in table.items():
        if key not in _KEYS:
            close = nearest(key.lower(), _KEYS) or list(_KEYS)
            raise TensorError(f"'{key}' is not a key of a rule", f"did you mean {' or '.join(close)}?")
        items = value if isinstance(value, list) and value and key in ("tensors", "groups") else [value]
        if any(
            type(item) is not {"tensors": str, "uneven": bool, "optional": bool}.get(key, int)
            for item in items
        ):
            raise TensorError(f"{key} must be {_KEYS[key]}, not {shortened(repr(value))}")
    if missing := {"tensors", "axis"} - table.keys():
        raise TensorError(f"it lacks {' and '.join(sorted(missing))}", _EXAMPLE)
    rule = Rule(**{key: value for key, value in table.items() if key != "tensors"})
    return [(pattern, rule) for pattern in as_list(table["tensors"])]
