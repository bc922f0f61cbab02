"""A tensor's `numpy()` and `__dlpack__()` need the engine, which lies above this layer.

The package's root provides a module with `to_numpy` and `to_dlpack`, to load on first use: it imports numpy.
"""

from collections.abc import Callable
from types import ModuleType

load: Callable[[], ModuleType]


def provide(loader: Callable[[], ModuleType]) -> None:
    global load
    load = loader
