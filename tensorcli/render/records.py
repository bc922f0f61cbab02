"""--json and --get: a record for each input, and one for each of its tensors."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from json.encoder import encode_basestring_ascii as quoted

from tensorcli.errors import TensorError, about
from tensorcli.formats.kinds import kind_of
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import shown_in
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.layout import Layout
from tensorcli.text import nearest, printable

Fields = Mapping[str, object]
Entry = tuple[
    str, Tensor, Fields | None
]  # a tensor's name, the tensor, and what a command adds to its record


def plain(value: object) -> object:
    """Strict JSON has no NaN, inf or complex, so those are strings that Python's float and complex read."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if getattr(value, "ndim", 0):  # a record's field may be an array, whose text would be abbreviated
        return plain(value.tolist())  # type: ignore[attr-defined]
    return value if isinstance(value, int | str | None) else str(value)


def print_record(record: Fields) -> None:
    print(json.dumps(plain(record)))


@lru_cache(maxsize=1024)
def _layout_json(layout: Layout) -> tuple[str, str]:
    """What goes before file_offset and after it. Tensors of one layout share the text."""
    bits = layout.dtype.bits
    before = {
        "dtype": layout.dtype.name,
        **({"byte_order": "big"} if layout.dtype.big_endian else {}),
        **({"descr": layout.dtype.descr} if layout.dtype.descr else {}),
        "shape": layout.shape,
        "strides": layout.strides,
        "byte_strides": [step * bits / 8 if step * bits % 8 else step * bits // 8 for step in layout.strides],
        "byte_offset": layout.offset,
    }
    return json.dumps(before)[1:-1], json.dumps({"nbytes": layout.nbytes, "contiguous": layout.contiguous})[
        1:-1
    ]


def _tensor_json(entry: Entry) -> str:
    name, tensor, added = entry
    before, after = _layout_json(tensor.layout)
    offset = tensor.file_offset
    more = f", {json.dumps(plain(added))[1:-1]}" if added else ""
    return (
        f'{{"name": {quoted(name)}, {before}, "file_offset": {"null" if offset is None else offset}, '
        f'{after}, "storage": {quoted(tensor.storage.label)}{more}}}'
    )


def _head(bundle: Bundle) -> Fields:
    origin = bundle.origin
    described = {"path": origin.path, "format": origin.format, "kind": kind_of(bundle)}
    return {**described, "metadata": bundle.metadata, "aliases": bundle.aliases, "written": []}


def _opening(bundle: Bundle, added: Fields | None = None) -> str:
    return json.dumps({**_head(bundle), **(added or {})})[:-1] + ', "tensors": ['


def print_bundle(bundle: Bundle, entries: Iterable[Entry] | None = None, added: Fields | None = None) -> None:
    """One line, written in pieces, so that 100,000 tensors are never all in memory as text."""
    if entries is None:
        entries = ((name, tensor, None) for name, tensor in shown_in(bundle).items())
    sys.stdout.write(_opening(bundle, added))
    records, separator = map(_tensor_json, entries), ""
    while batch := ", ".join(islice(records, 1000)):
        sys.stdout.write(separator + batch)
        separator = ", "
    sys.stdout.write("]}\n")


def print_values(bundle: Bundle, entries: Iterable[tuple[str, Tensor, Iterable[str]]]) -> None:
    """Each tensor comes with the text of its values. After an error, what was printed is not valid JSON."""
    sys.stdout.write(_opening(bundle))
    for number, (name, tensor, texts) in enumerate(entries):
        sys.stdout.write(", " * bool(number) + _tensor_json((name, tensor, None))[:-1] + ', "values": ')
        with about(bundle.origin.path, name):
            for text in texts:
                with about("stdout"):
                    sys.stdout.write(text)
        sys.stdout.write("}")
    sys.stdout.write("]}\n")


TENSOR_FIELDS = "name dtype shape strides byte_strides byte_offset file_offset nbytes contiguous storage"


def print_fields(bundle: Bundle, wanted: Sequence[str]) -> None:
    """Bare, for the shell's `read`: a line for each tensor, or one if all are fields of the file."""
    head, of_tensors = _head(bundle), TENSOR_FIELDS.split()
    fields = [*of_tensors, "path", "format", "kind", "metadata", "aliases"]
    for field in wanted:
        if field not in fields:
            hint = f"--get takes {', '.join(nearest(field, fields) or fields)}"
            raise TensorError(f"there is no field '{field}'", hint)
    tensors = (json.loads(_tensor_json((name, tensor, None))) for name, tensor in shown_in(bundle).items())
    for record in tensors if any(field in of_tensors for field in wanted) else [{}]:
        values = (record[field] if field in of_tensors else head[field] for field in wanted)
        sys.stdout.write("\t".join(printable(_bare(value)) for value in values) + "\n")


def _bare(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value)
