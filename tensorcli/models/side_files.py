"""The rest of a model folder. All comes but hidden files, copies of the weights and training state."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from tensorcli import limits
from tensorcli.formats.checkpoint.names import WEIGHTS, naming_of
from tensorcli.models.config import read_config
from tensorcli.models.folder import Model
from tensorcli.models.links import check_not_private
from tensorcli.models.pipelines import PIPELINE
from tensorcli.models.unlisted import names_in
from tensorcli.storage.locations import Folder, LocalFolder
from tensorcli.storage.sources import Source
from tensorcli.text import listed

_TRAINING_STATE = (
    r"(optimizer|scheduler|scaler|sampler|rng_state|random_states)([_-]?\d+)?\.(pth?|bin|pkl|safetensors)"
    r"|.*optim_states\.pt|trainer_state\.json|training_args\.bin|events\.out\.tfevents\..*|zero_to_fp32\.py|latest"
    r"|(last|epoch=.*)\.ckpt|pytorch_model_fsdp.*"
    r"|((checkpoint|global_step|step|epoch|optimizer)[-_]?\d+|runs|wandb|__pycache__)/"
)
_EXPORTS = (
    r".*\.(onnx|onnx[._]data.*|ort|gguf|ggml|tflite|mlmodel|ot|nemo|pte|llamafile|tview)"
    r"|(openvino_.*model.*\.(bin|xml)|ggml-.*\.bin|consolidated.*)"
    r"|((onnx|openvino|coreml|gguf|tflite)([_.-].*)?|original|metal|.*\.(mlpackage|mlmodelc))/"
)
_EXTENSIONS = "safetensors|bin|pth?|ckpt|h5|keras|msgpack|npz|pdparams"


class SideFiles(NamedTuple):
    files: dict[str, Source]  # by their paths in the folder
    left: list[str]


def is_weight_file(name: str) -> bool:
    return bool(re.fullmatch(rf"[^/]+\.({_EXTENSIONS})([.-][^/]*)?", name))


def weights_stem(name: str) -> str:
    """What all copies of the same weights have in common, whatever their framework, variant or shard."""
    stem = re.split(rf"\.({_EXTENSIONS})\b|-\d+-of-\d+", name)[0]
    stem = re.sub(r"(pytorch|tf|flax|rust)_|_state$|[-_.](fp|bf|int)\d+$", "", stem)
    # After a usual stem, any other word is a variant too.
    return re.sub(r"^(model|diffusion_model|adapter_model)\..*", r"\1", stem)


def side_files(model: Model, passed_over: frozenset[str]) -> SideFiles:
    """`passed_over` are folders that the run writes itself: real paths, or for a pipeline, its components."""
    found = SideFiles({}, [])
    for path, comes in _walk(model, model.folder, "", passed_over):
        if path in model.files:
            continue
        if comes:
            check_not_private(model, path)
            found.files[path] = model.folder.open(path)
        else:
            found.left.append(path)
        limits.SIDE_FILES.check(len(found.files))
    return found


def notes_on(copied: Iterable[str], left: Collection[str], cast: bool) -> Iterator[str]:
    if left:
        hidden_last = sorted(left, key=lambda path: "/." in f"/{path}")
        yield f"left behind: {listed(hidden_last, 30)}"
    if cast and (uncast := [path for path in copied if re.search(r"\.safetensors$|model[^/]*\.bin$", path)]):
        yield f"these hold other weights, which are copied and not cast: {listed(uncast)}"


def _walk(
    model: Model, folder: Folder, above: str, passed_over: frozenset[str]
) -> Iterator[tuple[str, bool]]:
    """Each file, or folder that is left whole, and whether it comes along."""
    limits.NESTING.check(above.count("/"))
    names = names_in(folder)
    copies = _copies_among(names, () if above else _stems_written(model))
    for name in names:
        path = above + name
        if name[0] == "." or re.fullmatch(f"{_TRAINING_STATE}|{_EXPORTS}", name) or _is_special(folder, name):
            yield path, False
        elif name[-1] != "/":
            yield path, name not in copies
        elif passed_over.isdisjoint((path, os.path.realpath((subfolder := folder.inside(name)).name))):
            if _holds_the_same_model(subfolder, name, model):
                yield path, False
            else:
                check_not_private(model, path)
                yield from _walk(model, subfolder, path, passed_over)


def _stems_written(model: Model) -> set[str]:
    """Under whatever name, a folder's weights are its `model`; but an adapter's are not."""
    own = weights_stem(model.entry or "model")
    return {own} if own == "adapter_model" else {own, "model"}


def _copies_among(names: list[str], written: Collection[str]) -> set[str]:
    """Every copy of the weights that are written; of other weights, all but the one that loaders take."""
    stems = {name: weights_stem(name) for name in names if is_weight_file(name)}
    if PIPELINE in names:  # at its root, weights are the whole of it in one file
        return set(stems)
    best = {stems[name]: _rank(name) for name in sorted(stems, key=_rank, reverse=True)}
    return {name for name, stem in stems.items() if stem in written or _rank(name) > best[stem]}


def _rank(name: str) -> int:
    """Among copies of the same weights, loaders take those that rank lowest."""
    return 2 if WEIGHTS not in name else int(bool(naming_of(name).variant))


def _is_special(folder: Folder, name: str) -> bool:
    """A FIFO, a socket, a device or a broken link."""
    is_local_file = isinstance(folder, LocalFolder) and name[-1] != "/"
    return is_local_file and not os.path.isfile(os.path.join(folder.name, name))


def _holds_the_same_model(folder: Folder, name: str, model: Model) -> bool:
    """As fp16/ or best/ would. sentence-transformers numbers the folders of its modules."""
    kind = model.config.document.get("model_type")
    if not kind or re.match(r"\d+_", name) or not any(map(is_weight_file, names_in(folder))):
        return False
    theirs = read_config(folder).document
    keys = ("model_type", "architectures", "hidden_size", "num_hidden_layers")
    return all(theirs.get(key) == model.config.document.get(key) for key in keys)
