"""A link out of a model could carry a private file into an output that is then shared."""

import os

from tensorcli.errors import TensorError, about
from tensorcli.models.folder import Model
from tensorcli.models.hub_cache import blob_folders
from tensorcli.storage.hidden import real_path
from tensorcli.storage.locations import LocalFolder


def check_not_private(model: Model, path: str) -> None:
    """`path` is within the model's folder."""
    link = os.path.join(model.folder.name, path.rstrip("/"))
    if not isinstance(model.folder, LocalFolder) or not os.path.islink(link):
        return
    real, home = real_path(link), os.path.realpath(model.folder.name)
    stores = [] if os.path.isdir(real) else [f"{home}/.git/annex/objects", *blob_folders(home)]
    with about(link):
        if _is_plainly_inside(os.path.realpath(os.path.dirname(link)), real):
            raise TensorError("it links to a folder that holds it", "remove the link")
        if any(_is_plainly_inside(real, place) for place in (home, *stores)):
            return
        # In a folder of links, as `ln -s ../base/* .` makes, each leads to its namesake beside the weights.
        weights = (real_path(f"{home}/{name}") for name in model.files or [model.file] if name)
        if not any(real == f"{os.path.dirname(file)}/{path.rstrip('/')}" for file in weights):
            raise TensorError(
                "it links to a file that is outside the model or hidden, which will not be copied",
                "replace the link with a copy, or remove it; --no-side-files writes the weights alone",
            )


def _is_plainly_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/") and "/." not in path[len(folder) :]
