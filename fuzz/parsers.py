"""What every file parser must do with any bytes: give tensors that can be read, or raise our own error.

The tests run this on seeded mutations. For a coverage-guided run, with atheris installed:

    python fuzz/parsers.py npy -max_total_time=300
"""

import io
import json
import os
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

# Where each parser's input goes. The index and the view name the files that `prepare` writes beside them.
NAMES = {
    "npy": "x.npy",
    "npz": "x.npz",
    "safetensors": "x.safetensors",
    "tview": "x.tview",
    "index": "x.safetensors.index.json",
    "pdtensor": "x.pdtensor",
    "pdiparams": "x.pdiparams",
}


def _npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def _npz(method):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.npy"), _npy(np.arange(6).reshape(2, 3)), method)
        archive.writestr(zipfile.ZipInfo("b.json"), "{}", method)
    return file.getvalue()


def prepare():
    """Write the side files into the current folder, and return sound inputs for each parser."""
    from safetensors.numpy import save

    import tensorcli as tc

    tensors = {"a": np.arange(6, dtype="f4").reshape(2, 3), "b": np.array(1, "u1")}
    weights = save(tensors, {"tied": "a"})
    Path("shard.safetensors").write_bytes(weights)
    np.savez("side.npz", words=np.array(["ab"]))
    os.utime("shard.safetensors", ns=(1, 1))
    os.utime("side.npz", ns=(1, 1))
    both = tc.merge([tc.open("shard.safetensors"), tc.open("side.npz")])
    tc.save(tc.view(both, [tc.Step("slice", "::-1")], tc.Pick("a")), "seed.tview", force=True)
    index = {
        "metadata": {"total_size": 25, "c": "b"},
        "weight_map": dict.fromkeys(tensors, "shard.safetensors"),
    }
    body = struct.pack("<Ii", 0, 6) + bytes([8, 5, 16, 2, 16, 1]) + bytes(8)
    dense, lod = bytes(12) + body, struct.pack("<IQ3Q", 0, 1, 16, 0, 2) + body
    record = np.zeros(2, [("a", ">i2", (2,)), ("b", [("c", "U1"), ("d", "M8[s]")])])
    return {
        "npy": [_npy(tensors["a"].T), _npy(record), _npy(np.array(["ab"]))],
        "npz": [_npz(method) for method in (0, 8, 12, 14)],
        "safetensors": [weights],
        "tview": [Path("seed.tview").read_bytes()],
        "index": [json.dumps(index).encode()],
        "pdtensor": [dense, lod, struct.pack("<IQ3q", 0, 2, 1, 0, 5) + body],
        "pdiparams": [dense + lod],
    }


def check(parser, data):
    """Whether the input was accepted. Any exception is a finding."""
    import tensorcli as tc
    from tensorcli.outputs.destination import Destination
    from tensorcli.outputs.prepare import make_plan

    Path(NAMES[parser]).write_bytes(data)
    try:
        bundle = tc.open(NAMES[parser])
        small = {name: tensor for name, tensor in bundle.tensors.items() if tensor.nbytes < 1 << 16}
        tc.digests(small)
        tc.stats(small)
        make_plan([bundle], Destination("out", "safetensors" if parser in ("index", "pdiparams") else parser))
    except tc.TensorError:
        return False
    return True


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["tensorcli"]):
        import pkgutil

        import tensorcli.formats

        for module in pkgutil.iter_modules(tensorcli.formats.__path__):
            __import__(f"tensorcli.formats.{module.name}")
    name, findings = sys.argv[1], f"-artifact_prefix={os.getcwd()}/"
    corpus = Path(__file__).resolve().parent / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    os.chdir(tempfile.mkdtemp())
    for number, seed in enumerate(prepare()[name]):
        (corpus / f"seed{number}").write_bytes(seed)
    atheris.Setup(
        [sys.argv[0], str(corpus), findings, "-timeout=10", *sys.argv[2:]], lambda data: check(name, data)
    )
    atheris.Fuzz()
