"""Memory for blocks.

On the heap, large blocks of unequal sizes leave gaps that double the peak. Fresh pages for each would have to
be zeroed for each. So a large block gets pages of its own, which the next of about that size takes over.
"""

import weakref
from math import prod
from threading import Lock
from typing import TYPE_CHECKING, Any

from tensorcli.engine import tuning
from tensorcli.kernel.layout import Shape
from tensorcli.storage.system import blank

if TYPE_CHECKING:
    from numpy.typing import NDArray

_idle: list[memoryview] = []
_lock = Lock()


def unzeroed(nbytes: int) -> "NDArray[Any]":
    import numpy as np

    if nbytes <= tuning.HEAP_BLOCK:
        return np.empty(nbytes, np.uint8)
    array = np.frombuffer(pages := _take(nbytes), np.uint8, nbytes)
    weakref.finalize(array, _idle.append, pages)  # every view of the array keeps it alive
    return array


def unfilled(shape: Shape, dtype: Any) -> "NDArray[Any]":
    import numpy as np

    return np.ndarray(shape, dtype, unzeroed(prod(shape) * dtype.itemsize))


def _take(nbytes: int) -> memoryview:
    with _lock:
        for at, pages in enumerate(_idle):
            if nbytes <= len(pages) <= nbytes * 9 // 8:
                return _idle.pop(at)
    release()
    return blank(nbytes)


def release() -> None:
    with _lock:
        _idle.clear()
