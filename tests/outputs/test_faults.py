"""After any fault, at any system call, the files of a run read as all old, as all new, or as incomplete."""

import errno
import glob
import itertools
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorcli as tc
from tensorcli.cli import app
from tensorcli.outputs.destination import Destination
from tensorcli.outputs.prepare import make_plan
from tensorcli.outputs.write import write
from tests.support import (
    COMMAND,
    counting,
    fingerprint,
    holds,
    load,
    save_checkpoint,
    save_folder,
    save_tensors,
    shell,
    snapshot,
)

A = counting(64, 64)
JOBS = {
    "new": "view a.npy --slice ::-1 -o new/out.npy",
    "replace": "view a.npy -T -o old.npy -f",
    "split": "split a.npy --num 4 --axis 1 -o {i}.npy",
    "split over its parts": "split a.npy --num 3 --uneven -o p{i}.npy -f",
    "parts in folders": "split a.npy --num 2 --axis 1 -o f{i}/x.npy -f",
    "new models": "split model --num 2 -o n{i}/",
    "models over others": "split model --num 2 -o r{i}/ -f",
    "two files in place": "view a.npy p0.npy -T --in-place",
    "two patches": "view a.npy p0.npy --shape -1 --in-place",
    "zip": "convert a.npy -o out.npz",
    "cast in place": "cast m.safetensors --dtype float64 --in-place",
    "patch in place": "view a.npy --shape -1 --in-place",
    "same shard names": "view model --slice ::-1 --max-shard-size 16KiB --in-place",
    "other shard names": "convert m.safetensors --max-shard-size 10 --no-side-files -o model/ -f",
    "shards to one file": "convert a.npy --format safetensors --no-side-files -o model/ -f",
    "shards and config": "cast model --dtype float16 --in-place",
    "one shard and its index": "convert model/model-00002-of-00002.safetensors --rename q=r --in-place",
    "another model's shards": "convert other -o model/ -f",
}
# The jobs that write several files, and how the next command would name them.
SETS = {
    "split": "{i}.npy",
    "split over its parts": "p{i}.npy",
    "new models": "n{i}",
    "models over others": "r{i}",
    "two files in place": "a.npy p0.npy",
    "shards and config": "model",
}


@pytest.fixture(scope="module")
def saboteur():
    command = [sys.executable, Path(__file__).with_name("saboteur.py")]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as server:

        def ask(line, fault="EIO", at=-1, **more):
            request = {"arguments": shlex.split(line), "folder": os.path.abspath("work")}
            print(
                json.dumps({**request, "fault": fault, "at": at, **more}),
                file=server.stdin,
                flush=True,
            )
            return json.loads(server.stdout.readline())

        yield ask


@pytest.fixture
def reset():
    save_tensors("start/m.safetensors", {"x": A, "y": A[:9], "z": A[9]})
    save_checkpoint("start/model", [{"p": A}, {"q": A + 1}])
    Path("start/model/config.json").write_text('{"dtype": "float32"}')
    save_folder(
        "start/other", {"model.safetensors": {"w": A}, "config.json": {}, "1_Pooling/config.json": {}}
    )
    np.save("start/a.npy", A)
    np.save("start/old.npy", A[0])
    for n in range(2):
        np.save(f"start/p{n}.npy", A[n : n + 2])
        save_folder(f"start/r{n}", {"model.safetensors": {"w": A[n]}, "config.json": {"n": n}})
        os.mkdir(f"start/f{n}")
        os.symlink(f"../p{n}.npy", f"start/f{n}/x.npy")

    def restore():
        shutil.rmtree("work", ignore_errors=True)
        shutil.copytree("start", "work", symlinks=True)

    restore()
    return restore


def visible():
    """The files that can be read, and the hidden names."""
    files = snapshot("work")
    hidden = {name for name in files if any(piece.startswith(".") for piece in Path(name).parts)}
    return {name: files[name] for name in files.keys() - hidden if files[name] is not False}, hidden


def state():
    """With the model, as a loader finds it."""
    return *visible(), fingerprint(load("work/model"))


def links():
    return {str(path): os.readlink(path) for path in Path("work").rglob("*") if path.is_symlink()}


def check_a_kill(job, old, new, has_links=True):
    """Only a set of new names may be left unfinished, and then no template or glob takes it for the whole."""
    files = visible()[0]
    assert all(data in (old.get(name), new.get(name)) for name, data in files.items())
    if files in (old, new) or job == "two patches":
        return
    changed = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    if has_links:
        assert changed.isdisjoint(old)
        globbed = glob.glob({"split": "work/?.npy", "new models": "work/n?/*.safetensors"}[job])
        assert not all(map(os.path.exists, globbed))
    else:
        assert any(all(files[n] == side.get(n) for n in changed & files.keys()) for side in (old, new))
    assert app.run(["info", *(f"work/{source}" for source in SETS[job].split())]) == 2


