"""Any Executor, and a real Dask scheduler with two workers on loopback."""

import multiprocessing
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count
from pathlib import Path
from threading import Barrier, Timer

import numpy as np
import pytest

import tensorcli as tc
from tensorcli.outputs.fill import fill_files
from tests.support import counting, holds, save_tensors, shell, snapshot

A = counting(64, 48)


@pytest.fixture(autouse=True)
def inputs(in_empty_folder):
    np.save("a.npy", A)
    save_tensors("m.safetensors", {f"w{n}": A + n for n in range(6)})
    np.savez_compressed("z.npz", x=A)


def test_the_api_takes_any_executor():
    parts = tc.split(tc.cast(tc.open("z.npz"), "int32"), tc.Cut(3), tc.Rule(axis=1)).as_bundles()
    with (
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes,
        ThreadPoolExecutor(2) as threads,
    ):
        for name, executor in [("local", None), ("processes", processes), ("threads", threads)]:
            tc.save(parts, f"{name}/{{i}}.npy", executor=executor)
        with pytest.raises(tc.Refusal, match="cannot hold"):
            tc.save(tc.cast(tc.open("m.safetensors"), "int8"), "refused/{name}.npy", executor=processes)
    assert snapshot("local") == snapshot("processes") == snapshot("threads") and not os.path.exists("refused")
    holds("processes/2.npy", A[:, 32:].astype("int32"))


def test_a_task_that_is_under_way_when_another_fails_leaves_nothing(monkeypatch):
    both_begun, turns = Barrier(2), count()

    def fail_or_lag(files):
        both_begun.wait(10)
        if next(turns) == 0:
            raise tc.TensorError("the first task fails")
        time.sleep(0.2)
        seen.append(os.listdir("out"))
        return fill_files(files)

    seen = []
    monkeypatch.setattr("tensorcli.outputs.cluster.fill_files", fail_or_lag)
    parts = tc.split(tc.open("a.npy"), tc.Cut(2)).as_bundles()
    with ThreadPoolExecutor(2) as threads:
        with pytest.raises(tc.TensorError, match="the first task fails"):
            tc.save(parts, "out/{i}.npy", executor=threads)
        assert seen == [[]] and not os.path.exists("out")


@pytest.mark.parametrize(
    ("module", "line"), [("distributed", "a.npy --scheduler x"), ("fsspec", "s3://b/a.npy")]
)
def test_a_missing_extra_says_what_to_install(module, line):
    script = f"import sys; sys.modules['{module}'] = None; from tensorcli.__main__ import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "view", *line.split(), "-o", "b.npy"], capture_output=True
    )
    assert done.returncode == 2 and (b".[dask]" if "--" in line else b".[remote]") in done.stderr


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=loopback,
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


def on_workers(client, source):
    client.wait_for_workers(2)
    client.run(exec, f"import os, signal\nimport tensorcli.outputs.cluster as cluster\n{source}", {})


@pytest.mark.parametrize(
    "line",
    [
        "convert m.safetensors --max-shard-size 1 -o OUT/",
        "split a.npy -n 4 --axis 1 -o OUT/{i}.npz",
        "cast z.npz m.safetensors --dtype bf16 -o OUT/{stem}.safetensors",
    ],
)
def test_a_cluster_writes_the_same_bytes(line, client, cli):
    cli(line.replace("OUT", "local"))
    done = shell(f"tensorcli {line.replace('OUT', 'far')} --scheduler {client.scheduler.address}")
    assert done.returncode == 0 and done.stderr.count(b"\n") == 1, done.stderr
    assert snapshot("far") == snapshot("local")


def test_a_worker_killed_mid_job_changes_nothing(client, cli):
    die_once = f"""
def fill(files, real=cluster.fill_files):
    cloned = real(files)
    if not os.path.exists({os.path.abspath("killed")!r}):
        os.truncate(files[0][1], 100)
        os.makedirs({os.path.abspath("killed")!r}, exist_ok=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return cloned
cluster.fill_files = fill
"""
    on_workers(client, die_once)
    cli("split m.safetensors -n 8 -o local/{i}.safetensors")
    cli(f"split m.safetensors -n 8 -o far/{{i}}.safetensors --scheduler {client.scheduler.address}")
    assert Path("killed").exists() and snapshot("far") == snapshot("local")
    client.wait_for_workers(2)
    client.restart()


def test_workers_that_cannot_see_the_files(client, cli):
    for hidden, patch in [("output folder", "os.path.exists = lambda path: False"), ("a.npy", _HIDE_INPUT)]:
        on_workers(client, f"cluster.saved = os.path.exists, os.open\n{patch}")
        cli(f"split a.npy -n 2 -o far/{{i}}.npy --scheduler {client.scheduler.address}", status=2)
        on_workers(client, "os.path.exists, os.open = cluster.saved")
        assert "cannot see" in cli.err and hidden in cli.err and not os.path.exists("far")


_HIDE_INPUT = "os.open = lambda path, *rest, real=os.open: real(str(path).replace('a.npy', 'absent'), *rest)"


def test_losing_every_worker_is_an_error_and_not_a_hang(client, cli, monkeypatch):
    monkeypatch.setattr("tensorcli.outputs.cluster.WORKER_SECONDS", 1)
    on_workers(client, "import time\ncluster.fill_files = lambda files: time.sleep(60)")
    Timer(1, client.cluster.scale, [0]).start()
    cli.refuses(f"split a.npy -n 2 -o far/{{i}}.npy --scheduler {client.scheduler.address}", "was lost")
    client.cluster.scale(2)


def test_an_unreachable_scheduler(cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("tensorcli.outputs.cluster.CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cli.refuses(
            f"view a.npy -o b.npy --scheduler tcp://127.0.0.1:{closed.getsockname()[1]}", "cannot reach"
        )
