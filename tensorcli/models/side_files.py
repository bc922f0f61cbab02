"""The rest of a model folder. All comes but hidden files, copies of the weights and training state."""

import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tensorcli import limits
from tensorcli.errors import TensorError, about
from tensorcli.formats.checkpoint.finding import entries_in
from tensorcli.formats.checkpoint.names import WEIGHTS, is_index, naming_of
from tensorcli.models.config import CONFIG, read_config, read_document
from tensorcli.models.folder import MARKERS, Model
from tensorcli.models.hub_cache import blob_folders
from tensorcli.models.pipelines import PIPELINE
from tensorcli.storage.locations import HIDDEN, SWITCH, Folder, LocalFolder
from tensorcli.storage.sources import Source

_TRAINING_STATE = (
    r"(optimizer|scheduler|scaler|sampler|rng_state|random_states)([_-]?\d+)?\.(pth?|bin|pkl|safetensors)"
    r"|.*optim_states\.pt|trainer_state\.json|training_args\.bin|events\.out\.tfevents\..*|zero_to_fp32\.py|latest"
    r"|(checkpoint-\d+|global_step\d+|runs|wandb|__pycache__)/"
)
_EXPORTS = (
    r".*\.(onnx|onnx[._]data.*|ort|gguf|ggml|tflite|mlmodel|ot|nemo|pte|llamafile|tview)"
    r"|(openvino_.*model.*\.(bin|xml)|ggml-.*\.bin|consolidated.*)"
    r"|((onnx|openvino|coreml|gguf|tflite)([_.-].*)?|original|metal|.*\.(mlpackage|mlmodelc))/"
)
_WEIGHT_FILE = r"[^/]+\.(safetensors|bin|pth?|ckpt|h5|keras|msgpack|npz|pdparams)([.-][^/]*)?"
# What is looked for on a web server, which gives no listing.
_USUAL = (
    *MARKERS,
    *("generation_config.json", "processor_config.json", "quantize_config.json", "hf_quant_config.json"),
    *("video_preprocessor_config.json", "audio_tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.json", "vocab.txt", "merges.txt", "normalizer.json", "tekken.json"),
    *("spiece.model", "spm.model", "sentencepiece.bpe.model", "chat_template.jinja", "chat_template.json"),
    *("sentence_bert_config.json", "config_sentence_transformers.json", "scheduler_config.json", PIPELINE),
    *(
        "README.md",
        "LICENSE",
        "LICENSE.txt",
        "LICENSE.md",
        "LICENCE",
        "NOTICE",
        "NOTICE.txt",
        "USE_POLICY.md",
    ),
    *("model.safetensors", "pytorch_model.bin"),
)


class SideFiles(NamedTuple):
    files: dict[str, Source]  # by their paths in the folder
    left: list[str]


def is_weight_file(name: str) -> bool:
    return bool(re.fullmatch(_WEIGHT_FILE, name))


def weights_stem(name: str) -> str:
    """What all copies of the same weights have in common, whatever their framework, variant or shard."""
    stem = re.split(r"\.|-\d+-of-\d+", name)[0]
    return re.sub(r"(pytorch|tf|flax|rust)_|_state$|[-_](fp|bf|int)\d+$", "", stem)


def side_files(model: Model, passed_over: Collection[str] = ()) -> SideFiles:
    """`passed_over` are folders that the run writes itself: real paths, or for a pipeline, its components."""
    found, own = SideFiles({}, []), _weight_files(model)
    for path, comes in _walk(model, model.folder, "", passed_over):
        if path in own:
            continue
        if comes:
            check_not_private(model, path)
            found.files[path] = model.folder.open(path)
        else:
            found.left.append(path)
        limits.SIDE_FILES.check(len(found.files))
    return found


def _weight_files(model: Model) -> set[str]:
    sources = model.weights.origin.sources if model.weights is not None else ()
    return {os.path.relpath(source.name, model.folder.name) for source in sources}