# SIGINT goes the way of SIGTERM, and ENOSPC of EIO, so those two take a job of each kind.
KINDS = ["new", "replace", "split", "patch in place", "shards and config"]
FAULTS = [
    *itertools.product(JOBS, ["SIGKILL", "SIGTERM", "EIO", "EIO, but done"]),
    *itertools.product(KINDS, ["SIGINT", "ENOSPC"]),
]


@pytest.mark.parametrize(("job", "fault"), FAULTS)
def test_a_fault_at_every_system_call(job, fault, saboteur, reset, record_property):
    (old, _, _), old_links = state(), links()
    assert saboteur(JOBS[job]) == [False, 0]
    (new, _, _), new_links = state(), links()
    for at in itertools.count():
        reset()
        reached, status = saboteur(JOBS[job], fault, at)
        if not reached:
            break
        files, hidden, _ = state()
        if fault == "SIGKILL":
            check_a_kill(job, old, new)
            again = "convert model --in-place" if "its index" in job else f"{JOBS[job]} -f"
            assert saboteur(again)[1] == 0
            assert links() == new_links
            continue
        message = Path("stderr").read_text()
        assert not hidden and "a fault in tensorcli" not in message
        outcomes = [(2, old, old_links), (0, new, new_links)]
        if fault.startswith("SIG"):
            outcomes = [(-getattr(signal, fault), *outcome[1:]) for outcome in outcomes]
        assert (status, files, links()) in outcomes, message
    assert at > 3
    record_property("faults", at)


@pytest.mark.parametrize("job", SETS)
def test_without_links_an_error_is_undone_and_a_kill_mixes_nothing(job, saboteur, reset):
    old = visible()[0]
    assert saboteur(JOBS[job], links=False) == [False, 0]
    new = visible()[0]
    for at in itertools.count():
        reset()
        reached, status = saboteur(JOBS[job], "EIO, but done", at, links=False)
        if not reached:
            break
        assert (status, *visible()) in [(2, old, set()), (0, new, set())]
        reset()
        saboteur(JOBS[job], "SIGKILL", at, links=False)
        check_a_kill(job, old, new, has_links=False)
        if "in-place" in JOBS[job] and visible()[0] not in (old, new):
            assert saboteur(JOBS[job], links=False)[1] == 2
            for file in Path("work").rglob(".tensorcli-old/*/*"):
                file.replace(file.parents[2] / file.name)
            assert visible()[0] == old


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("job", [*SETS, "replace", "two patches"])
def test_when_undoing_fails_too_the_exit_code_and_the_message_say_so(job, has_links, saboteur, reset):
    old = visible()[0]
    saboteur(JOBS[job])
    new, statuses = visible()[0], []
    while True:
        reset()
        reached, status = saboteur(JOBS[job], "EIO", len(statuses), lasting=True, links=has_links)
        if not reached:
            break
        files, message = visible()[0], Path("stderr").read_text()
        statuses.append(status)
        if status == 3:
            told = message.partition("except for these")[2]
            differing = {name for name in old.keys() | files.keys() if old.get(name) != files.get(name)}
            assert all(name in told for name in differing - {"f0/x.npy", "f1/x.npy"})  # those are links
        else:
            assert (status, files) in [(2, old), (0, new)], message
    assert {2, 3} <= set(statuses)


def test_a_rolled_back_patch_leaves_its_views_fresh(saboteur, reset, cli):
    for at in itertools.count():
        reset()
        cli("share work/a.npy -o work/a.tview")
        reached, status = saboteur(JOBS["two patches"], "EIO", at)
        if not reached:
            break
        cli("info work/a.tview", status=0 if status else 2)


@pytest.mark.parametrize("fault", ["truncate", "overwrite", "swap"])
@pytest.mark.parametrize("job", ["new", "replace", "split", "zip"])
def test_a_source_that_changes_never_gives_mixed_bytes(job, fault, saboteur, reset, record_property):
    def outputs():
        files, hidden, _ = state()
        assert not hidden
        return {name: data for name, data in files.items() if name != "a.npy"}

    old, statuses = outputs(), []
    saboteur(JOBS[job])
    new = outputs()
    while True:
        reset()
        reached, status = saboteur(JOBS[job], fault, len(statuses), victim="a.npy")
        if not reached:
            break
        assert (status, outputs()) in [(0, new), (2, old)]
        assert status == 0 or "changed" in Path("stderr").read_text()
        statuses.append(status)
    assert 2 in statuses
    record_property("faults", len(statuses))


