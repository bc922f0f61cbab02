"""From a bundle to the files of a working model: its weights, a config that is true to them, and the rest."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from tensorcli.errors import TensorError, about
from tensorcli.formats.base import Sharding
from tensorcli.formats.checkpoint.names import is_shard
from tensorcli.graph.bundle import Bundle
from tensorcli.models import history
from tensorcli.models.config import CONFIG, Config, Json, Revision, entries, read_config
from tensorcli.models.folder import Model, is_marked, model_in, model_of
from tensorcli.models.generation import GENERATION, generation_revision
from tensorcli.models.lineage import as_opened
from tensorcli.models.links import check_not_private
from tensorcli.models.loose_shards import check_all_shards
from tensorcli.models.sharding import sharding_for
from tensorcli.models.side_files import SideFiles, side_files
from tensorcli.storage.locations import LocalFolder, locate
from tensorcli.storage.sources import Source
from tensorcli.text import public_name


class Wishes(NamedTuple):
    side_files: str | bool  # a folder to take them from, True for the model's own, or False for none
    config: Mapping[str, object]
    most_bytes: int | None
    in_place: bool


class Revised(NamedTuple):
    bundle: Bundle
    config: Json  # as it will be
    files: dict[str, bytes]  # the configs that change
    replaced: list[Source]  # those, as they were
    notes: list[str]


class Saved(NamedTuple):
    """What goes in a model's folder."""

    bundle: Bundle
    sharding: Sharding
    files: Mapping[str, Source | bytes] = {}  # all but the weights
    left: Sequence[str] = ()  # the source's files that do not come along
    notes: Sequence[str] = ()
    revised: Sequence[Source] = ()
    at_home: bool = False  # the files that are in the folder already are the ones that go with it
    other_config: bool = False  # the config that is there now is another model's


def revised(bundle: Bundle, model: Model | None, wishes: Wishes, borrowed: bool = False) -> Revised:
    """`borrowed`: the config is another folder's, so its dtype says nothing of these weights."""
    main = Revision(model.config if model else Config(), wishes.config)
    revisions = {CONFIG: main}
    if model:
        bundle = _follow(main, bundle, model, wishes.in_place, borrowed)
        if generation := generation_revision(model.folder, main):
            revisions[GENERATION] = generation
    files = {name: text for name, revision in revisions.items() if (text := revision.encoded())}
    for name in files:
        if model:
            check_not_private(model, name)
    replaced = [source for name in files if (source := revisions[name].config.source)]
    notes = [f"{name} follows the weights: {r.summary()}" for name, r in revisions.items() if r.followed]
    return Revised(bundle, main.document(), files, replaced, notes + main.remarks)


def _follow(revision: Revision, bundle: Bundle, model: Model, in_place: bool, borrowed: bool) -> Bundle:
    before = model.weights
    if before is None and is_shard(model.file):
        before = Bundle(as_opened(bundle))
    other = model.loaded_instead if in_place and not borrowed else None
    states = [bundle] if borrowed else history.states_of(bundle, model)
    bundle = history.follow(revision, before, states, borrowed, dtypes=not other)
    if other and revision.followed:
        cause = f"{CONFIG} would have to change ({revision.summary()}), but it is also that of {other}"
        raise TensorError(cause, "write to a new folder with -o FOLDER/, or add --no-side-files")
    return bundle


class Saver:
    """For one run, which may write many folders from one, as a split does."""

    def __init__(self, wishes: Wishes, outputs: Collection[str]) -> None:
        self.wishes, self._outputs = wishes, frozenset(map(os.path.realpath, outputs))
        self._lender = _lender(wishes.side_files) if isinstance(wishes.side_files, str) else None
        self._models: dict[tuple[Bundle, ...], Model | None] = {}
        self._side_files = cache(partial(side_files, passed_over=self._outputs))

    def model(self, bundle: Bundle, folder: str) -> Saved:
        wishes, origin = self.wishes, bundle.origin
        if origin.component and (wishes.config or self._lender):
            hint = f"name one of them, such as {origin.path}"
            raise TensorError("each of a pipeline's components has a config and files of its own", hint)
        if origin.opened not in self._models:
            self._models[origin.opened] = model_of(bundle)
        own = self._models[origin.opened]
        if not wishes.side_files:
            config = own.config.document if own else {}
            return Saved(
                bundle, sharding_for(bundle, own, own, config, wishes.most_bytes), at_home=wishes.in_place
            )
        check_all_shards(bundle, "--no-side-files writes just these weights")

        model = self._lender or own or _waiting_in(folder, bundle)
        bundle, config, configs, replaced, notes = revised(bundle, model, wishes, borrowed=model is not own)
        at_home = model is not None and os.path.realpath(model.folder.name) == os.path.realpath(folder)
        files, left = self._side_files(model) if model and not at_home else SideFiles({}, [])
        if model and not model.folder.listable:
            notes.append("a web server gives no listing, so only the usual names of other files were tried")
        if at_home and not own and not self._lender:
            notes.append(f"the weights came with no config or tokenizer, so those in {folder} were kept")
        sharding = sharding_for(bundle, own, model, config, wishes.most_bytes)
        other = not at_home and _other_architecture(config, folder)
        return Saved(bundle, sharding, {**files, **configs}, left, notes, replaced, at_home, other)

    def around(self, components: Sequence[Bundle]) -> SideFiles:
        """If they are a pipeline's, the rest of it."""
        origin = components[0].origin
        if not origin.folder or not origin.component or self.wishes.in_place or not self.wishes.side_files:
            return SideFiles({}, [])
        written = (f"{bundle.origin.component}/" for bundle in components)
        return side_files(Model(origin.folder, ""), self._outputs.union(written))


def _other_architecture(config: Json, folder: str) -> bool:
    """Whether the config that is there differs from this one in more than its dtype."""
    ignored = ("dtype", "torch_dtype", "transformers_version", "_name_or_path")
    old, new = (
        {key: value for key, value in entries(document) if key[-1] not in ignored}
        for document in (read_config(LocalFolder(folder)).document, config)
    )
    return bool(old) and old != new


def _lender(location: str) -> Model:
    with about(public_name(location)):
        if location == "-" or isinstance(folder := locate(location), Source):
            raise TensorError("--side-files takes a folder", "name the one that holds config.json")
        model = model_in(folder)
        if not model.entry and not is_marked(folder):
            raise TensorError("--side-files takes a model's folder, and this holds no config or tokenizer")
    return model


def _waiting_in(folder: str, bundle: Bundle) -> Model | None:
    """Bare weights are meant for the config that is there, if it has none yet, or ones of these shapes."""
    place = LocalFolder(folder)
    if not is_marked(place):
        return None
    model = model_in(place)
    if model.weights is None:
        return model if model.config.names_architecture else None
    old, new = ({name: tensor.shape for name, tensor in b.tensors.items()} for b in (model.weights, bundle))
    return model if old == new else None
