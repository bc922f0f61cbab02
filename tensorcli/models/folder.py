"""Which model folder some tensors came from, and which of its files a loader takes for the weights."""

import os
from collections.abc import Iterator
from functools import cached_property

from tensorcli.errors import TensorError
from tensorcli.formats import CHECKPOINT, checkpoint
from tensorcli.formats.checkpoint.finding import entries_in, find_entry, indexes_naming
from tensorcli.formats.checkpoint.names import USUAL_STEMS, WEIGHTS, is_index, is_shard, naming_of
from tensorcli.graph.bundle import Bundle
from tensorcli.models.config import CONFIG, Config, Json, read_config
from tensorcli.storage.locations import Folder, folder_of
from tensorcli.storage.sources import File, Source
from tensorcli.text import shortened

# Any of these marks a folder as a model's own.
MARKERS = (
    *(CONFIG, "adapter_config.json", "params.json", "modules.json", "open_clip_config.json"),
    *("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "preprocessor_config.json"),
)


def is_marked(folder: Folder) -> bool:
    return any(map(folder.has, MARKERS))


def declared_entry(document: Json) -> str | None:
    """A config may name its weight file, and then transformers looks for no other."""
    name = document.get("transformers_weights")
    if not isinstance(name, str) or WEIGHTS not in name:
        return None
    if "/" in name or name[0] == "." or not name.isprintable():
        cause = f"the config's transformers_weights, '{shortened(name)}', is not a file beside it"
        raise TensorError(cause, "name the weight file itself, and add --no-side-files")
    return name


def read_folder(folder: Folder) -> Bundle:
    """The weights that a loader would take from it."""
    return checkpoint.read(folder.open(declared_entry(read_config(folder).document) or find_entry(folder)))


class Model:
    """A folder, and the checkpoint in it that `file` is a part of. Nothing is read until needed."""

    def __init__(self, folder: Folder, file: str, opened: Bundle | None = None) -> None:
        self.folder, self.file, self._opened = folder, file, opened

    @cached_property
    def config(self) -> Config:
        # An adapter is not what a config beside it describes.
        return Config() if naming_of(self.file).stem == "adapter_model" else read_config(self.folder)

    @cached_property
    def entry(self) -> str:
        """The index that names the file, or else the file."""
        if self._opened is not None or not self.file:
            return self.file
        namesake = filter(self.folder.has, [naming_of(self.file).index_file])  # a web server lists none
        entries = dict.fromkeys([*namesake, *entries_in(self.folder)])
        indexes = indexes_naming(self.folder, [self.file], entries)
        return next(iter(indexes), self.file)

    @cached_property
    def weights(self) -> Bundle | None:
        """The whole checkpoint, as it is stored. None if the folder holds none, or only loose shards."""
        if self._opened is not None or not self.entry or is_shard(self.entry):
            return self._opened
        return checkpoint.read(self.folder.open(self.entry))

    @cached_property
    def files(self) -> set[str]:
        """The names of the checkpoint's own files."""
        sources = self.weights.origin.sources if self.weights is not None else ()
        return {os.path.relpath(source.name, self.folder.name) for source in sources}

    @cached_property
    def owns_folder(self) -> bool:
        """Whether the rest of the folder is this model's. It is not, if the file just lies in Downloads."""
        named = self._opened is not None and self._opened.origin.folder is not None
        usual = is_index(self.file) or is_shard(self.file) or naming_of(self.file).stem in USUAL_STEMS
        if named or usual:
            return (named and usual) or is_marked(self.folder)
        if not self.config.names_architecture:
            return False
        if is_index(self.entry) or self.file in (
            declared_entry(self.config.document),
            f"consolidated{WEIGHTS}",
        ):
            return True
        return entries_in(self.folder) == [self.file]

    @property
    def loaded_instead(self) -> str | None:
        """Other weights in the folder, which share the config, and which a loader takes in place of these."""
        if declared := declared_entry(self.config.document):
            return None if declared == self.entry else declared
        naming = naming_of(self.entry)
        plain = naming._replace(variant="", stem=naming.stem if naming.stem in USUAL_STEMS else "model")
        first = next(filter(self.folder.has, (plain.single, plain.index_file)), self.entry)
        ours = first == self.entry or indexes_naming(self.folder, [first], [self.entry])
        return None if ours else first


def models_at(opened: Bundle) -> Iterator[Model]:
    """For each weight file that was opened, or that a view lies over, the checkpoint around it."""
    origin = opened.origin
    if origin.format == CHECKPOINT:
        return iter([_model_at(origin.sources[0], opened)])
    files = (s for s in origin.sources if s.name.endswith(WEIGHTS) and (s.remote or isinstance(s, File)))
    return map(_model_at, files)


def models_of(bundle: Bundle) -> Iterator[Model]:
    return (model for opened in bundle.origin.opened for model in models_at(opened))


def _model_at(file: Source, opened: Bundle | None = None) -> Model:
    return Model(folder_of(file), os.path.basename(file.name), opened)


def model_of(bundle: Bundle) -> Model | None:
    """The model whose config and other files go with these tensors: that of the first input that has one."""
    return next((model for model in models_of(bundle) if model.owns_folder), None)


def model_in(folder: Folder) -> Model:
    """A folder that lends its config and other files. It need hold no weights."""
    try:
        weights = read_folder(folder)
    except TensorError:
        return Model(folder, "")
    return _model_at(weights.origin.sources[0], weights)
