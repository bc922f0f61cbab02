"""A base for values that never change. A frozen dataclass would add half a millisecond to every start."""

from typing import Any, NoReturn

set_field = object.__setattr__  # for __init__, and for caches


class Frozen:
    __slots__ = ()

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} never changes, so its {name} cannot be set")

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        for name, value in state[1].items():
            set_field(self, name, value)
