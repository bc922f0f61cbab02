"""The names that a model's loader looks for, and whether it can read shards."""

from tensorcli.formats import CHECKPOINT
from tensorcli.formats.base import Sharding
from tensorcli.formats.checkpoint.names import USUAL_STEMS, Naming, is_index, naming_of
from tensorcli.graph.bundle import Bundle
from tensorcli.models.config import Json
from tensorcli.models.folder import Model, declared_entry, models_of
from tensorcli.models.quantised import Units

# Keys in the configs of timm, of sentence-transformers' Dense and of model2vec, which load one file only.
_ONE_FILE_KEYS = ("pretrained_cfg", "architecture", "in_features", "apply_pca")
_ONE_FILE_TYPES = (None, "model2vec", "timm_wrapper")


def sharding_for(
    bundle: Bundle, own: Model | None, model: Model | None, config: Json, most_bytes: int | None
) -> Sharding:
    """`own` is the model that the tensors came from, and `model` the one whose other files go with them.

    `config` is as it will be written.
    """
    naming = _naming(bundle, own or next(models_of(bundle), None), model, config)
    together = {name: unit.weight for name, unit in Units(bundle).by_companion.items()}
    sharding = Sharding(naming.single, most_bytes, together=together)
    if declared := declared_entry(config):
        return sharding._replace(entry=declared, shards="indexed" if is_index(declared) else "never")
    theirs = config.get("model_type") in _ONE_FILE_TYPES and any(key in config for key in _ONE_FILE_KEYS)
    one_file = theirs or naming.stem in ("adapter_model", "open_clip_model", "consolidated")
    return sharding._replace(shards="never") if one_file else sharding


def _naming(bundle: Bundle, source: Model | None, model: Model | None, config: Json) -> Naming:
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
