"""Lines for people. Every one passes through here, so users' text cannot drive the terminal."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from threading import Event, Thread

from tensorcli.engine.workers import Meter, metered
from tensorcli.text import printable, without_secrets

Line = str | list[tuple[str, str]]  # plain, or pieces that each have a rich style
_PROGRESS_AFTER = 0.5  # seconds


def on_terminal() -> bool:
    return sys.stdout.isatty()


def width() -> int:
    return max(shutil.get_terminal_size().columns, 40) if on_terminal() else 100


def can_draw() -> bool:
    return sys.stdout.encoding.lower().startswith("utf")


def show(lines: Iterable[Line]) -> None:
    """Results, on stdout."""
    if not on_terminal():
        plain = (line if isinstance(line, str) else "".join(text for text, _ in line) for line in lines)
        while batch := list(islice(plain, 1000)):  # stdout may be unbuffered
            sys.stdout.write("\n".join(map(printable, batch)) + "\n")
        return
    from rich.console import Console
    from rich.segment import Segment, Segments
    from rich.style import Style

    segments = []
    for line in lines:
        pieces = [(line, "")] if isinstance(line, str) else line
        segments += [
            Segment(printable(text), Style.parse(style) if style else None) for text, style in pieces
        ]
        segments.append(Segment.line())
    Console().print(Segments(segments), crop=False, end="")


def say(text: str, label: str = "") -> None:
    """Notes and errors, on stderr."""
    with suppress(OSError):  # stdout's own failure may be what is being reported
        sys.stdout.flush()
    line = printable(without_secrets(f"{label}: {text}" if label else text))
    if label and sys.stderr.isatty():
        import textwrap

        columns = shutil.get_terminal_size().columns
        line = textwrap.fill(
            line, columns, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    with suppress(OSError):  # the exit code tells what became of the files, not of this line
        print(line, file=sys.stderr)


def silence_libraries() -> None:
    """The extras' libraries log tracebacks for what we report ourselves, and at times part of a password."""
    import logging

    logging.disable()


@contextmanager
def progress(quiet: bool) -> Iterator[None]:
    """A bar on a terminal, once the work has taken long enough to wonder about."""
    if quiet or not sys.stderr.isatty():
        yield
        return
    with metered() as meter:
        finished = Event()
        thread = Thread(target=_draw_progress, args=(meter, finished), daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()


def _draw_progress(meter: Meter, finished: Event) -> None:
    if finished.wait(_PROGRESS_AFTER):
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("", total=meter.total or None, completed=meter.done)
        while not finished.wait(0.1):
            bar.update(task, total=max(meter.total, meter.done) or None, completed=meter.done, refresh=True)
