"""An adapter holds changes to another model's weights, and means nothing beside them."""

import re
from collections.abc import Sequence

from tensorcli.errors import TensorError, about
from tensorcli.graph.bundle import Bundle

# PEFT's names, and kohya's.
_ADAPTER = r"(?:base_model\.model\.|lora_(?:unet|te\d?)_)?(.+?)[._](?:lora[._]|ia3_l|hada_|lokr_|oft_).*"


def _changed_layers(bundle: Bundle) -> set[str]:
    """None, unless it is an adapter: a whole model may hold its own, unmerged."""
    layers = [match[1] for name in bundle if (match := re.fullmatch(_ADAPTER, name))]
    return {layer.replace(".", "_") for layer in layers} if 2 * len(layers) > len(bundle) else set()


def _has_layer(bundle: Bundle, layers: set[str]) -> bool:
    """Either side's names may have a prefix that the other's lack."""
    endings = {layer[mark.end() :] for layer in layers for mark in re.finditer(r"^|_(?=.*\d)", layer)}
    for name in bundle:
        words = name.split(".")
        own = ["_".join(words[start:-1]) for start in range(len(words) - 1)]
        if words[-1] == "weight" and own and (own[0] in endings or not layers.isdisjoint(own)):
            return True
    return False


def _is_pefts(bundle: Bundle) -> bool:
    files = bundle.origin.sources
    return bool(files) and files[0].name.rpartition("/")[2].startswith("adapter_model.")


def check_not_side_by_side(bundles: Sequence[Bundle]) -> None:
    layers = {bundle: _changed_layers(bundle) for bundle in bundles}
    adapters = [bundle for bundle in bundles if layers[bundle] or _is_pefts(bundle)]
    for adapter in adapters:
        for base in bundles:
            if base not in adapters and (base.origin.folder or _has_layer(base, layers[adapter])):
                with about(adapter.origin.path):
                    raise TensorError(
                        f"it is an adapter: side by side with {base.origin.path}, a loader would ignore it, "
                        "and give the base model's results",
                        "merge it into the weights with peft's merge_and_unload(), or keep it apart",
                    )
