import json
import re
from pathlib import Path

import numpy as np
import pytest

from tensorcli.storage.sources import File
from tests.support import TAGS, counting, dtype_named, entry, load, noise, safetensors_bytes, save_tensors

A = counting(4, 6)


@pytest.mark.parametrize(
    "array",
    [
        A,
        counting(40, 3, 50) / 7,
        np.array(5),
        counting(0, 2),
        A > 3,
        A * 1j,
        np.array(["a", "\x1b"]),
        A.astype(">f8").T,
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_show_prints_what_numpy_prints(array, cli):
    np.save("a.npy", array)
    assert cli("show a.npy").split("\n", 1)[1] == np.array2string(array, 100) + "\n"
    assert cli("show a.npy --all").split("\n", 1)[1] == np.array2string(array, 100, threshold=10**6) + "\n"


def test_show_reads_only_what_it_prints(cli, monkeypatch):
    huge = np.lib.format.open_memmap("a.npy", "w+", "float32", (100_000, 100_000))
    huge[-1, -2:] = np.nan, 7
    del huge
    real, read = File.read_runs, []
    monkeypatch.setattr(File, "read_runs", lambda *a: read.append(len(a[3])) or real(*a))
    assert cli("show a.npy").split()[-2:] == ["nan", "7.]]"] and sum(read) < 1000
    assert cli.json("show a.npy --slice -1,-1")["tensors"][0]["values"] == 7


def test_show_of_small_floats(cli):
    Path("p.safetensors").write_bytes(safetensors_bytes({"w": entry("F4", [4], 0, 2)}, bytes([0x21, 0xF0])))
    assert cli.json("show p.safetensors")["tensors"][0]["values"] == [0.5, 1, 0, -6]
    assert cli.json("show p.safetensors --slice 2:")["tensors"][0]["values"] == [0, -6]
    save_tensors("b.safetensors", {"w": np.array([1.5], dtype_named("bfloat16"))})
    assert "[1.5]" in cli("show b.safetensors")


SHAPES = [(), (1,), (23,), (20, 64), (3, 1, 5, 2), (2, 3, 17), (0,), (9, 0), (2, 7, 0, 3), (0, 4)]


@pytest.mark.parametrize("piece", [1, 4, 11, 1 << 16])
def test_json_and_all_hold_every_value(piece, cli, monkeypatch, shrink):
    shrink(4)
    monkeypatch.setattr("tensorcli.ops.show._PIECE_VALUES", piece)
    arrays = {str(n): (counting(*shape) / 7).T.astype(">f4").T for n, shape in enumerate(SHAPES)}
    np.savez_compressed("a.npz", **arrays, f=np.asfortranarray(counting(9, 5)))
    found = {tensor["name"]: tensor["values"] for tensor in cli.json("show a.npz")["tensors"]}
    assert found == {name: array.tolist() for name, array in load("a.npz").items()}
    for shape in (shape for shape in SHAPES if 0 not in shape):
        np.save("a.npy", array := counting(*shape, dtype="int16"))
        text = cli("show a.npy --all").split("\n", 1)[1]
        assert json.loads(re.sub(r"(?<=[\d\]])\s+(?=[\d\[])", ",", text)) == array.tolist()
        assert text.count("\n\n") == np.array2string(array, threshold=10**6).count("\n\n")


def test_json_of_what_is_not_a_plain_number(cli):
    records = np.zeros(2, [("id", "U2"), ("vector", "f4", (1200,))])
    records["vector"][1, 600] = np.inf
    np.savez(
        "a.npz", r=records, c=np.array([1j]), s=np.array(["é", '"']), d=np.array(["2020-01-02"], "M8[D]")
    )
    found = {tensor["name"]: tensor["values"] for tensor in cli.json("show a.npz")["tensors"]}
    assert found.pop("r") == [["", [0] * 1200], ["", [0] * 600 + ["inf"] + [0] * 599]]
    assert found == {"c": ["1j"], "s": ["é", '"'], "d": ["2020-01-02"]}


@pytest.mark.parametrize("name", [name for name in TAGS.values() if name not in ("bool", "complex64")])
def test_json_reads_back_to_the_same_bits(name, cli):
    array = noise(np.random.default_rng(0), (300,), dtype_named(name))
    with np.errstate(invalid="ignore"):
        save_tensors("a.safetensors", {"a": (array := array[np.isfinite(array.astype("f8"))])})
    values = cli.json("show a.safetensors")["tensors"][0]["values"]
    assert np.array(values, array.dtype).tobytes() == array.tobytes()
