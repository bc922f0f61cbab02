"""FUSE mounts: a real one by rclone where that can be made, and what other mounts are known to answer."""

import errno
import os
import pickle
import shutil
import subprocess
import time

import numpy as np
import pytest

import tensorcli as tc
from tests.support import config_of, counting, files_in, holds, save_checkpoint

A = counting(1024, 512)


@pytest.fixture(params=["off", "writes"])
def rclone(request, tmp_path):
    """`mount` shows the local folder `store`, with or without a write cache."""
    if not shutil.which("rclone") or not shutil.which("fusermount3"):
        pytest.skip("needs rclone and fuse3")
    for folder in ("store", "mount"):
        os.mkdir(folder)
    options = ["--config", "", "--cache-dir", tmp_path / "cache", "--vfs-cache-mode", request.param]
    with subprocess.Popen(
        ["rclone", "mount", "store", "mount", *options], stderr=subprocess.DEVNULL
    ) as server:
        while not os.path.ismount("mount"):
            if server.poll() is not None:
                pytest.skip("mounting is not allowed here")
            time.sleep(0.02)
        yield
        subprocess.run(["fusermount3", "-uz", tmp_path / "mount"], check=True)
        server.terminate()


def test_outputs_on_an_rclone_mount(rclone, cli):
    for name in ("a", "store/patched", "store/turned", "store/p0", "store/p1"):
        np.save(name, A)
    save_checkpoint("store/model", [{"a": A}, {"b": A}])
    cli("view a.npy -T -o mount/new/t.npy")
    cli("cast a.npy --dtype float64 -o mount/z.npz")
    cli("split a.npy -n 3 --uneven --axis 1 -o mount/p{i}.npy -f")
    cli("view mount/patched.npy --shape -1 --in-place")
    cli("view mount/turned.npy -T --in-place")
    cli("cast mount/model --dtype float64 --config step=1 --in-place")
    for name, expected in {"new/t": A.T, "patched": A.ravel(), "turned": A.T, "p2": A[:, 342:]}.items():
        holds(f"mount/{name}.npy", expected)
    holds("mount/z.npz", {"a": A.astype("f8")})
    holds("mount/model", {"a": A.astype("f8"), "b": A.astype("f8")})
    assert config_of("mount/model")["step"] == 1 and not any(
        ".tensorcli" in name for name in files_in("mount")
    )
    cli("cast a.npy --dtype int8 -o mount/p2.npy -f", status=2)
    holds("mount/p2.npy", A[:, 342:])


def answering(code):
    def call(*arguments, **keywords):
        raise OSError(code, os.strerror(code))

    return call


def test_a_mount_without_links_modes_or_a_second_open(cli, monkeypatch):
    def open_once(path, flags, *mode, real=os.open, **keywords):
        again = flags & (os.O_WRONLY | os.O_RDWR) and str(path).endswith(".tmp") and os.path.exists(path)
        return (answering(errno.EPERM) if again else real)(path, flags, *mode, **keywords)

    for name, code in {"link": errno.EIO, "symlink": errno.ENOSYS, "chmod": errno.EOPNOTSUPP}.items():
        monkeypatch.setattr(os, name, answering(code))
    monkeypatch.setattr(os, "open", open_once)
    np.save("a.npy", A)
    for force in ("", "-f"):
        cli(f"split a.npy -n 2 --axis 1 -o p{{i}}.npy {force}")
    cli("view p1.npy -T --in-place")
    holds("p1.npy", A[:, 256:].T)
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, answering(errno.ENOSYS))
    cli.refuses("convert a.npy -o b.npy", "-o - > FILE")


def test_a_worker_may_see_an_input_under_another_inode():
    np.save("a.npy", A)
    tensor = tc.open("a.npy")["a"]
    shutil.copy2("a.npy", "twin.npy")
    os.replace("twin.npy", "a.npy")
    assert np.array_equal(pickle.loads(pickle.dumps(tensor)).numpy(), A)
    with pytest.raises(tc.TensorError, match="changed"):
        tensor.numpy()
    os.utime("a.npy", ns=(1, 1))
    with pytest.raises(tc.TensorError, match="changed"):
        pickle.loads(pickle.dumps(tensor)).numpy()
