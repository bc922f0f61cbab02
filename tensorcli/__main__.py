"""The process around a command: signals, the last-resort handler, and a quick start and exit."""

import gc
import os
import signal
import sys
from contextlib import suppress

from tensorcli import NEEDS_WSL


class _Stopped(BaseException):
    """A signal, raised so that temporary files are removed on the way out."""


def _stop(number: int, frame: object) -> None:
    raise _Stopped(number)


def main() -> None:
    if sys.platform == "win32":
        print(f"error: {NEEDS_WSL}", file=sys.stderr)
        sys.exit(2)
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        # In the C locale, no accented path or name could be spelt. Python can change that only as it starts.
        os.environ.setdefault("PYTHONIOENCODING", "ascii")
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    gc.set_threshold(5_000_000)  # a header becomes many objects and no cycles: collecting finds nothing
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin, on cores that the engine needs
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    # A closed stream's number would go to the next file opened. Using the stand-in for stdin or stdout fails.
    for name, mode, flag in (
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flag), mode))
    try:
        from tensorcli.cli.app import run

        status = run(sys.argv[1:])
    except _Stopped as stopped:
        # Dying of the signal itself is what tells a shell's loop to stop too.
        signal.signal(stopped.args[0], signal.SIG_DFL)
        signal.raise_signal(stopped.args[0])
        status = 128 + stopped.args[0]
    except Exception as error:  # never exit 1, which means that diff or verify found something
        if sys.flags.dev_mode:
            raise
        print(f"error: a fault in tensorcli ({error!a}); PYTHONDEVMODE=1 shows where", file=sys.stderr)
        status = 2
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)  # tearing down the interpreter would take a tenth of a small job's time


if __name__ == "__main__":
    main()
