"""What a tensor's `numpy()` and `__dlpack__()` ask of the engine, which lies above this layer.

The package's root provides it, as something to load on first use: the engine's exporter imports numpy.
"""

from collections.abc import Callable
from typing import Any, Protocol


class Exporter(Protocol):
    def to_numpy(self, view: Any) -> Any: ...

    def to_dlpack(self, view: Any, options: dict[str, Any]) -> object: ...


load: Callable[[], Exporter]


def provide(loader: Callable[[], Exporter]) -> None:
    global load
    load = loader
