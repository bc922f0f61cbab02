"""Long waits: whoever is watching hears of them, and a run that is stopping does not sit them out."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from threading import Event


class Cancelled(Exception):
    pass


stop: ContextVar[Event | None] = ContextVar("stop", default=None)  # set inside workers only
listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


# Python handles a signal between two steps of the main thread. One that comes just before a wait begins, or
# that another thread takes, does not end the wait. So no wait is longer than this, in seconds.
ALERT = 0.1


def pause(seconds: float, why: str = "") -> None:
    if why and (tell := listener.get()):
        tell(why)
    stopping, end = stop.get() or Event(), time.monotonic() + seconds
    while not stopping.wait(min(ALERT, end - time.monotonic())):
        if time.monotonic() >= end:
            return
    raise Cancelled
