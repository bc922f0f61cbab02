"""Patterns for tensor names: an exact name, else a whole-name glob in which `{word}` keeps its text."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from functools import cache

from tensorcli.errors import TensorError
from tensorcli.syntax import braces
from tensorcli.syntax.templates import tensor_name
from tensorcli.text import listed, nearest, shortened

Captures = Mapping[str, str]
NO_CAPTURES: Captures = {}
_FEW_PATTERNS, _FEW_NAMES = 4, 256  # not worth an index
_TOKEN = rf"{braces.spelling(4)}|" r"\{[A-Za-z_][A-Za-z0-9_]*\}|\[!?[^\[\]]+\]|."


class _Indexed(Collection[str]):
    """Names, by the words between their dots. A pattern is then tried only on those that hold its text."""

    def __init__(self, names: Collection[str]) -> None:
        self._names, self._in_order = names, list(names)
        self._having: dict[str, list[int]] = defaultdict(list)
        for number, name in enumerate(names):
            for word in name.split("."):
                self._having[word].append(number)
        self._holding = cache(self._words_holding)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._in_order)

    def __len__(self) -> int:
        return len(self._in_order)

    def _words_holding(self, text: str) -> list[int]:
        return [number for word, numbers in self._having.items() if text in word for number in numbers]

    def candidates(self, pattern: str) -> Iterable[str]:
        tokens = re.findall(_TOKEN, pattern, re.DOTALL)
        words = "".join("*" if len(token) > 1 or token == "?" else token for token in tokens).split(".")
        found = [self._having.get(word, []) for word in words if "*" not in word]
        if min(map(len, found), default=len(self)) > _FEW_NAMES:
            found += [
                self._holding(text) for word in words if "*" in word for text in word.split("*") if text
            ]
        found.sort(key=len)
        return [self._in_order[at] for at in sorted(set(found[0]))] if found else self._in_order


def searchable(names: Collection[str], patterns: Sized) -> Collection[str]:
    """The same names, to match all of those patterns against."""
    return _Indexed(names) if len(patterns) > _FEW_PATTERNS and len(names) > _FEW_NAMES else names


def matches(pattern: str, names: Collection[str]) -> dict[str, Captures]:
    """The names that fit, in their order, each with the text that its `{word}`s matched."""
    if pattern in names:
        return {pattern: {}}
    # In `h[0].*` the brackets may be a glob's class or the name's own, so both readings count.
    readings = [_compile(pattern, classes) for classes in ((False, True) if "[" in pattern else (False,))]
    found: dict[str, Captures] = {}
    for name in names.candidates(pattern) if isinstance(names, _Indexed) else names:
        for reading in readings:
            if match := reading.fullmatch(name[::-1]):
                found[name] = {word: text[::-1] for word, text in match.groupdict().items()} or NO_CAPTURES
                break
    return found


def required_matches(pattern: str, names: Collection[str]) -> dict[str, Captures]:
    if found := matches(pattern, names):
        return found
    close = [name for name in names if pattern in name][:3] or nearest(pattern, names, cutoff=0.3)
    hint = f"the nearest names are {listed(close)}" if close else f"the names are {listed(names)}"
    raise TensorError(f"no tensor matches '{shortened(pattern, 200)}'", hint if names else "there are none")


def stars_as_words(pattern: str) -> str:
    """Make each * keep its text, as {_1}, {_2} and so on."""
    head, *rest = pattern.split("*")
    return head + "".join(f"{{_{number}}}{text}" for number, text in enumerate(rest, 1))


def new_names(pattern: str, template: str, names: Collection[str], stem: str) -> dict[str, str]:
    """For each name that fits the pattern, what the template makes of it."""
    found = required_matches(pattern, names)
    if pattern not in names and 0 < template.count("*") <= pattern.count("*"):  # as in 'old.*=new.*'
        found, template = matches(stars_as_words(pattern), names), stars_as_words(template)
    return {
        name: tensor_name(template, name, {"name": name, "stem": stem, **captures})
        for name, captures in found.items()
    }


def _compile(pattern: str, classes: bool) -> re.Pattern[str]:
    """A regex for the name spelt backwards.

    Read from the end, each wildcard takes as little as it can and is never retried. That gives the first
    wildcard the most, as a greedy regex would, but in linear time whatever the name.
    """
    chunks: list[list[str]] = [["", ""]]  # a wildcard, and the fixed text that follows it
    for token in reversed(re.findall(_TOKEN, pattern, re.DOTALL)):
        if token == "*":
            chunks.append([".*?", ""])
        elif token[0] == "{" and token[1:2].isdigit():  # {0..11}, as info prints it
            numbers = sorted({n for span in braces.parse(token) for n in span}, reverse=True)
            chunks[-1][1] += f"(?:{'|'.join(str(number)[::-1] for number in numbers) or '(?!)'})"
        elif token[0] == "{" and len(token) > 1:
            chunks.append([f"(?P<{token[1:-1]}>.*?)", ""])
        elif token[0] == "[" and len(token) > 1 and classes:
            chunks[-1][1] += _character_class(token[1:-1])
        else:
            chunks[-1][1] += "." if token == "?" else re.escape(token[::-1])
    chunks[-1][1] += r"\Z"
    try:
        return re.compile("".join(f"(?>{wildcard}{fixed})" for wildcard, fixed in chunks), re.DOTALL)
    except re.error:
        raise TensorError(f"the pattern '{shortened(pattern)}' uses one {{word}} twice") from None


def _character_class(inside: str) -> str:
    negated = inside[0] == "!" and len(inside) > 1
    spans = [(low, high or low) for low, high in re.findall(r"(.)(?:-(.))?", inside[negated:], re.DOTALL)]
    members = "".join(f"{re.escape(low)}-{re.escape(max(low, high))}" for low, high in spans)
    return f"[{'^' * negated}{members}]"
