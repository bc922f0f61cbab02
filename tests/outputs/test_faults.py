"""After any fault, at any system call, every final name holds its old bytes or its whole new ones."""

import errno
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
from tensorcli.outputs.destination import Destination
from tensorcli.outputs.planning import make_plan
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


@pytest.fixture(scope="module")
def saboteur():
    command = [sys.executable, Path(__file__).with_name("saboteur.py")]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as server:

        def run(line, fault="EIO", at=-1, victim=None):
            request = {"arguments": shlex.split(line), "folder": os.path.abspath("work")}
            print(
                json.dumps({**request, "fault": fault, "at": at, "victim": victim}),
                file=server.stdin,
                flush=True,
            )
            return json.loads(server.stdout.readline())

        yield run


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

    def restore():
        shutil.rmtree("work", ignore_errors=True)
        shutil.copytree("start", "work")

    restore()
    return restore


def state():
    """The files that can be read, the hidden names, and the model as a loader finds it."""
    files = snapshot("work")
    hidden = {name for name in files if any(piece.startswith(".") for piece in Path(name).parts)}
    visible = {name: files[name] for name in files.keys() - hidden if files[name] is not False}
    return visible, hidden, fingerprint(load("work/model"))


def model_files(files):
    return {name: data for name, data in files.items() if name.startswith("model/")}


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGTERM", "SIGINT", "ENOSPC", "EIO"])
@pytest.mark.parametrize("job", JOBS)
def test_a_fault_at_every_system_call(job, fault, saboteur, reset, record_property):
    old, _, old_model = state()
    assert saboteur(JOBS[job]) == [False, 0]
    new, _, new_model = state()
    for at in itertools.count():
        reset()
        reached, status = saboteur(JOBS[job], fault, at)
        if not reached:
            break
        files, hidden, model = state()
        assert model in (old_model, new_model)
        assert model_files(files) in (model_files(old), model_files(new))
        for name in files.keys() | old.keys():
            assert files.get(name) in (old.get(name), new.get(name))
        if fault == "SIGKILL":
            again = "convert model --in-place" if "its index" in job else f"{JOBS[job]} -f"
            assert saboteur(again)[1] == 0
            assert not any(path.is_symlink() for path in Path("work").rglob("*"))
            continue
        assert not hidden
        if fault.startswith("SIG"):
            assert status == -getattr(signal, fault) and files in (old, new)
        else:
            message = Path("stderr").read_text()
            assert (status, files) == (0, new) or (status == 2 and "a fault in tensorcli" not in message), (
                message
            )
            assert "replace" in job or "place" in job or files in (old, new)
    assert at > 3
    record_property("faults", at)


@pytest.mark.parametrize("missing", ["link", "symlink"])
def test_without_links_a_failed_change_is_undone_and_no_mixture_loads(missing, reset, cli, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.EPERM, "not on this filesystem")

    def rename(*arguments, real=os.rename):
        if Path("work/model/model.safetensors.index.json").exists():
            assert state()[0] == old
        if next(calls) == at:
            raise OSError(errno.EIO, "broken")
        real(*arguments)

    old = state()[0]
    monkeypatch.setattr(os, missing, unsupported)
    monkeypatch.setattr(os, "rename", rename)
    for step in range(12):  # four files: each is held, and its old one goes out, and it comes in
        calls, at = itertools.count(), step
        cli.refuses("cast work/model --dtype float16 --in-place", "broken")
    at = None
    cli("cast work/model --dtype float16 --in-place")
    holds("work/model", {"p": A.astype("f2"), "q": (A + 1).astype("f2")})
    assert "float16" in Path("work/model/config.json").read_text() and not state()[1]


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
        reached, status = saboteur(JOBS[job], fault, len(statuses), "a.npy")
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
