"""Runs the real command in a forked process, with a fault at its n-th system call.

A request is a JSON line on stdin. It may say that the fault is `lasting`, or that there are no `links`.
The reply is the exit status, and whether the n-th call was reached.
Forking from one warm process makes thousands of runs affordable.
"""

import errno
import fcntl
import itertools
import json
import os
import pkgutil
import signal
import sys
import threading
from contextlib import suppress

import tensorcli
from tensorcli.__main__ import main
from tensorcli.engine import tuning
from tensorcli.storage import system

CALLS = (
    "open",
    "preadv",
    "pwritev",
    "copy_file_range",
    "fsync",
    "link",
    "symlink",
    "replace",
    "rename",
    "splice",
    "mkdir",
    "unlink",
)


def strike(fault, victim):
    if fault.startswith("SIG"):
        signal.pthread_kill(threading.main_thread().ident, getattr(signal, fault))
    elif fault == "truncate":
        os.truncate(victim, 200)
    elif fault == "overwrite":
        with open(victim, "r+b") as file:
            file.seek(-4000, os.SEEK_END)
            file.write(b"\x01" * 4000)
        os.utime(victim, ns=(5, 5))  # as a later tick of the clock would
    elif fault == "swap":
        with open(victim, "rb") as old, open("swapped", "wb") as new:
            new.write(old.read()[:-4000] + b"\x01" * 4000)
        os.rename("swapped", victim)
    else:
        raise OSError(code := getattr(errno, fault.partition(",")[0]), os.strerror(code))


def sabotage(request, reached):
    calls = itertools.count()

    def wrap(module, name):
        real = getattr(module, name)

        def call(*arguments, **keywords):
            if name in ("link", "symlink") and not request.get("links", True):
                raise OSError(errno.EPERM, "not on this filesystem")
            number, at = next(calls), request["at"]
            # Of a file that cannot be removed, only a lasting fault's message can say anything.
            harmless = name == "unlink" and request["fault"][0] == "E" and not request.get("lasting")
            if number == at or (number > at and request.get("lasting")):
                os.write(reached, b"!")
                if request["fault"] == "EIO, but done" and not harmless:
                    with suppress(OSError):
                        real(*arguments, **keywords)
                if not harmless:
                    strike(request["fault"], request.get("victim"))
            return real(*arguments, **keywords)

        setattr(module, name, call)

    for name in filter(os.__dict__.__contains__, CALLS):
        wrap(os, name)
    wrap(fcntl, "ioctl")
    wrap(system, "_call_libc")


def run(request):
    ours, theirs = os.pipe()
    if not (child := os.fork()):
        os.chdir(request["folder"])
        os.dup2(os.open("../stderr", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        sys.argv[1:] = request["arguments"]
        sabotage(request, theirs)
        main()
    os.close(theirs)
    with open(ours, "rb") as reached:
        return bool(reached.read()), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    for module in pkgutil.walk_packages(tensorcli.__path__, "tensorcli."):
        __import__(module.name)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    tuning.BLOCK, tuning.WINDOW, tuning.TILE, tuning.JOB = 4096, 4096, 8192, 8192
    tuning.SHORT_READ, tuning.SHORT_WRITE, tuning.LONG_WRITE = 512, 2048, 8192
    tuning.LARGE_FILE, tuning.WORTH_A_THREAD = 4096, 0
    for line in sys.stdin:
        print(json.dumps(run(json.loads(line))), flush=True)
