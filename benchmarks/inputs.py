"""Makes one input, of about the size of ROWS x COLUMNS float32: python inputs.py NAME ROWS COLUMNS."""

import json
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

name, rows, columns = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
a = np.random.default_rng(0).random((rows, columns), dtype="float32")


def shaped(dtype: str, *shape: int) -> np.ndarray:
    """As much of the data as fills that shape; the first size is whatever fits."""
    flat, inner = a.reshape(-1).view(dtype), int(np.prod(shape))
    return flat[: len(flat) // inner * inner].reshape(-1, *shape)


def layers(array: np.ndarray, count: int) -> dict[str, np.ndarray]:
    return {f"h.{number}.weight": part for number, part in enumerate(np.array_split(array, count))}


def attention(array: np.ndarray) -> dict[str, np.ndarray]:
    parts = np.array_split(array, 3 * min(32, rows // 2))
    return {f"h.{at // 3}.{'qkv'[at % 3]}": part for at, part in enumerate(parts)}


def with_twins(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every eighth is a copy of the one before."""
    arrays = list(tensors.values())
    return {key: arrays[at - (at % 8 == 7)] for at, key in enumerate(tensors)}


def sharded(tensors: dict[str, np.ndarray]) -> None:
    os.mkdir(name)
    files = {
        key: f"model-{at * 4 // len(tensors) + 1:05}-of-00004.safetensors" for at, key in enumerate(tensors)
    }
    for file in set(files.values()):
        save_file({key: tensors[key] for key in files if files[key] == file}, f"{name}/{file}")
    Path(name, "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def model() -> None:
    sharded(layers(a, min(64, rows)))
    Path(name, "config.json").write_text('{"model_type": "toy", "dtype": "float32"}')
    Path(name, "tokenizer.json").write_bytes(bytes(a.nbytes // 256))


def with_scales(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return weights | {f"{key}_scale": a[: len(weight), :1].copy() for key, weight in weights.items()}


def numbered(parts: list[np.ndarray]) -> None:
    os.mkdir(name)
    for number, part in enumerate(parts):
        np.save(f"{name}/{number}.npy", np.ascontiguousarray(part))


side, step = (224, 16) if a.size > 2**20 else (8, 2)
ARRAYS = {
    "a.npy": lambda: a,
    "twin.npy": lambda: a,
    "fortran.npy": lambda: a.T,
    "big.npy": lambda: a.astype(">f4"),
    "gradients.npy": lambda: a * np.float32(1e-4),
    "narrow.npy": lambda: shaped("f4", 128),
    "four.npy": lambda: shaped("f4", 4),
    "odd1.npy": lambda: shaped("u1", 2 * columns - 1),
    "odd2.npy": lambda: shaped("u2", columns + 1),
    "odd8.npy": lambda: shaped("u8", columns - 3),
    "tall1.npy": lambda: shaped("u1", 3),
    "tall2.npy": lambda: shaped("u2", 100),
    "tall8.npy": lambda: shaped("u8", 17),
    "nchw.npy": lambda: shaped("f4", 3, side, side),
    "nhwc.npy": lambda: shaped("f4", side, side, 3),
    "five.npy": lambda: shaped("f4", step, 2 * step, step + 1, 3 * step),
}
OTHERS = {
    "a.bin": lambda: a.tofile(name),
    "m.safetensors": lambda: save_file(layers(a, min(64, rows)), name),
    "twins.safetensors": lambda: save_file(with_twins(layers(a, min(64, rows))), name),
    "shards": lambda: sharded(layers(a, min(64, rows))),
    "model": model,
    "int8.safetensors": lambda: save_file(with_scales(layers(a.view("i1"), min(64, rows // 2))), name),
    "bf16.safetensors": lambda: save_file(layers(a.astype(ml_dtypes.bfloat16), min(32, rows)), name),
    "qkv.safetensors": lambda: save_file(attention(np.concatenate([a.astype(ml_dtypes.bfloat16)] * 2)), name),
    "tiny.safetensors": lambda: save_file(layers(np.resize(a, (50_000, 16)), 50_000), name),
    "many.safetensors": lambda: save_file(layers(np.resize(a, (100_000, 4)), 100_000), name),
    "m.npz": lambda: np.savez(name, **layers(a, 8)),
    "packed.npz": lambda: np.savez_compressed(name, x=np.floor(a * 1.1)),
    "rows": lambda: numbered(np.array_split(a, 4)),
    "columns": lambda: numbered(np.array_split(a, 4, axis=1)),
    "files": lambda: numbered(list(np.resize(a, (10_000, 32, 32)))),
    "16MiB.npy": lambda: np.save(name, np.random.default_rng(0).standard_normal((4096, 1024), "float32")),
    "sparse.npy": lambda: np.lib.format.open_memmap(name, "w+", "float32", (163_840, 163_840)),
}
if name in ARRAYS:
    np.save(name, ARRAYS[name]())
else:
    OTHERS[name]()
