"""A config names the dtype that a loader builds the model in. It follows a cast."""

from collections import Counter

from tensorcli.bundle import Bundle
from tensorcli.models.config import Revision, dotted, entries, role_of
from tensorcli.models.quantised import Units

# A loader builds a model only in these. It reads float8 weights into whichever the config already names.
LOADABLE = ("float16", "bfloat16", "float32", "float64")


def _float_counts(bundle: Bundle, role: str = "") -> Counter[str]:
    units, counts = Units(bundle), Counter[str]()
    for name, tensor in bundle.tensors.items():
        if tensor.layout.dtype.kind == "float" and name not in units and (not role or role_of(name) == role):
            counts[tensor.layout.dtype.name] += tensor.layout.numel
    return counts


def _new_dtype(before: Bundle | None, after: Bundle, role: str = "") -> str | None:
    """The dtype of most of the weights, if the config must now name it.

    A config may differ from its weights on purpose, so without a cast, or weights from elsewhere, it stays.
    """
    counts, cast_to = _float_counts(after, role), after.origin.cast_to
    if not counts:
        return _new_dtype(before, after) if role else None
    main = max(counts, key=counts.__getitem__)
    if main not in LOADABLE:
        return None
    if before is None or (cast_to and cast_to.name == main):
        return main
    old = _float_counts(before, role)
    return None if main == max(old, key=old.__getitem__, default=main) else main


def follow_dtype(revision: Revision, before: Bundle | None, after: Bundle) -> Bundle:
    """Returns the bundle, since an index's metadata may name the dtype too."""
    document = revision.config.document
    keys = {key: value for key, value in entries(document) if key[-1] in ("dtype", "torch_dtype")}
    for key, value in keys.items():
        if str(value).removeprefix("torch.") in LOADABLE:
            revision.follow(key, value, _new_dtype(before, after, role_of(dotted(key[:-1]))) or value)
    # With no dtype named, transformers takes that of whichever float tensor comes first.
    unnamed = not document.get("dtype") and not document.get("torch_dtype")
    if unnamed and "model_type" in document and len(_float_counts(after)) > 1:
        revision.follow(("dtype",), None, _new_dtype(before, after))
    if after.metadata.get("dtype") in LOADABLE and (dtype := _new_dtype(before, after)):
        return after.but(metadata={**after.metadata, "dtype": dtype})
    return after