def _walk(
    model: Model, folder: Folder, above: str, passed_over: Collection[str]
) -> Iterator[tuple[str, bool]]:
    """Each file, or folder that is left whole, and whether it comes along."""
    limits.NESTING.check(above.count("/"))
    names = folder.names(_USUAL)
    if not folder.listable and not above:
        names += _named_by_configs(model)
    # At the top, they are what is being written. Further down, a safetensors file comes, and its twins stay.
    written = set() if above else {weights_stem(model.entry or "model"), "model"}
    if naming_of(model.entry).stem == "adapter_model":
        written.discard("model")
    best: dict[str, int] = {}
    for name in filter(is_weight_file, names):
        best[weights_stem(name)] = min(_rank(name), best.get(weights_stem(name), 1 + _rank(name)))
    for name in names:
        path = above + name
        if name[0] == "." or re.fullmatch(f"{_TRAINING_STATE}|{_EXPORTS}", name) or _is_special(folder, name):
            yield path, False
        elif name[-1] != "/":
            stem = weights_stem(name)
            # At a pipeline's root, weights are the whole of it in one file.
            twin = is_weight_file(name) and (stem in written or _rank(name) > best[stem] or PIPELINE in names)
            yield path, not twin
        elif path not in passed_over and os.path.realpath(folder.inside(name).name) not in passed_over:
            if _holds_the_same_model(folder.inside(name), name, model):
                yield path, False
            else:
                check_not_private(model, path)
                yield from _walk(model, folder.inside(name), path, passed_over)


def _rank(name: str) -> int:
    """Among copies of the same weights, loaders take those that rank lowest."""
    return 2 if WEIGHTS not in name else int(bool(naming_of(name).variant))


def _is_special(folder: Folder, name: str) -> bool:
    """A FIFO, a socket or a device."""
    path = os.path.join(folder.name, name)
    return (
        isinstance(folder, LocalFolder)
        and os.path.exists(path)
        and not (name[-1] == "/" or os.path.isfile(path))
    )


def _holds_the_same_model(folder: Folder, name: str, model: Model) -> bool:
    """As fp16/ or best/ would. sentence-transformers numbers the folders of its modules."""
    kind = model.config.document.get("model_type")
    if not kind or re.match(r"\d+_", name) or not any(map(is_weight_file, folder.names(_USUAL))):
        return False
    theirs = read_config(folder).document
    keys = ("model_type", "architectures", "hidden_size", "num_hidden_layers")
    return all(theirs.get(key) == model.config.document.get(key) for key in keys)


def _named_by_configs(model: Model) -> list[str]:
    """With no listing, these are the subfolders and the code that a loader is going to ask for."""
    folder, named = model.folder, []
    if folder.has("modules.json") and isinstance(modules := read_document(folder.open("modules.json")), list):
        named += [f"{module.get('path') or '.'}/" for module in modules if isinstance(module, dict)]
    named += [
        f"{name}/"
        for name, value in read_config(folder, PIPELINE).document.items()
        if isinstance(value, list)
    ]
    for config in (CONFIG, "tokenizer_config.json"):
        classes = str(read_config(folder, config).document.get("auto_map"))
        named += filter(folder.has, (f"{module}.py" for module in re.findall(r"'(\w+)\.\w+'", classes)))
    return [name for name in dict.fromkeys(named) if re.fullmatch(r"\w[\w.-]*/?", name)]


def check_not_private(model: Model, path: str) -> None:
    """A link out of the model could carry a private file into an output that is then shared."""
    if not isinstance(model.folder, LocalFolder):
        return
    link, home = os.path.join(model.folder.name, path.rstrip("/")), os.path.realpath(model.folder.name)
    if not os.path.islink(link):
        return
    real = _real_path(link)
    places = [home, f"{home}/.git/annex/objects", *blob_folders(home)]
    if any(_is_plainly_inside(real, place) for place in places):
        if os.path.isdir(real) and os.path.join(os.path.realpath(os.path.dirname(link)), "").startswith(
            real + "/"
        ):
            raise TensorError(f"{link} links to a folder that holds it", "remove the link")
        return
    # A folder of links, as `ln -s ../base/* .` makes: each leads to its namesake beside the weights.
    weights = (
        _real_path(os.path.join(home, name)) for name in entries_in(model.folder) if not is_index(name)
    )
    shards = (_real_path(os.path.join(home, name)) for name in _weight_files(model))
    if any(real == os.path.join(os.path.dirname(file), path.rstrip("/")) for file in (*weights, *shards)):
        return
    with about(link):
        raise TensorError(
            "it links to a file that is outside the model or hidden, which will not be copied",
            "replace the link with a copy of the file, or remove it",
        )


def _real_path(path: str) -> str:
    """A file that a killed run left half way through a switch counts as being where it will be."""
    return re.sub(f"/{re.escape(HIDDEN)}[^/]*{re.escape(SWITCH)}/(old|new)/", "/", os.path.realpath(path))


def _is_plainly_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/") and "/." not in path[len(folder) :]
