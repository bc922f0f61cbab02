"""A quantised model names its layers in metadata and in its config. Those mentions follow the tensors."""

import re
from collections.abc import Mapping
from typing import Any

from tensorcli.errors import TensorError
from tensorcli.formats.base import check_nesting, parse_json
from tensorcli.models.lineage import Heirs


def _layer_of(name: str) -> str | None:
    match = re.fullmatch(r"(.*)\.(q?weight|weight_packed)(\.[^.]*)?", name, re.DOTALL)
    return match[1] if match else None


def new_names(heirs: Heirs, keep_dropped: bool = False) -> Heirs:
    """What each tensor, and each weight's layer, is called now, where that has changed."""
    layers: dict[str, dict[str, None]] = {}
    for name, successors in heirs.items():
        if layer := _layer_of(name):
            layers.setdefault(layer, {}).update(
                (_layer_of(n) or n.rpartition(".")[0], None) for n in successors
            )
    names = heirs | {layer: list(successors) for layer, successors in layers.items()}
    return {old: new for old, new in names.items() if new != [old] and (new or not keep_dropped)}


def with_new_names(value: Any, names: Heirs) -> Any:
    """A key, or an item of a list, gives way to one for each heir."""
    if isinstance(value, dict):
        return {
            new: with_new_names(item, names) for key, item in value.items() for new in names.get(key, [key])
        }
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        renamed = [new for item in value for new in names.get(item, [item])]
        return value if renamed == value else list(dict.fromkeys(renamed))
    if isinstance(value, list):
        return [with_new_names(item, names) for item in value]
    return value


def metadata_with_new_names(
    metadata: Mapping[str, str], stored: Mapping[str, str], names: Heirs
) -> dict[str, str]:
    """What the user has set since it was stored is left as it is."""
    followed = {}
    for key, text in metadata.items():
        if stored.get(key) != text:
            followed[key] = text
        else:
            followed |= dict.fromkeys(names.get(key, [key]), _text_with_new_names(text, names))
    return followed


def _text_with_new_names(text: str, names: Heirs) -> str:
    import json

    try:
        check_nesting(document := parse_json(text.encode(errors="replace"), "it"))
    except TensorError:
        return text
    followed = with_new_names(document, names)
    return text if followed == document else json.dumps(followed)
