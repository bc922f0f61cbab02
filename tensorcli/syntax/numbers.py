"""Lists, slices and sizes, read as people type them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from tensorcli.errors import TensorError
from tensorcli.kernel.view import Index
from tensorcli.text import shortened

if TYPE_CHECKING:
    from fractions import Fraction

_DECIMAL = r"(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})"


def _unbracketed(text: str) -> str:
    """Also drops the trailing comma of `(2,)`."""
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
    return text if text == "," else text.removesuffix(",").rstrip()


def _unreadable(text: str, what: str, examples: str) -> TensorError:
    return TensorError(f"cannot read '{shortened(text)}' as {what}", f"write it like {examples}")


def _integer(word: str) -> int:
    if len(word) > 40:
        raise ValueError(word)
    return int(word)


@lru_cache(maxsize=16)
def parse_integers(text: str) -> tuple[int, ...]:
    """`2,3`, `2x3`, `(2, 3)`, `[2, 3]` or `2 3`. `()` is the empty list, but an empty string is a mistake."""
    inner = _unbracketed(text)
    if not inner and text.strip():
        return ()
    try:
        return tuple(map(_integer, re.split(r" ?[,xX×] ?| ", " ".join(inner.split()))))
    except ValueError:
        raise _unreadable(text, "a list of whole numbers", '2,3 or 2x3 or "(2, 3)"') from None


def parse_names(text: str) -> list[str]:
    names = [name.strip() for name in _unbracketed(text).split("," if "," in text else None)]
    if not names or "" in names:
        raise _unreadable(text, "a list of names", "q,k,v")
    return names


def parse_shares(shares: str | Sequence[float]) -> "list[Fraction]":
    """Exactly as typed: 0.1 is one tenth, not the float nearest to it."""
    from fractions import Fraction

    text = shares if isinstance(shares, str) else ",".join(map(str, shares))
    words = re.split(r" ?[,:] ?| ", " ".join(_unbracketed(text).replace("%", "").split()))
    if not all(re.fullmatch(_DECIMAL, word) for word in words):
        raise _unreadable(text, "shares of 0 or more", "80,10,10 or 0.8,0.2")
    found = [Fraction(word) for word in words]
    # 0.8 and 80% are shares of a stated whole, so the parts have to come to about that.
    whole = 100 if "%" in text else 1 if 0 < max(found) < 1 else None
    total = float(sum(found))
    if len(found) == 1 or (whole and abs(total - whole) > whole / 50):
        rest, sign = (whole or 100) - total, "%" * ("%" in text)
        mended = ",".join(word + sign for word in (*words, f"{rest:g}")) if rest > 0 else "80,20"
        fault = "is only one share" if len(found) == 1 else f"sums to {total:g}{sign}"
        raise TensorError(
            f"the ratio {shortened(text)} {fault}", f"give every part's, as in --ratio {mended}"
        )
    return found


@lru_cache(maxsize=16)
def parse_index(text: str) -> tuple[Index, ...]:
    """What goes between numpy's square brackets."""
    inner = _unbracketed(text)
    if not inner and text.strip():
        return ()
    try:
        return tuple(_index_item(word.strip()) for word in inner.split(","))
    except ValueError:
        raise _unreadable(text, "a slice", "'1:3,::2' or '0,...,None', as in numpy") from None


def _index_item(word: str) -> Index:
    if word == "...":
        return ...
    if word in ("None", "newaxis", "np.newaxis"):
        return None
    if word.count(":") not in (1, 2):
        return _integer(word)
    return slice(*(None if end.strip() in ("", "None") else _integer(end) for end in word.split(":")))


def parse_size(size: str | int) -> int:
    """A count of bytes: `5GB` is decimal, `5GiB` binary."""
    match = re.fullmatch(rf"({_DECIMAL}) ?(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match:
        raise _unreadable(str(size), "a size", "4096, 500MB or 5GiB")
    whole, _, fraction = match[1].partition(".")
    scale: int = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return int(int(whole + fraction) * scale // 10 ** len(fraction))


def parse_pair(text: str, form: str) -> tuple[str, str]:
    left, equals, right = text.partition("=")
    if not equals:
        raise _unreadable(text, "a pair", form)
    return left, right


def parse_setting(text: str) -> tuple[str, object]:
    """KEY=VALUE, where VALUE is JSON, or else text."""
    import json

    key, value = parse_pair(text, "KEY=VALUE")
    try:
        return key.strip(), json.loads(value)
    except (ValueError, RecursionError):
        return key.strip(), value
