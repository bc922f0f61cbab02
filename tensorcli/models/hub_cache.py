"""huggingface_hub's cache: CACHE/models--OWNER--NAME/snapshots/COMMIT/ holds links to blobs."""

import os
import re

_REPOSITORY = r"/(?:models|datasets|spaces|kernels)--[^/]+"
_STORE_MARKER = ".huggingface-shared-blobs"


def blob_folders(real_folder: str) -> list[str]:
    """Where a snapshot's links may lead: its repository's blobs, or the store that the whole cache shares."""
    match = re.match(rf"((.*){_REPOSITORY})/snapshots/[^/]+(/|$)", real_folder)
    return [f"{match[1]}/blobs", f"{match[2]}/blobs"] if match else []


def is_cached(real_folder: str) -> bool:
    """Whether the Hub client takes this folder's files for those of a commit."""
    inside = re.search(rf"{_REPOSITORY}/(snapshots/[^/]+|blobs)(/|$)", real_folder)
    return bool(inside) or os.path.exists(f"{os.path.dirname(real_folder)}/{_STORE_MARKER}")
