"""The kernel's door. A layout holds only Python's own integers, whatever kind a caller has.

numpy's would print as `np.int64(3)` in a header, and overflow in an offset. They also compare equal to
Python's, as 3.0 and True do, so one that got into a cached layout would be handed to every later caller.
"""

import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, SupportsIndex

from tensorcli.errors import Refusal
from tensorcli.text import shortened

Integers = Iterable[SupportsIndex]


def integer(value: Any, what: str) -> int:
    if type(value) is int:
        return value
    # As an index, numpy takes a bool for a mask and an array for a list, though torch's have __index__.
    if not getattr(value, "ndim", 0) and "bool" not in str(getattr(value, "dtype", type(value))):
        with suppress(TypeError):
            return int(operator.index(value))
    raise Refusal("whole-number", f"{what} must be a whole number, not {shortened(repr(value))}", value=value)


def integers(values: Any, what: str) -> tuple[int, ...]:
    """One number is a list of one, as in numpy's `reshape(-1)`."""
    several = isinstance(values, Iterable) and getattr(values, "ndim", None) != 0
    return tuple([integer(value, what) for value in (values if several else [values])])
