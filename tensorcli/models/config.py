"""A model's config.json: reading it, and revising it without touching what still holds."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorcli import limits
from tensorcli.errors import DamagedFile, Refusal, TensorError, about
from tensorcli.formats.base import check_nesting, parse_json
from tensorcli.storage.locations import Folder
from tensorcli.storage.sources import Source
from tensorcli.text import shortened

CONFIG = "config.json"
QUANTISATION_KEYS = ("quantization_config", "quantization")  # the second is MLX's
Json = dict[str, Any]
Key = tuple[str, ...]  # the way to a value, through nested sections


class Config(NamedTuple):
    source: Source | None = None
    document: Json = {}  # noqa: RUF012
    fault: TensorError | None = None  # why it could not be read, which matters only if it has to change

    @property
    def names_architecture(self) -> bool:
        """In the words of transformers, diffusers or timm."""
        return not self.document.keys().isdisjoint(
            ("model_type", "architectures", "_class_name", "architecture")
        )


def read_document(source: Source) -> Any:
    with about(source.name):
        limits.JSON_BYTES.check(source.size)
        check_nesting(document := parse_json(source.read(0, source.size), "it"))
    return document


def read_config(folder: Folder, name: str = CONFIG) -> Config:
    if not folder.has(name):
        return Config()
    source = folder.open(name)
    try:
        document = read_document(source)
        if not isinstance(document, dict):
            with about(source.name):
                raise DamagedFile("it is not a JSON object")
    except (DamagedFile, Refusal) as error:
        error.hint = "mend it, or write the weights alone with --no-side-files"
        return Config(source, {}, error)
    return Config(source, document)


def entries(section: Mapping[str, Any], above: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Every value that describes the model, however deep. How it is quantised is another matter."""
    for name, value in section.items():
        if not isinstance(value, dict):
            yield (*above, name), value
        elif name not in QUANTISATION_KEYS:
            yield from entries(value, (*above, name))


def dotted(key: Key) -> str:
    return ".".join(key)


def role_of(name: str) -> str:
    """Which half of a model a tensor's name or a config's key speaks of. The main one is ''."""
    words = {
        "vision": "vision",
        "visual": "vision",
        "audio": "audio",
        "decoder": "decoder",
        "single": "single",
    }
    return next((role for word, role in words.items() if word in name), "")


class Revision:
    """What is to change in a config. A key that the user set is theirs, and does not follow the weights."""

    def __init__(self, config: Config, settings: Mapping[str, object]) -> None:
        self.config = config
        self.settings = {tuple(key.split(".")): value for key, value in settings.items()}
        self.followed: dict[Key, object] = {}
        self.remarks: list[str] = []
        self.decoder_layers: dict[int, int] | None = None  # if they changed: for each, which it was

    def is_set(self, key: Key) -> bool:
        return any(key[:depth] in self.settings for depth in range(1, len(key) + 1))

    def sets_other_than(self, key: Key) -> bool:
        return bool(self.settings.keys() - {key})

    def dispute(self, error: TensorError, overruled: bool) -> None:
        """Whoever sets a key has thought about the config, and may mean to mend the rest in a later step."""
        if not overruled:
            raise error
        self.remarks.append(f"written because of --config, though {error.cause}")

    def follow(self, key: Key, old: object, new: object) -> None:
        if new != old and not self.is_set(key):
            self.followed[key] = new

    def next_step(self) -> "Revision":
        """One that starts where this one ends. `take` makes it a part of this one."""
        config = self.config._replace(document=self._document_with(self.followed))
        return Revision(config, {dotted(key): value for key, value in self.settings.items()})

    def take(self, step: "Revision") -> None:
        self.followed |= step.followed
        self.remarks += [remark for remark in step.remarks if remark not in self.remarks]
        if step.decoder_layers is not None:
            was = self.decoder_layers
            self.decoder_layers = {
                new: old if was is None else was[old]
                for new, old in step.decoder_layers.items()
                if was is None or old in was
            }

    def document(self) -> Json:
        return self._document_with(self.followed | self.settings)

    def _document_with(self, values: Mapping[Key, object]) -> Json:
        document = self.config.document
        for key, value in values.items():
            document = _with_value(document, key, value, key)
        return document

    def encoded(self) -> bytes | None:
        """None if the file can stay as it is."""
        if self.settings and self.config.fault:
            raise self.config.fault
        old, new = (json.dumps(document, indent=2) for document in (self.config.document, self.document()))
        return None if new == old else f"{new}\n".encode()

    def summary(self) -> str:
        changes = (
            f"{dotted(key)}={shortened(json.dumps(value), 40)}" for key, value in self.followed.items()
        )
        return ", ".join(changes)


def _with_value(section: Json, rest: Key, value: object, key: Key) -> Json:
    name, old = rest[0], section.get(rest[0])
    if not name:
        raise TensorError(
            f"'{dotted(key)}' is not a key of a config", "write it like text_config.vocab_size=99"
        )
    if rest[1:]:
        if not isinstance(old, dict | None):
            raise TensorError(
                f"{dotted(key)} cannot be set: {name} is {shortened(json.dumps(old))}, not a section"
            )
        return {**section, name: _with_value(old or {}, rest[1:], value, key)}
    # To a loader, the text "False" is true.
    if isinstance(value, str) and (isinstance(old, int | float | list) or value in ("True", "False", "None")):
        cause = f"{dotted(key)} would become the text '{shortened(value)}'"
        raise TensorError(cause, "write the value as JSON: true, false, null, 12 or [1, 2]")
    return {**section, name: value}


def contradiction(cause: str, setting: str = "KEY=VALUE", otherwise: str = "") -> TensorError:
    ways = (otherwise, f"say what it should hold with --config {setting}")
    hint = f"{', or '.join(filter(None, ways))}, or write the weights alone with --no-side-files"
    return TensorError(f"{CONFIG} would contradict the weights: {cause}", hint)
