"""Threads, progress and cancelling. Long work calls `advance` as it goes, which serves the last two."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from threading import Event, Lock, Semaphore, Thread
from typing import Any, TypeVar

from tensorcli import waiting
from tensorcli.engine import pages, tuning
from tensorcli.storage.system import keep_freed_blocks

Item = TypeVar("Item")
Result = TypeVar("Result")
Job = Callable[[], None]


class Meter:
    """Bytes of work, for a progress bar to read from another thread."""

    def __init__(self) -> None:
        self.total = 0
        self.done = 0
        self.lock = Lock()


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


@contextmanager
def metered() -> Iterator[Meter]:
    token = _meter.set(meter := Meter())
    try:
        yield meter
    finally:
        _meter.reset(token)


def expect(nbytes: int) -> None:
    if meter := _meter.get():
        with meter.lock:
            meter.total += nbytes


def advance(nbytes: int) -> None:
    if (stop := waiting.stop.get()) and stop.is_set():
        raise waiting.Cancelled
    if meter := _meter.get():
        with meter.lock:
            meter.done += nbytes


def spread(work: Callable[[Item], Result], items: Sequence[Item], nbytes: int) -> list[Result]:
    """`map`, on threads if `nbytes` of work is worth them. The first failure stops the rest.

    Work that is already on a worker thread stays there, so that memory does not multiply.
    """
    if len(items) < 2 or nbytes < tuning.WORTH_A_THREAD * len(items) or waiting.stop.get():
        return [work(item) for item in items]
    keep_freed_blocks()
    stop, finished, pending = Event(), Semaphore(0), enumerate(items)
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def drain() -> None:
        waiting.stop.set(stop)
        try:
            for number, item in pending:
                advance(0)
                results[number] = work(item)
        except BaseException as error:
            failures.append(error)
            stop.set()
        finished.release()

    # Bare threads: importing concurrent.futures would add a fiftieth to the time of a 1 GiB split.
    threads = [Thread(target=copy_context().run, args=(drain,)) for _ in range(tuning.WORKERS)]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            # Not a join: Ctrl-C during one would mark a running thread as done.
            while not finished.acquire(timeout=waiting.ALERT):
                pass
    finally:
        stop.set()
        for thread in filter(Thread.is_alive, threads):
            thread.join()
        pages.release()
    if failures:
        raise failures[0]
    return [results[number] for number in range(len(items))]


def run(jobs: Sequence[Callable[[], Result]], nbytes: int) -> list[Result]:
    return spread(lambda job: job(), jobs, nbytes)


def run_by_size(
    jobs: Sequence[Callable[[], Result]], sizes: Sequence[int], alongside: Sequence[Job], threaded: bool
) -> list[Result]:
    """Large jobs that are `threaded` take all the threads in turn. The rest share them, the largest first."""
    most = tuning.JOB * tuning.WORKERS if threaded else max(sizes, default=0)
    results = {at: job() for at, job in enumerate(jobs) if sizes[at] > most}
    rest = sorted(
        (at for at in range(len(jobs)) if at not in results), key=lambda at: -sizes[at] // (8 << 20)
    )
    work: list[Callable[[], Any]] = [*(jobs[at] for at in rest), *alongside]
    results |= zip(rest, run(work, sum(sizes) if alongside else sum(sizes[at] for at in rest)))
    return [results[at] for at in range(len(jobs))]


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Make it count as a worker, so that all its work is done in order."""
    token = waiting.stop.set(waiting.stop.get() or Event())
    try:
        yield
    finally:
        waiting.stop.reset(token)
