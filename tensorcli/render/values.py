"""show: values as numpy prints them, or as JSON."""

import json
from collections.abc import Iterable, Iterator

import numpy as np

from tensorcli.engine.loops.casting import Array
from tensorcli.errors import TensorError
from tensorcli.graph.tensor import Tensor
from tensorcli.ops.show import EDGE, Excerpt, Piece
from tensorcli.render import console
from tensorcli.render.console import Line
from tensorcli.render.records import plain
from tensorcli.text import tuple_text


def heading(name: str, tensor: Tensor) -> Line:
    return [(name, "cyan"), (f"  {tensor.dtype} {tuple_text(tensor.shape)}", "dim")]


def _as_numpy_prints(values: Array, abbreviated: bool = False, indent: int = 0) -> str:
    if values.dtype.type.__module__ != "numpy":
        values = values.astype(np.float32)
    threshold = 0 if abbreviated else 2**62
    try:
        return np.array2string(
            values, console.width(), prefix=" " * indent, threshold=threshold, edgeitems=EDGE
        )
    except (ValueError, SystemError) as error:  # dates with no unit, or text that is not Unicode
        raise TensorError(f"numpy cannot print its values: {error}") from None


def excerpt_lines(excerpt: Excerpt) -> list[str]:
    return _as_numpy_prints(excerpt.values, any(excerpt.abbreviated)).split("\n")


def piece_lines(piece: Piece) -> list[str]:
    """Each piece has column widths of its own. As in numpy, blank lines part matrices and higher blocks."""
    values, axis, opens, closes = piece
    text = _as_numpy_prints(values, indent=axis)
    if not values.ndim:
        return text.split("\n")
    gap = 0 if closes > axis else values.ndim + closes - 2
    return (("[" * opens).rjust(axis + 1) + text[1:-1] + "]" * closes + "\n" * gap).split("\n")


def json_texts(pieces: Iterable[Piece]) -> Iterator[str]:
    """Together, they are nested lists."""
    for number, (values, _, opens, closes) in enumerate(pieces):
        text = _json_of(values)
        yield ", " * bool(number) + "[" * opens + (text[1:-1] if values.ndim else text) + "]" * closes


def _json_of(values: Array) -> str:
    kind = values.dtype.kind
    if kind in "biuf" and values.itemsize <= 8 and values.ndim and np.isfinite(values).all():
        import orjson

        # As float64, a value has the digits that read back exactly in any reader.
        native = values != 0 if kind == "b" else values.astype(f"{kind}8", "C")
        return orjson.dumps(native, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    try:
        return json.dumps(plain(values.tolist()))
    except (ValueError, SystemError) as error:
        raise TensorError(f"numpy cannot read its values: {error}") from None
