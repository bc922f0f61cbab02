"""Numbered files as one SOURCE, 'part{i}.npy' or 'day{1..31}.npy', and the order in which they join."""

import os
import re
from collections.abc import Sequence
from itertools import chain

from tensorcli import limits
from tensorcli.errors import TensorError, about
from tensorcli.opening import separate_pattern
from tensorcli.storage.locations import is_url
from tensorcli.syntax import braces
from tensorcli.syntax.templates import fields_in, fill, number_in
from tensorcli.text import listed, public_name


def expanded(source: str) -> list[str]:
    if "{" not in source:
        return [source]
    path, pattern = separate_pattern(source)
    if os.path.lexists(path):
        return [source]
    with about(public_name(path)):
        names = _from_zero(path) if "i" in fields_in(path) else _in_ranges(path)
    return [name if pattern is None else f"{name}::{pattern}" for name in names]


def _in_ranges(path: str) -> list[str]:
    """As in bash, {01..12} is padded."""
    match = re.search(braces.spelling(18), path)
    if not match:
        return [path]
    spans = braces.parse(match[0])
    limits.PARTS.check(sum(map(len, spans)))
    if not all(spans):
        raise TensorError(f"the numbers in {match[0]} must rise")
    width = max(map(len, re.findall(r"\b0[0-9]+", match[0])), default=0)
    return [f"{path[: match.start()]}{number:0{width}d}{path[match.end() :]}" for number in chain(*spans)]


def _from_zero(path: str) -> list[str]:
    """Every file that fits. A split publishes its part 0 last, so a set without that is not a whole one."""
    if is_url(path):
        raise TensorError("{i} looks for local files", "give the numbers, as in {0..3}")
    numbered = fill(path, {"i": "\0"})
    digits = _fitting(numbered)
    names = sorted(digits, key=lambda name: (int(digits[name]), name))
    if not names:
        raise TensorError("no file fits this template")
    for expected, name in enumerate(names):
        if (number := int(digits[name])) < expected:
            raise TensorError(f"two files have the number {number}: {names[expected - 1]} and {name}")
        if number > expected:
            spelt = _spelt(numbered, [digits[name] for name in names])
            raise TensorError(
                f"there is a gap: number {expected} is missing, before {name}",
                f"if that is intended, {f'write {spelt!r}' if spelt else 'list the files one by one'}",
            )
    return names


def _fitting(numbered: str) -> dict[str, str]:
    """The files that there are, each with the digits that it has for the NUL."""
    import glob

    candidates = glob.glob(glob.escape(numbered).replace("\0", "*"))
    return {name: found for name in candidates if (found := number_in(name, numbered))}


def _spelt(numbered: str, digits: Sequence[str]) -> str | None:
    """The SOURCE that stands for the files with those digits where `numbered` has a NUL, if one does."""
    numbers, width = sorted(map(int, digits)), min(map(len, digits))
    names = [numbered.replace("\0", each) for each in sorted(digits, key=int)]
    if numbers == list(range(len(numbers))) and set(_fitting(numbered)) == set(names):
        return numbered.replace("\0", "{i}")
    text = re.sub("[0-9]+", lambda number: number[0].zfill(width), braces.spelt(set(numbers)))
    return source if _in_ranges(source := numbered.replace("\0", text)) == names else None


def check_numeric_order(names: Sequence[str]) -> None:
    """A shell sorts p10 before p2, and joining in that order would scramble the rows."""
    pieces = [re.split("([0-9]{1,100})", name) for name in names]  # the numbers are at the odd places
    if len({tuple(each[::2]) for each in pieces}) > 1:
        return
    numbers = [list(map(int, each[1::2])) for each in pieces]
    # Most locales pass over punctuation when they sort; the C locale does not.
    as_globbed = list(names) in (sorted(names), sorted(names, key=lambda name: re.sub(r"[\W_]", "", name)))
    if not as_globbed or numbers == sorted(numbers):
        return
    way = "list them as sort -V does"
    if len(varying := [at for at, column in enumerate(zip(*pieces)) if len(set(column)) > 1]) == 1:
        numbered = "".join("\0" if at in varying else piece for at, piece in enumerate(pieces[0]))
        if spelt := _spelt(numbered, [each[varying[0]] for each in pieces]):
            way = f"write {spelt!r}"
    at = next(at for at in range(len(names)) if numbers[at] > numbers[at + 1])
    raise TensorError(
        f"the inputs are in a glob's order, not in numeric order: {listed(names[at : at + 2])}",
        f"{way} to read them in numeric order; to keep this order, put ./ before the name of one",
    )
