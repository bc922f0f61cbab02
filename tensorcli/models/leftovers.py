"""A folder that is written to may hold files of the model that was there before."""

import os
import re
from collections.abc import Collection, Iterator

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


def check_leftovers(folder: str, written: Collection[str], may_stay: bool) -> list[str]:
    """Refuse if they would be taken for the new model's. Returns those that stay, and are worth a mention.

    `written` is every file that is written or removed.
    """
    others, weights = list(_others_in(folder, written)), set(map(_weights_at, written)) - {None}
    copies = [path for path in others if _weights_at(path) in weights]
    loaded = [path for path in others if re.fullmatch(_LOADED, os.path.basename(path))]
    # A loader takes these before a variant, and would give them the variant's config.
    preferred = [path for path in copies if os.path.basename(path) in USUAL_ENTRIES]
    replaced = (path for path in written if os.path.exists(folder + path))
    had_a_model = (
        bool(copies)
        or any(path in USUAL_ENTRIES for path in others)
        or any(_weights_at(p) or p in (CONFIG, PIPELINE) for p in replaced)
    )
    if (loaded or preferred) and had_a_model and not may_stay:
        raise TensorError(
            f"{folder} holds files of another model, which a loader would take for this one's: "
            f"{listed(loaded + preferred, 20)}",
            f"remove them, or write to a new folder; --side-files {folder} keeps its config and tokenizer",
        )
    return loaded + copies
