import os
import shutil
import subprocess

import numpy as np
import pytest

from tests.support import counting, holds, save_tensors

A = counting(2048, 1040)


@pytest.fixture
def xfs(mounted, monkeypatch, tmp_path_factory):
    if not shutil.which("mkfs.xfs"):
        pytest.skip("needs mkfs.xfs")
    image = tmp_path_factory.mktemp("xfs") / "image"
    image.touch()
    os.truncate(image, 320 << 20)
    subprocess.run(["mkfs.xfs", "-q", "-m", "reflink=1", image], check=True)
    monkeypatch.chdir(mounted("-o", "loop", image))
    np.save("a.npy", A)
    save_tensors("m.safetensors", {"x": A, "y": A[0]})
    os.sync()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("share a.npy -o out.npy", A),
        ("view a.npy --slice 3: --shape -1 -o out.npy", A[3:].ravel()),
        ("convert a.npy -o out.safetensors", {"a": A}),
        (
            "convert m.safetensors --rename x=a.longer.name -o out.safetensors",
            {"a.longer.name": A, "y": A[0]},
        ),
    ],
)
def test_unbroken_bytes_take_no_new_space(line, expected, xfs, cli):
    free = shutil.disk_usage(".").free
    cli(line)
    os.sync()
    assert "MiB cloned" in cli.err and free - shutil.disk_usage(".").free < 1 << 20
    holds(line.split()[-1], expected)


def test_parts_that_are_joined_and_split_again_are_cloned_as_forecast(xfs, cli):
    cli("split a.npy -n 2 -o two{i}.npy")
    line = "concat two{i}.npy then split -n 4 -o four{i}.npy"
    forecast = cli.json(f"{line} --dry-run")["bytes"]
    os.sync()
    free = shutil.disk_usage(".").free
    cli(line)
    os.sync()
    assert free - shutil.disk_usage(".").free < 1 << 20
    assert f"{forecast['cloned'] / 2**20:.1f} MiB cloned" in cli.err and forecast["read"] < 40_000
    for i, part in enumerate(np.split(A, 4)):
        holds(f"four{i}.npy", part)


def test_share_never_falls_back_to_copying(cli, mounted):
    np.save("a.npy", A[:2])
    folder = mounted("-t", "tmpfs", "tmpfs")
    cli.refuses(f"share a.npy -o {folder}/b.npy", ".tview", "--link", "convert")
    cli(f"convert a.npy -o {folder}/b.npy")
    holds(f"{folder}/b.npy", A[:2])
