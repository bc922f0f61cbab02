"""Templates for the names of files and tensors: `{i}`, `{part}`, `{name}`, `{stem}` and captured words."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from tensorcli.errors import TensorError
from tensorcli.text import shortened

_FIELD = re.compile(r"\{\{|\}\}|\{([A-Za-z_][A-Za-z0-9_]*)(?::([^{}]*))?\}|\{[^{}]*\}|[{}]")
# What stands for something in a glob, in sed or in Python's re, and would be written here as it is.
_FOREIGN = r"[*?]|\\[0-9]|\\g<|\$[0-9]"


class Part(NamedTuple):
    """Which of a split's parts this is."""

    number: int
    total: int
    label: str | None = None

    def __str__(self) -> str:
        return self.padded() if self.label is None else self.label

    def __format__(self, spec: str) -> str:
        return format(self.number, f"0{spec.lstrip('0')}") if spec and self.label is None else str(self)

    def padded(self) -> str:
        return str(self.number).zfill(len(str(self.total - 1)))

    def fields(self) -> "dict[str, str | Part]":
        return {"i": Part(self.number, self.total), "part": self}


@lru_cache(maxsize=64)
def fields_in(template: str) -> Mapping[str, str]:
    """Its fields in order, each with its width as typed."""
    return {match[1]: match[2] or "" for match in _FIELD.finditer(template) if match[1]}


def fill(template: str, values: Mapping[str, str | Part]) -> str:
    """One pass, so braces inside a value stay text. `{{` and `}}` are braces."""

    def value_of(match: re.Match[str]) -> str:
        field, spec = match.groups()
        if match[0] in ("{{", "}}"):
            return match[0][0]
        if field not in values:
            raise _stands_for_nothing(match[0], template, values)
        if spec and not re.fullmatch(r"0?[0-9]{0,2}d?", spec):
            raise TensorError(f"cannot read the width in '{shortened(match[0])}'", "write it like {i:03d}")
        value = values[field]
        if not isinstance(value, str):
            return format(value, spec or "")
        if not spec or value == "\0":  # NUL stands for any number
            return value
        if not re.fullmatch("[0-9]{1,100}", value):
            raise TensorError(
                f"{match[0]} has a width, but stands for '{shortened(value)}', which is no number"
            )
        return format(Part(int(value), 0), spec)

    return _FIELD.sub(value_of, template)


def _stands_for_nothing(text: str, template: str, values: Mapping[str, object]) -> TensorError:
    known = ", ".join(f"{{{name}}}" for name in values if not re.fullmatch("_[0-9]+", name))
    hints = [f"here it can hold {known}", *["a split's parts have {i} and {part} too"] * ("i" not in values)]
    if re.match(r"\{\w+ *[-+*/%]", text):
        hints.insert(0, "a template does no arithmetic")
    if text[0] in "{}":
        hints.append("{{ and }} are braces")
    else:
        hints.append("a {word} in the pattern keeps its text for here")
    cause = f"{shortened(text)} in '{shortened(template, 200)}' stands for nothing here"
    cause = re.sub(r"\{_[0-9]+\}", "*", cause)  # as it was typed
    return TensorError(cause, "; ".join(hints))


@lru_cache(maxsize=64)
def _foreign_marks(template: str) -> list[str]:
    return re.findall(_FOREIGN, template)


def tensor_name(template: str, old: str, values: Mapping[str, str | Part]) -> str:
    """`fill`, for a new name of the tensor `old`. A wildcard is text only if that name had it too."""
    if not template:
        raise TensorError(f"the new name of '{old}' is empty")
    name = fill(template, values)
    for mark in _foreign_marks(template):
        if mark not in old:
            raise _stands_for_nothing(mark, template, values)
    return name


def check_path(template: str, new_part: str, in_parts: bool) -> None:
    """A glob, or printf's or the shell's way to number files, would name one file as it is typed.

    Only the `new_part` of the path counts: folders that exist may be called anything.
    """
    unnumbered = in_parts and not fields_in(template).keys() & {"i", "part"}
    if mark := re.search(r"[*?]|%0?[0-9]?[dis](?![a-z])|\$i\b" if unnumbered else r"\*", new_part):
        cause = f"{mark[0]} in '{shortened(template, 200)}' stands for nothing here"
        raise TensorError(cause, "write {i} for the part, {name} for the tensor, or {stem} for the input")


def number_in(path: str, numbered: str) -> str | None:
    """The digits that stand for {i} in a path, given the filled template with NUL where {i} was."""
    match = re.fullmatch("([0-9]+)".join(map(re.escape, numbered.split("\0"))), path)
    return match[1] if match else None


def file_safe(text: str) -> str:
    """Text as one plain piece of a path: no folder, no hidden file, no control character."""
    if not text.isprintable() or "/" in text or "\\" in text:
        text = "".join(char if char.isprintable() and char not in "/\\" else "_" for char in text)
    return "_" + text[1:] if text[:1] in ("", ".") else text
