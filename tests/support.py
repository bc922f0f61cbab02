"""Fixtures are written, and results are judged, by numpy and the official safetensors library."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "tensorcli"]
TAGS = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32",
    "I32": "int32", "U64": "uint64", "I64": "int64", "F16": "float16", "F32": "float32", "F64": "float64",
    "C64": "complex64", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip

EVERY_ROUTE = {"range", "sweep", "tile", "two-pass", "small", "inflate", "spill"}


def dtype_named(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def counting(*shape, dtype="float32"):
    return np.arange(int(np.prod(shape, dtype=int))).astype(dtype).reshape(shape)


def noise(rng, shape, dtype):
    """Random bits, so NaN payloads and padding must survive too."""
    dtype = np.dtype(dtype)
    return np.frombuffer(rng.bytes(int(np.prod(shape, dtype=int)) * dtype.itemsize), dtype).reshape(shape)


def save_tensors(path, arrays, metadata=None):
    from safetensors.numpy import save_file

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    # The library scrambles what is not contiguous, and ascontiguousarray would turn 0-d into 1-d.
    save_file({name: np.array(array, order="C") for name, array in arrays.items()}, path, metadata)


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def save_checkpoint(folder, shards, ties=None, stem="model"):
    names = [f"{stem}-{n:05d}-of-{len(shards):05d}.safetensors" for n in range(1, len(shards) + 1)]
    for name, shard in zip(names, shards):
        save_tensors(f"{folder}/{name}", shard, {"format": "pt"})
    index = {
        "metadata": {"total_size": sum(a.nbytes for shard in shards for a in shard.values()), **(ties or {})},
        "weight_map": {key: name for name, shard in zip(names, shards) for key in shard},
    }
    Path(f"{folder}/{stem}.safetensors.index.json").write_text(json.dumps(index))
    Path(f"{folder}/config.json").write_text('{"model_type": "toy"}')


def save_folder(folder, files):
    """Arrays are saved as safetensors, text as it is, and anything else as JSON."""
    for name, contents in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".safetensors"):
            save_tensors(path, contents, {"format": "pt"})
        else:
            path.write_text(contents if isinstance(contents, str) else json.dumps(contents))


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def files_in(folder):
    return {name for name, data in snapshot(folder).items() if data is not False}


def load_safetensors(path):
    return {
        name: np.frombuffer(found["data"], dtype_named(TAGS[found["dtype"]])).reshape(found["shape"])
        for name, found in safetensors.deserialize(Path(path).read_bytes())
    }


def load(path):
    """An array from .npy; a dict of them from anything else. A folder loads as transformers would load it."""
    path = Path(path)
    if path.suffix == ".npy":
        return np.load(path, max_header_size=10**6)
    if path.suffix == ".npz":
        with np.load(path) as archive:
            return dict(archive)
    if not path.is_dir():
        return load_safetensors(path)
    if (path / "model.safetensors").exists():
        return load_safetensors(path / "model.safetensors")
    weight_map = json.loads((path / "model.safetensors.index.json").read_text())["weight_map"]
    shards = {shard: load_safetensors(path / shard) for shard in set(weight_map.values())}
    return {name: shards[shard][name] for name, shard in weight_map.items()}


def metadata_of(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata() or {}


def fingerprint(value):
    if isinstance(value, dict):
        return {name: fingerprint(array) for name, array in value.items()}
    return value.dtype, value.shape, np.asarray(value).view(f"V{value.dtype.itemsize}").tobytes()


def holds(path, expected):
    """Same names, dtypes, shapes and bits."""
    assert fingerprint(load(path)) == fingerprint(expected)


def snapshot(folder="."):
    """Every name under a folder, hidden ones too, with each file's bytes."""
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


def shell(line, **options):
    """Real pipes and real processes. `tensorcli` is this checkout's."""
    script = f'set -o pipefail; tensorcli() {{ "{sys.executable}" -m tensorcli "$@"; }}\n{line}'
    return subprocess.run(["bash", "-ec", script], capture_output=True, timeout=120, **options)


def on_terminal(arguments, columns=80, command=COMMAND, **environment):
    """What a terminal of that width is sent, on stdout and stderr together."""
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, columns))
    env = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")}
    env |= {"TERM": "xterm-256color", "PYTHONUTF8": "1", **environment}
    with subprocess.Popen([*command, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        sent = b""
        try:
            while data := os.read(ours, 65536):
                sent += data
        except OSError:  # how Linux says that the other end has closed
            pass
    os.close(ours)
    return sent.decode().replace("\r\n", "\n")


def random_index(rng, shape):
    """Any basic index."""
    items = []
    for size in shape[: rng.integers(len(shape) + 1)]:
        if rng.random() < 0.1:
            items.append(None)
        if size and rng.random() < 0.15:
            items.append(int(rng.integers(-size, size)))
        else:
            ends = [None if rng.random() < 0.7 else int(rng.integers(-size - 1, size + 2)) for _ in range(2)]
            items.append(slice(*ends, int(rng.choice([1, 1, 1, 2, 3, -1, -2]))))
    return (*items, ...)


def random_view(rng, step, tensor, array):
    """One "slice", "permute" or "reshape" of both."""
    if step == "slice":
        index = random_index(rng, array.shape)
        return tensor[index], array[index]
    if step == "permute":
        axes = rng.permutation(array.ndim).tolist()
        return tensor.permute(axes), array.transpose(axes)
    shape = random_shape_of(rng, array.size)
    return tensor.reshape(shape), array.reshape(shape)


def random_shape_of(rng, count):
    shape = []
    while count > 1 and len(shape) < 4:
        shape.append(int(rng.choice([n for n in range(1, count + 1) if count % n == 0])))
        count //= shape[-1]
    shape += [count] * (count != 1 or rng.random() < 0.3)
    return tuple(int(n) for n in rng.permutation(shape))
