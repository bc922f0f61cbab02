"""The names that a model's loader looks for, and whether it can read shards."""

from collections import defaultdict

from tensorcli.bundle import Bundle
from tensorcli.errors import TensorError
from tensorcli.formats import CHECKPOINT
from tensorcli.formats.base import Sharding
from tensorcli.formats.checkpoint.finding import shards_named
from tensorcli.formats.checkpoint.names import (
    USUAL_STEMS,
    Naming,
    is_index,
    is_shard,
    missing_shards,
    naming_of,
)
from tensorcli.models.config import Json
from tensorcli.models.folder import Model, declared_entry, model_of, models_at, models_of
from tensorcli.models.quantised import Units
from tensorcli.text import listed

# Keys in the configs of timm, of sentence-transformers' Dense and of model2vec, which load one file only.
_ONE_FILE_KEYS = ("pretrained_cfg", "architecture", "in_features", "apply_pca")


def sharding_for(bundle: Bundle, model: Model | None, config: Json, most_bytes: int | None) -> Sharding:
    """`model` is the one whose other files go with the weights, and `config` is as it will be written."""
    naming = _naming(bundle, model, config)
    sharding = Sharding(
        naming.single, most_bytes, together={n: u.weight for n, u in Units(bundle).by_companion.items()}
    )
    if declared := declared_entry(config):
        return sharding._replace(entry=declared, shards="indexed" if is_index(declared) else "never")
    theirs = any(key in config for key in _ONE_FILE_KEYS) and config.get("model_type") in (
        None,
        "model2vec",
        "timm_wrapper",
    )
    one_file = theirs or naming.stem in ("adapter_model", "open_clip_model", "consolidated")
    return sharding._replace(shards="never") if one_file else sharding


def _naming(bundle: Bundle, model: Model | None, config: Json) -> Naming:
    source = model_of(bundle) or next(models_of(bundle), None)
    own = naming_of(source.entry) if source else Naming()
    if model is None:
        return own if own.stem in USUAL_STEMS or bundle.origin.format == CHECKPOINT else Naming()
    if model.entry:
        return own._replace(stem=naming_of(model.entry).stem)
    if "_class_name" in config:
        return own._replace(stem="diffusion_pytorch_model")
    return own._replace(
        stem="adapter_model" if not config and model.folder.has("adapter_config.json") else "model"
    )


def check_all_shards(bundle: Bundle, hint: str) -> None:
    """Shards that were named one by one are a model only if none is missing."""
    files = (opened for opened in bundle.origin.opened if opened.origin.format == "safetensors")
    sets: dict[object, list[Model]] = defaultdict(list)
    for shard in (model for opened in files for model in models_at(opened) if is_shard(model.file)):
        sets[naming_of(shard.file)].append(shard)
    for shards in sets.values():
        first, given = shards[0], {shard.file for shard in shards}
        if is_index(first.entry):  # it knows better than their names do: a shard may have been emptied
            missing = [shard for shard in shards_named(first.folder, first.entry) if shard not in given]
        else:  # datasets have such names too, and any of their shards is a dataset
            missing = missing_shards(given) if naming_of(first.file).stem in USUAL_STEMS else []
        if missing:
            cause = f"it is a shard of a model, and the inputs lack the rest of it: {listed(missing, 3)}"
            raise TensorError(cause, hint)
