"""View, split and share the tensors in .npy and safetensors files. docs/python.md describes this API."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from tensorcli.graph import exporting

__version__ = "0.1.0"
NEEDS_WSL = "tensorcli runs on Linux and macOS; on Windows, install it inside WSL"

if TYPE_CHECKING:
    from tensorcli.api import open, open_components, save
    from tensorcli.errors import DamagedFile, LeftChanged, Refusal, TensorError, UnsupportedFile
    from tensorcli.graph.bundle import Bundle
    from tensorcli.graph.tensor import Tensor, concatenate
    from tensorcli.kernel.dtypes import DType
    from tensorcli.kernel.layout import Layout
    from tensorcli.kernel.share import share_buffer, share_data
    from tensorcli.ops.cast import cast
    from tensorcli.ops.concat import concat, fuse
    from tensorcli.ops.convert import merge, rename, with_metadata
    from tensorcli.ops.diff import diff
    from tensorcli.ops.hash import digests
    from tensorcli.ops.rules import Rule, load_rules
    from tensorcli.ops.selection import Pick, taken
    from tensorcli.ops.share import dedupe, sharing, tie, untie
    from tensorcli.ops.split import Cut, split
    from tensorcli.ops.stats import stats
    from tensorcli.ops.verify import verify
    from tensorcli.ops.view import Step, view

__all__ = [
    "Bundle",
    "Cut",
    "DType",
    "DamagedFile",
    "Layout",
    "LeftChanged",
    "Pick",
    "Refusal",
    "Rule",
    "Step",
    "Tensor",
    "TensorError",
    "UnsupportedFile",
    "cast",
    "concat",
    "concatenate",
    "dedupe",
    "diff",
    "digests",
    "fuse",
    "load_rules",
    "merge",
    "open",
    "open_components",
    "rename",
    "save",
    "share_buffer",
    "share_data",
    "sharing",
    "split",
    "stats",
    "taken",
    "tie",
    "untie",
    "verify",
    "view",
    "with_metadata",
]

# Each name is imported on first use, so that a command pays only for the modules that it needs.
_MODULES = {
    "api": "open open_components save",
    "graph.bundle": "Bundle",
    "errors": "DamagedFile LeftChanged Refusal TensorError UnsupportedFile",
    "kernel.dtypes": "DType",
    "kernel.layout": "Layout",
    "kernel.share": "share_buffer share_data",
    "ops.cast": "cast",
    "ops.concat": "concat fuse",
    "ops.convert": "merge rename with_metadata",
    "ops.diff": "diff",
    "ops.hash": "digests",
    "ops.rules": "Rule load_rules",
    "ops.selection": "Pick taken",
    "ops.share": "dedupe sharing tie untie",
    "ops.split": "Cut split",
    "ops.stats": "stats",
    "ops.verify": "verify",
    "ops.view": "Step view",
    "graph.tensor": "Tensor concatenate",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

exporting.provide(lambda: import_module("tensorcli.engine.export"))

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tensorcli' has no attribute '{name}'")
        if sys.platform == "win32":
            raise ImportError(NEEDS_WSL)
        return getattr(import_module(f"tensorcli.{_HOMES[name]}"), name)
