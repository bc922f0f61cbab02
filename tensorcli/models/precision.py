"""A config names the dtype that a loader builds the model in. It follows a cast."""

from collections import Counter, defaultdict

from tensorcli.graph.bundle import Bundle
from tensorcli.models.config import Revision, dotted, entries, role_of
from tensorcli.models.quantised import Units

# A loader builds a model only in these. It reads float8 weights into whichever the config already names.
LOADABLE = ("float16", "bfloat16", "float32", "float64")


Counts = dict[str, Counter[str]]  # for each tower of a model, how many values are in each dtype


def _tower_of(name: str) -> str:
    """The main one is ''."""
    return role if (role := role_of(name)) in ("vision", "audio") else ""


def _float_counts(bundle: Bundle) -> Counts:
    units, counts = Units(bundle), defaultdict[str, Counter[str]](Counter)
    tensors = {n: t for n, t in bundle.tensors.items() if n not in units} if units else bundle.tensors
    towers = _tower_of(" ".join(tensors))  # most models have none, which spares a look at each name
    alike = Counter((_tower_of(name) if towers else "", tensor.layout) for name, tensor in tensors.items())
    for (tower, layout), count in alike.items():
        if layout.dtype.kind == "float":
            counts[tower][layout.dtype.name] += count * layout.numel
    return dict(counts)


def _main_dtype(counts: Counts, tower: str) -> str | None:
    own = counts.get(tower) or counts.get("") or sum(counts.values(), Counter[str]())
    return max(own, key=own.__getitem__, default=None)


def follow_dtype(revision: Revision, before: Bundle | None, after: Bundle) -> Bundle:
    """Returns the bundle, since an index's metadata may name the dtype too."""
    document, cast_to = revision.config.document, after.origin.cast_to
    untouched = before is not None and not cast_to and before.tensors == after.tensors
    if untouched or not (document or "dtype" in after.metadata):
        return after
    old, new = {} if before is None else _float_counts(before), _float_counts(after)

    def new_dtype(tower: str = "") -> str | None:
        # A config may differ from its weights on purpose, so it changes only if they do, or with a cast.
        main = _main_dtype(new, tower)
        changed = main != _main_dtype(old, tower) or (cast_to and cast_to.name == main)
        return main if changed and main in LOADABLE else None

    for key, value in entries(document):
        if key[-1] in ("dtype", "torch_dtype") and str(value).removeprefix("torch.") in LOADABLE:
            revision.follow(key, value, new_dtype(_tower_of(dotted(key))) or value)
    # With no dtype named, transformers takes that of whichever float tensor comes first.
    unnamed = not document.get("dtype") and not document.get("torch_dtype")
    if unnamed and "model_type" in document and len(set().union(*new.values())) > 1:
        revision.follow(("dtype",), None, new_dtype())
    if after.metadata.get("dtype") in LOADABLE and (dtype := new_dtype()):
        return after.amended(metadata={**after.metadata, "dtype": dtype})
    return after
