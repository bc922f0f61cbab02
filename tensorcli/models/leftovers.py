"""A folder that is written to may hold files of the model that was there before."""

import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tensorcli.errors import TensorError
from tensorcli.formats.checkpoint.finding import USUAL_ENTRIES
from tensorcli.models.config import CONFIG
from tensorcli.models.pipelines import PIPELINE
from tensorcli.models.side_files import is_weight_file, weights_stem
from tensorcli.storage.locations import LocalFolder
from tensorcli.text import listed

# A loader reads these just because they are there.
_LOADED = (
    r"(.*[_.-])?(tokeni[sz]er|vocab|merges|config|chat_template|tokens|sentencepiece)([_.-].*)?\.(json|txt|model)"
    r"|.*\.(jinja|tiktoken|spm|model|codes|tokenizer)|tokenizer\..*|dict\.txt"
    r"|(modules|model_index|params|normalizer|tekken|emoji|byte_maps|word_shape|word_pronunciation)\.json"
)


def _others_in(folder: str, written: Collection[str]) -> Iterator[str]:
    """What else is in the folder, and in the subfolders that are written or that a loader looks into."""
    subfolders = {"additional_chat_templates", *map(os.path.dirname, written)} - {""}
    for above in ["", *(f"{name}/" for name in sorted(subfolders))]:
        if os.path.isdir(folder + above):
            names = (
                name for name in LocalFolder(folder + above).names() if name[0] != "." and name[-1] != "/"
            )
            yield from (above + name for name in names if above + name not in written)


def _weights_at(path: str) -> tuple[str, str] | None:
    folder, name = os.path.split(path)
    return (folder, weights_stem(name)) if is_weight_file(name) else None


class Leftovers(NamedTuple):
    loaded: list[str]
    copies: list[str]  # of the old weights, in other formats and variants
    others: list[str]  # weights and code that nothing loads unasked
    had_a_model: bool  # if not, they were put there for the new one

    def check(self, folder: str, other_config: bool) -> None:
        """Under the same config, the copies may well be other variants of this very model."""
        if self.had_a_model and (misleading := self.loaded + self.copies * other_config):
            raise TensorError(
                f"{folder} holds files of another model, which a loader would take for this one's: "
                f"{listed(misleading, 20)}",
                f"remove them, or write to a new folder; --side-files {folder} keeps its own files",
            )


def leftovers(folder: str, written: Collection[str]) -> Leftovers:
    """`written` is every file that is written or removed."""
    staying, weights = list(_others_in(folder, written)), set(map(_weights_at, written)) - {None}
    loaded = [path for path in staying if re.fullmatch(_LOADED, os.path.basename(path))]
    copies = [path for path in staying if _weights_at(path) in weights]
    before = [*copies, *(path for path in written if os.path.exists(folder + path))]
    had_a_model = any(_weights_at(path) or path in (CONFIG, PIPELINE) for path in before)
    had_a_model = had_a_model or any(path in USUAL_ENTRIES for path in staying)
    others = [path for path in staying if path.endswith((".safetensors", ".py")) and path not in copies]
    return Leftovers(loaded, copies, others if had_a_model else [], had_a_model)
