"""Long waits: whoever is watching hears of them, and a run that is stopping does not sit them out."""

from collections.abc import Callable
from contextvars import ContextVar
from threading import Event


class Cancelled(Exception):
    pass


stop: ContextVar[Event | None] = ContextVar("stop", default=None)  # set inside worker threads only
listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def pause(seconds: float, why: str = "") -> None:
    if why and (tell := listener.get()):
        tell(why)
    if (stop.get() or Event()).wait(seconds):
        raise Cancelled