@pytest.mark.parametrize("job", JOBS)
def test_short_reads_writes_and_copies(job, saboteur, reset, cli, monkeypatch, shrink):
    saboteur(JOBS[job])
    expected = (
        state()[2],
        {n: fingerprint(load(f"work/{n}")) for n in state()[0] if n.endswith(("npy", "npz", "ors"))},
    )
    reset()
    shrink(256)
    read, write, copy = os.preadv, os.pwritev, getattr(os, "copy_file_range", None)
    monkeypatch.setattr(os, "preadv", lambda fd, buffers, at: read(fd, [buffers[0][:101]], at))
    monkeypatch.setattr(os, "pwritev", lambda fd, buffers, at: write(fd, [b"".join(buffers)[:103]], at))
    if copy:
        monkeypatch.setattr(os, "copy_file_range", lambda a, b, n, *at: copy(a, b, min(n, 107), *at))
    with monkeypatch.context() as inside:
        inside.chdir("work")
        cli(JOBS[job])
    assert (state()[2], {name: fingerprint(load(f"work/{name}")) for name in expected[1]}) == expected


@pytest.mark.parametrize("output", ["out.npy", "out.npz", "out/x.safetensors", "a.npy"])
def test_a_file_size_limit(output):
    np.save("a.npy", counting(1 << 19))
    before = snapshot()
    where = "--in-place" if output == "a.npy" else f"-o {output}"
    done = shell(f"ulimit -f 1000; tensorcli view a.npy --slice ::-1 {where}")
    assert done.returncode == 2 and f"{output}: file too large" in done.stderr.decode()
    assert snapshot() == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_stdout():
    np.save("a.npy", A)
    for line in ("convert a.npy -o -", "info a.npy --json"):
        done = shell(f"tensorcli {line} > /dev/full")
        assert done.returncode == 2 and b"space left" in done.stderr


def test_a_really_full_disk_and_a_read_only_one(mounted, cli):
    folder = mounted("-t", "tmpfs", "-o", "size=3m", "tmpfs")
    np.save(f"{folder}/a.npy", counting(1 << 19))
    for line in ("--slice ::-1 --in-place", f"-o {folder}/b.npy", f"-o {folder}/b.npz"):
        cli.refuses(f"view {folder}/a.npy {line}", "no space left")
    subprocess.run(["mount", "-o", "remount,ro", folder], check=True)
    for line in ("--shape 2,-1 --in-place", f"-o {folder}/new/b.npy"):
        cli.refuses(f"view {folder}/a.npy {line}", "read-only")


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_folder_without_write_permission(cli):
    np.save("a.npy", A)
    os.mkdir("locked", 0o555)
    cli.refuses("convert a.npy -o locked/b.npy", "permission denied")


@pytest.mark.parametrize("force", [[], ["-f"]])
@pytest.mark.parametrize("output", ["split --num 40 -o out/{i}.npz", "convert --max-shard-size 1 -o out/"])
def test_two_runs_that_race_leave_one_runs_files(output, force):
    inputs = [{f"w{n}": np.full(40, run) for n in range(20)} for run in range(2)]
    for run, arrays in enumerate(inputs):
        save_tensors(f"{run}.safetensors", arrays)
    for _ in range(3):
        lines = [[*COMMAND, *output.split(), f"{run}.safetensors", *force] for run in range(2)]
        statuses = [p.wait() for p in [subprocess.Popen(line, stderr=subprocess.DEVNULL) for line in lines]]
        assert sorted(statuses) == ([0, 0] if force else [0, 2])
        files = [load(path) for path in Path("out").iterdir() if path.suffix != ".json"]
        assert len(files) in (20, 40) and len({int(a[0]) for file in files for a in file.values()}) == 1
        shutil.rmtree("out")


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_after_the_plan_is_not_replaced(has_links, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.EPERM, "not on this filesystem")

    if not has_links:
        monkeypatch.setattr(os, "link", unsupported)
    np.savez("a.npz", x=A, y=A)
    plan = make_plan([tc.open("a.npz")], Destination("{name}.npy"))
    np.save("y.npy", A[0])
    with pytest.raises(tc.TensorError, match="meanwhile"):
        write(plan)
    holds("y.npy", A[0])
    assert sorted(os.listdir()) == ["a.npz", "y.npy"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_report_that_cannot_be_printed_does_not_hide_a_change():
    np.save("a.npy", A[:2])
    done = shell("tensorcli view a.npy -T --in-place --json > /dev/full")
    assert done.returncode == 3 and b"wrote a.npy" in done.stderr
    assert shell("tensorcli view a.npy --slice 1: --in-place 2> /dev/full").returncode == 0
    holds("a.npy", A[:2].T[1:])


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("view work/a.npy -T", "a.npy"),
        ("view work/a.npy --shape -1", "a.npy"),
        ("cast work/model --dtype float16", "model/config.json"),
        ("convert work/model --max-shard-size 1GB", "model/model-00002-of-00002.safetensors"),
    ],
)
def test_a_read_only_file_is_not_changed_in_place_without_force(line, file, reset, cli):
    os.chmod(f"work/{file}", 0o444)
    cli.refuses(f"{line} --in-place", f"{file}: it is read-only", "--force")
    cli(f"{line} --in-place --force")
    assert not os.path.exists(f"work/{file}") or os.stat(f"work/{file}").st_mode & 0o777 == 0o444
