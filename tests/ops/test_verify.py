import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import counting, entry, safetensors_bytes, save_checkpoint

A = counting(4, 6)


def test_verify_reports_every_damaged_file(cli):
    np.save("good.npy", A)
    Path("cut.npy").write_bytes(Path("good.npy").read_bytes()[:-1])
    np.savez("crc.npz", a=A)
    Path("crc.npz").write_bytes(Path("crc.npz").read_bytes().replace(A[3].tobytes(), A[2].tobytes()))
    save_checkpoint("model", [{"a": A}, {"b": A}])
    os.unlink("model/model-00002-of-00002.safetensors")
    # Python's parser takes a number of any size, and the official reader does not.
    Path("odd.safetensors").write_bytes(safetensors_bytes({"a": {**entry("U8", [0], 0, 0), "x": 10**400}}))
    out = cli("verify cut.npy crc.npz good.npy model odd.safetensors --json", status=1)
    causes = [record["cause"] for record in map(json.loads, out.splitlines())]
    assert causes[2] is None
    for cause, word in zip(
        causes[:2] + causes[3:], ["truncated", "CRC", "00002-of", "official"], strict=True
    ):
        assert word in cause
    assert "good.npy" in cli("verify absent.npy good.npy", status=2)


@pytest.mark.parametrize(
    ("name", "data", "status"),
    [
        ("m.gguf", b"GGUF\3\0\0\0", "unsupported"),
        ("m.h5", b"\x89HDF\r\n", "unsupported"),
        ("m.pdparams", pickle.dumps({"w": 1}, 2), "unsupported"),
        ("m.onnx", bytes(range(8, 200)), "unsupported"),
        ("x.bin", bytes(5000), "unsupported"),
        ("config.json", b'{"a": 1}', "unsupported"),
        ("x.csv", b"1,2\n", "unsupported"),
        ("x.npy", bytes(range(8, 200)), "damaged"),
        ("x.safetensors", b"Entry not found", "damaged"),
        ("m.gguf", b"version https://git-lfs.github.com/spec/v1", "damaged"),
    ],
    ids=range(10),
)
def test_another_format_is_not_damage(name, data, status, cli):
    Path(name).write_bytes(data)
    assert cli.json(f"verify {name}", status=1 if status == "damaged" else 2)["status"] == status


def test_nor_is_a_sound_archive_of_something_else(cli):
    np.savez("objects.npz", x=np.array([{}]))
    for name, member in {"m.pt": "m/data.pkl", "m.keras": "model.weights.h5"}.items():
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr(member, "x")
    for name in ("objects.npz", "m.pt", "m.keras"):
        assert cli.json(f"verify {name}", status=2)["status"] == "unsupported"
