"""Keep a config true to the weights: follow them where that is certain, and refuse where it is not."""

import re
from collections import Counter

from tensorcli.errors import TensorError
from tensorcli.graph.bundle import Bundle
from tensorcli.models.config import CONFIG, QUANTISATION_KEYS, Revision, contradiction, dotted, entries
from tensorcli.models.layers import check_layer_counts, follow_layers, layer_counts
from tensorcli.models.lineage import Heirs, heirs_of, unmoved
from tensorcli.models.mentions import new_names, with_new_names
from tensorcli.models.quantised import Units
from tensorcli.models.vocabulary import EMBEDDING, HEAD, Resized, check_vocabulary, follow_vocabulary
from tensorcli.text import counted, listed, shortened, tuple_text

_RECOMPUTED = r"(.*\.)?(position_ids|token_type_ids|inv_freq|attn\.bias|masked_bias|num_batches_tracked)"


def is_a_part(bundle: Bundle) -> bool:
    return bundle.origin.part is not None or bundle.origin.narrowed_by == "--part"


def follow_structure(revision: Revision, before: Bundle | None, after: Bundle, is_joined: bool) -> None:
    """`before` is the weights that the config is true to. `is_joined`: more inputs have come since."""
    config = revision.config
    if not config.document and not config.fault:
        return
    # The parts of a split keep the whole model's config, and are joined again under it.
    is_part = is_a_part(after) and not (before is not None and is_a_part(before))
    if config.fault and after.origin.cast_to:
        raise config.fault
    if before is not None and unmoved(before.tensors, after.tensors):
        shapes_kept = (tensor.shape == before.tensors[name].shape for name, tensor in after.tensors.items())
        if is_part or all(shapes_kept):
            return
    heirs = heirs_of(before.tensors, after.tensors) if before is not None else {}
    if before is None or not any(heirs.values()):
        if before is not None and not is_part:
            _check_same_model(revision, before, after)
        check_layer_counts(revision, after)
        if not is_part:
            check_vocabulary(revision, after)
        return
    in_layers, let_go = follow_layers(revision, heirs, after.tensors)
    resized = {} if is_part else _resized(before, after, heirs)
    scales = Units(before).by_companion if resized else {}  # their shapes go with their weights'
    resized = {name: shapes for name, shapes in resized.items() if name not in scales}
    lost = [name for name, successors in heirs.items() if not successors and name not in let_go]
    lost = [name for name in lost if not _can_do_without(revision, name, before, after)]
    if config.fault and (lost or resized):
        raise config.fault
    for name in follow_vocabulary(revision, before, resized, lost, in_layers.union(scales)):
        del resized[name]
    for key in config.document.keys() & set(QUANTISATION_KEYS):
        section = config.document[key]
        revision.follow((key,), section, with_new_names(section, new_names(heirs, keep_dropped=True)))
    if is_joined and config.names_architecture:
        # The vocabulary tells if some of the parts are missing.
        check_vocabulary(revision, after.restricted_to(resized))
    lost = [name for name in lost if config.names_architecture or name in in_layers]
    if error := _loss(revision, lost) or _new_shape(revision, {} if is_joined else resized):
        revision.dispute(error, overruled=bool(revision.settings))


def _check_same_model(revision: Revision, before: Bundle, after: Bundle) -> None:
    """They have no name in common. A loader passes over some prefixes, so only the shapes can tell."""
    old, new = (Counter(tensor.shape for tensor in bundle.tensors.values()) for bundle in (before, after))
    if revision.config.names_architecture and (old - new).total() > old.total() / 2:
        cause = f"it is for the weights in {before.origin.path}, which have other names and other shapes"
        revision.dispute(_unforeseen(revision, cause), overruled=bool(revision.settings))
    revision.remarks.append(f"the tensors' names are not those in {before.origin.path}, so they may not load")


def _resized(before: Bundle, after: Bundle, heirs: Heirs) -> Resized:
    """The tensors that are still one tensor each, in another shape."""
    parents = Counter(heir for successors in heirs.values() for heir in successors)
    pairs = ((name, successors[0]) for name, successors in heirs.items() if len(successors) == 1)
    shapes = ((name, before[name].shape, after[heir].shape) for name, heir in pairs if parents[heir] == 1)
    return {name: (old, new) for name, old, new in shapes if old != new}


def _can_do_without(revision: Revision, name: str, before: Bundle, after: Bundle) -> bool:
    """A loader computes some buffers itself, and may take the head from the embedding."""
    if not re.fullmatch(HEAD, name):
        return bool(re.fullmatch(_RECOMPUTED, name))
    key, tied = ("tie_word_embeddings",), revision.config.document.get("tie_word_embeddings", True)
    if re.fullmatch(EMBEDDING, after.aliases.get(name, "")):
        revision.follow(key, tied, True)
        return True
    embeddings = (other for other in after.tensors if re.fullmatch(EMBEDDING, other))
    return bool(tied) and any(
        before.get(other, after[other]).shape == before[name].shape for other in embeddings
    )


def _unforeseen(revision: Revision, cause: str, setting: str = "KEY=VALUE") -> TensorError:
    """The config may need no change, as when a head is dropped that the user's class does not have."""
    for key, value in revision.config.document.items():
        if key in ("model_type", "_class_name", "architecture") and isinstance(value, str):
            return contradiction(
                cause, f"{setting} (if it is right as it is: --config {key}={shortened(value)})"
            )
    return contradiction(cause, setting)


def _loss(revision: Revision, lost: list[str]) -> TensorError | None:
    what = f"{counted(len(lost), 'tensor')} that it describes would not be stored ({listed(lost, 3)})"
    return _unforeseen(revision, f"{what}, and a loader fills what it misses at random") if lost else None


def _new_shape(revision: Revision, resized: Resized) -> TensorError | None:
    document = revision.config.document
    counts = layer_counts(document)
    sizes = {key: value for key, value in entries(document) if type(value) is int and key not in counts}
    chosen = [value for value in revision.settings.values() if type(value) is int and value > 1]
    for name, (old, new) in resized.items():
        gone, added = Counter(old) - Counter(new), Counter(new) - Counter(old)
        if added and all(any(size % given == 0 for given in chosen) for size in added):
            continue  # the user has said as much
        keys = [dotted(key) for key, size in sizes.items() if size in gone and size > 1]
        if keys or revision.config.names_architecture:
            cause = f"it describes {name} as {tuple_text(old)}, which is now {tuple_text(new)}"
            return _unforeseen(revision, cause, f"{keys[0]}=N" if len(keys) == 1 else "KEY=VALUE")
    return None


def remark_on_new_names(revision: Revision, before: Bundle, after: Bundle) -> None:
    """No config lists its tensors' names, and a rename is as often what mends a model as what breaks one."""
    if (
        revision.settings
        or not revision.config.names_architecture
        or before.tensors.keys() >= after.tensors.keys()
    ):
        return
    heirs = heirs_of(before.tensors, after.tensors)
    known = {re.sub("[0-9]+", "", name) for name in heirs}
    new = dict.fromkeys(
        h for name, hs in heirs.items() for h in hs if h != name and re.sub("[0-9]+", "", h) not in known
    )
    if new:
        revision.remarks.append(
            f"{counted(len(new), 'tensor')} ({listed(new, 1)}) will load only if the architecture in "
            f"{CONFIG} knows the new names; --config can name another"
        )
