"""Time every job as whole processes: the command, the Python API, the rival scripts, and the machine's limit.

Contenders take turns, outputs are deleted and the disk is synced between runs, and the best run counts.
The command, the API and the first script must give the same values. Prints a Markdown table for each size.
"""

import argparse
import hashlib
import importlib.util
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path
from threading import Timer
from typing import NamedTuple

import machine
from jobs import JOBS, NO_NUMPY, Job

HERE = Path(__file__).resolve().parent
PYTHON, TENSORCLI = shlex.quote(sys.executable), shlex.quote(str(Path(sys.executable).with_name("tensorcli")))
SIZES = {"4KiB": 2**12, "64MiB": 2**26, "1GiB": 2**30, "4GiB": 2**32}
PATIENCE = 60  # seconds; a script may thrash under a memory cap
BEHIND = 2  # seconds. A script this far behind another has lost; a closer one may just have had a slow run.


class Run(NamedTuple):
    seconds: float
    mib: int
    disk_read: int


def script(job: Job, text: str) -> str:
    before, _, after = job.command.partition("view - --shape -1 -o -")
    line = f"{PYTHON} -W ignore -c {shlex.quote(text)}"
    return f"{before}{line}{after}" if after else f"exec {line}"


def contenders(job: Job, nbytes: int) -> dict[str, str]:
    piped = job.command.startswith("cat ")
    ours = (
        job.command.replace("| view", f"| {TENSORCLI} view") if piped else f"exec {TENSORCLI} {job.command}"
    )
    lines = {"cli": ours, "api": script(job, f"import tensorcli as tc\n{job.api}")}
    for number, rival in enumerate(job.rivals):
        if "torch" not in rival or (importlib.util.find_spec("torch") and nbytes >= 2**26):
            lines[f"rival {number}"] = script(
                job, rival if NO_NUMPY in rival else f"import numpy as np\n{rival}"
            )
    if job.sized:
        lines["limit"] = (
            f"exec cat {job.inputs} > /dev/null" if job.answer else f"exec cp -r {job.inputs} out/"
        )
    return {name: line.replace("QUARTER", str(nbytes // 4)) for name, line in lines.items()}


def prepare(job: Job, line: str) -> None:
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    if "--in-place" in line or ", None)" in line:
        shutil.copy(job.inputs, "out/0.npy")
    os.sync()
    if job.cold:
        machine.drop_from_cache(job.inputs)


def timed(line: str, patience: float) -> Run | None:
    """None if it failed, or was killed."""
    with open("stdout", "wb") as stdout, open("stderr", "wb") as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(["sh", "-c", line], stdout=stdout, stderr=stderr)
        killer = Timer(patience, os.kill, (child.pid, signal.SIGKILL))
        killer.daemon = True
        killer.start()
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        killer.cancel()
    mib = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    return None if child.returncode else Run(seconds, mib, usage.ru_inblock * 512)


def start_up() -> float:
    """Of a command that has next to nothing to do."""
    Path("empty").touch()
    runs = [
        timed(f"exec {TENSORCLI} convert empty --raw uint8 -f -o empty.tview", PATIENCE) for _ in range(15)
    ]
    return min(runs).seconds


def result_of(job: Job, name: str) -> str:
    """Worked out in another process, and short: a child's peak memory starts from its parent's."""
    if job.answer and name == "cli":
        read = "import json; from jobs import JOBS; print(JOBS[%r].answer(json.load(open('stdout'))))"
        key = next(key for key in JOBS if JOBS[key] is job)
        with open("answer", "wb") as answer:
            line = [sys.executable, "-c", read % key]
            subprocess.run(line, stdout=answer, env={"PYTHONPATH": str(HERE)}, check=True)
        os.replace("answer", "stdout")
    if job.answer:
        with open("stdout", "rb") as printed:
            return hashlib.file_digest(printed, "sha256").hexdigest()
    if os.path.exists("out/0.tview"):
        subprocess.run(f"{TENSORCLI} convert out/0.tview -q -o out/0.npy", shell=True, check=True)
    return subprocess.check_output([sys.executable, HERE / "checksum.py"], text=True)


def best_rival(times: dict[str, list[Run]]) -> Run | None:
    return min(
        (run for name, runs in times.items() if name.startswith("rival") for run in runs), default=None
    )


def turn_of(job: Job, line: str, runs: int, patience: float) -> list[Run]:
    """Two runs in a row: a virtual machine hands idle memory to its host, and the first run gets it back."""
    done = []
    for _ in range(min(runs, 2)):
        prepare(job, line)
        done.append(timed(line, patience))
    return [run for run in done if run] if done[-1] else []


def race(job: Job, lines: dict[str, str], runs: int) -> dict[str, list[Run]]:
    times: dict[str, list[Run]] = {name: [] for name in lines}
    results = set()
    for done in range(0, runs, 2):
        for name, line in list(lines.items()):
            if done > 2 and name in ("api", "limit"):
                continue  # they are there for comparison
            leader = best_rival(times) if name.startswith("rival") else None
            turn = turn_of(job, line, runs - done, leader.seconds + BEHIND if leader else PATIENCE)
            if not turn and name in ("cli", "api"):
                sys.exit(f"failed: {line}\n{Path('stderr').read_text()}")
            times[name] += turn
            if not times[name]:
                del lines[name]  # out of memory, or of patience
            elif not done and name != "limit" and not leader:
                results.add(result_of(job, name))
    if len(results) != 1 or (results == {"[]\n"} and not job.answer):
        sys.exit(f"the outputs differ: {job.command}")
    return times


def verdict(job: Job, speed_up: float, cli: Run, floor: float, mib: int) -> str:
    """The goal is the job's own ratio, or else 2x, or else to win and be within 1.2x of the floor."""
    if mib > job.most_mib:
        return "missed: memory"
    if speed_up >= (job.goal or 2):
        return "met"
    return "at the limit" if not job.goal and speed_up >= 1 and cli.seconds <= 1.2 * floor else "missed"


def row(name: str, job: Job, times: dict[str, list[Run]], overhead: float | None) -> str:
    cli, api, rival = min(times["cli"]), min(times["api"]), best_rival(times)
    limit, mib = min(times.get("limit", ()), default=None), max(run.mib for run in times["cli"])
    speed_up = rival.seconds / cli.seconds if rival else math.inf
    if job.capped:
        name += f" (read {cli.disk_read / os.path.getsize(job.inputs):.1f}x its size from disk)"
    cells = [name, f"{cli.seconds:.3f}", f"{api.seconds:.3f}", f"{rival.seconds:.3f}" if rival else "killed"]
    cells += [f"{limit.seconds:.3f}" if limit else "", f"**{speed_up:.2f}**" if rival else ""]
    cells += [str(mib), str(rival.mib) if rival else ""]
    cells += [
        verdict(job, speed_up, cli, overhead + (limit.seconds if limit else 0), mib) if overhead else ""
    ]
    return f"| {' | '.join(cells)} |"


def applies(job: Job, size: str) -> bool:
    if (not job.sized and size != "1GiB") or (job.cold and (SIZES[size] < 2**30 or not machine.LINUX)):
        return False
    return (machine.LINUX_ROOT or not job.capped) and (machine.HAS_XFS or not job.xfs)


def make_inputs(job: Job, nbytes: int) -> None:
    side = str(math.isqrt(nbytes // 4))
    for stale in set(os.listdir()) - set(job.inputs.split()):
        shutil.rmtree(stale) if os.path.isdir(stale) else os.unlink(stale)
    for name in job.inputs.split():
        if not os.path.exists(name):
            subprocess.run([sys.executable, HERE / "inputs.py", name, side, side], check=True)


def table(size: str, names: list[str], runs: int) -> None:
    nbytes, overhead = SIZES[size], start_up()
    print(f"\n### {size}\n\nStart-up: {overhead:.3f} s.\n")
    print("| job | CLI s | API s | script s | limit s | speed-up | MiB | script MiB | goal |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|---|")
    for name in (name for name in names if applies(JOBS[name], size)):
        job, lines = JOBS[name], contenders(JOBS[name], nbytes)
        make_inputs(job, nbytes)
        with ExitStack() as stack:
            if job.xfs:
                stack.enter_context(machine.on_xfs(job.inputs))
            if job.capped:
                prefix = stack.enter_context(machine.memory_cap(nbytes // 4))
                lines = {key: prefix + line for key, line in lines.items()}
            times = race(job, lines, 1 if job.capped else runs)
            print(row(name, job, times, overhead if size == "1GiB" else None), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--sizes", default=",".join(SIZES))
    parser.add_argument("--runs", type=int, default=6)
    arguments = parser.parse_args()
    for size in arguments.sizes.split(","):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            table(size, arguments.jobs, arguments.runs)
