"""A diffusers pipeline is a folder of components, some of which are models."""

from tensorcli.formats.checkpoint.finding import USUAL_ENTRIES
from tensorcli.formats.checkpoint.names import WEIGHTS
from tensorcli.models.config import Config, read_config
from tensorcli.storage.locations import Folder

PIPELINE = "model_index.json"


def named_in(index: Config) -> list[str]:
    """Each component is listed as [library, class]."""
    return [name for name, value in index.document.items() if isinstance(value, list)]


def components(folder: Folder) -> list[str]:
    """The subfolders that hold safetensors weights. There are none, unless this is a pipeline's root."""
    index = read_config(folder, PIPELINE)
    if index.fault:
        raise index.fault
    named = [name for name in named_in(index) if name.isidentifier()]
    if named and folder.listable:
        present = folder.names()
        named = [name for name in named if f"{name}/" in present]
    return [
        name for name in named if any(WEIGHTS in file for file in folder.inside(name).names(USUAL_ENTRIES))
    ]
