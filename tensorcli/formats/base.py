"""What a format declares, and the few checks that every header parser makes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from tensorcli import limits
from tensorcli.errors import DamagedFile, TensorError
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.node import View
from tensorcli.graph.pushdown import in_sequence
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.dtypes import DType
from tensorcli.storage.sources import Source
from tensorcli.storage.system import CLONE_BLOCK, WORTH_CLONING, Buffer
from tensorcli.text import shortened

# A file is segments laid end to end: bytes as they are, and tensors in C order.
Segment = bytes | View


class Archive(NamedTuple):
    """A zip, whose offsets and CRCs are known only once its members are written."""

    members: dict[str, list[Segment]]
    compress: bool
    comment: bytes = b""


class FileSet(NamedTuple):
    """Files for a folder, by name. The last is the one that a loader opens first."""

    files: Mapping[str, list[Segment]]
    # The files of the folder that these take over from. It is asked again just before they do.
    supersedes: Callable[[], list[str]]


class Sharding(NamedTuple):
    """How tensors are dealt out to a folder's files."""

    entry: str = "model.safetensors"  # what a loader opens first; the other files are named after it
    most_bytes: int | None = None  # None: the format's usual size, or in place, the shards as they are
    shards: Literal["as needed", "never", "indexed"] = "as needed"
    together: Mapping[str, str] = {}  # a tensor, and the one whose file it must be in


class Request(NamedTuple):
    """What an encoder may know of the write."""

    path: str | None  # None for a pipe
    read: Callable[[View], Iterator[Buffer]]
    in_place: bool = False
    compress: bool = False
    data_start: int | None = None  # where the data should start, if the header fits before that
    sharding: Sharding = Sharding()


class Format(NamedTuple):
    """A file format, and what it can hold. `outputs.fit` turns that into keep, convert or refuse."""

    name: str
    read: Callable[[Source], Bundle]
    encode: Callable[[Bundle, Request], list[Segment] | Archive | FileSet]
    # The dtype that a tensor is stored as, which may differ in byte order; None if the format has none.
    stored_dtype: Callable[[Tensor, Bundle], DType | None]
    one_tensor: bool = False
    folder: bool = False  # it is written to a folder, as a FileSet
    may_be_a_shard: bool = False  # an index or a config beside it may speak of it
    metadata: bool = False
    kinds: bool = False
    holds_alias: Callable[[str, Bundle], bool] = lambda name, bundle: False
    holds_views: bool = False
    compresses: bool = False
    # A reader refuses it if it is cut short anywhere, so it can be sent on before all of it is checked.
    states_its_length: bool = True
    # How long its header says that it is, if that tells. A pipe of it is then read as it comes.
    stated_size: Callable[[Source], int | None] = lambda source: None
    # How many leading bytes describe the file, for a view's stamp.
    header_size: Callable[[Source], int] = lambda source: 4096
    # Have the format's own library open the file.
    judge: Callable[[str], None] = lambda path: None


def need_bytes(source: Source, end: int, what: str) -> None:
    if end > source.size:
        raise DamagedFile(
            f"the file is truncated: {what} needs {end:,} bytes, but it has {source.size:,}",
            "the download or copy did not finish; fetch it again",
        )


def whole_numbers(value: object, what: str, least: int = 0) -> tuple[int, ...]:
    if isinstance(value, list | tuple) and all(type(n) is int and least <= n < 2**64 for n in value):
        return tuple(value)
    floor = " of 0 or more" if least == 0 else ""
    raise DamagedFile(f"{what} must be whole numbers{floor}, each of at most 64 bits")


def parse_json(text: bytes, what: str, unique_keys: bool = False, **hooks: Any) -> Any:
    import json

    try:
        return json.loads(
            text.decode("utf-8-sig"), object_pairs_hook=_unique if unique_keys else None, **hooks
        )
    except RecursionError:
        raise DamagedFile(f"{what} is nested too deeply: the limit is {limits.NESTING.most} levels") from None
    except ValueError as error:
        raise DamagedFile(f"{what} is not valid JSON: {error}") from None


@lru_cache(maxsize=1)  # it is parsed once to tell an index from a view, and then wanted again
def read_json(source: Source) -> dict[str, Any]:
    limits.JSON_BYTES.check(source.size)
    document: dict[str, Any] = parse_json(source.read(0, source.size), "it", unique_keys=True)
    return document


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise DamagedFile(f"the key '{shortened(key)}' is a duplicate, so readers would disagree on it")
        found[key] = value
    return found


def check_nesting(value: object) -> None:
    level: list[Any] = [value]
    depth = 0
    while level := [item for item in level if isinstance(item, dict | list | tuple)]:
        depth += 1
        limits.NESTING.check(depth)
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]


def text_map(value: object, what: str) -> dict[str, str]:
    if not isinstance(value, dict) or not all(isinstance(text, str) for text in value.values()):
        raise DamagedFile(f"{what} must map strings to strings")
    return value


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        near = text[max(0, error.start - 20) : error.end + 20]
        raise TensorError(f"a name or value is not valid Unicode, near: {near}", "rename it") from None


def padded_size(least: int, unit: int, data: Sequence[View], kept: int | None = None) -> int:
    """Where the data starts: at a multiple of `unit`, from `least` on.

    It is `kept`, if that is given and the header fits. Otherwise, the largest unbroken run is put at the
    same offset in its disk block as it has in its source, which lets a filesystem clone it.
    """
    if kept is not None and least <= kept:
        return kept
    size = least + -least % unit
    largest, before, at = WORTH_CLONING - 1, None, 0
    for tensor in data:
        for run in in_sequence(tensor) if tensor.nbytes > largest else (tensor,):
            if run.nbytes > largest and run.file_offset is not None and run.layout.contiguous:
                largest, before = run.nbytes, run.file_offset - at
            at += run.nbytes
    return size if before is None or before % unit else size + (before - size) % CLONE_BLOCK
