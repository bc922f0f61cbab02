"""Every route, at tiny block sizes, against numpy."""

import hashlib
import os

import numpy as np
import pytest

import tensorcli as tc
from tensorcli.storage import members, sources, system
from tests.support import (
    EVERY_ROUTE,
    counting,
    fingerprint,
    holds,
    noise,
    random_view,
)

DTYPES = ["uint8", "float16", ">f4", "float64", "complex128", "S3", [("a", "u1"), ("b", "<f4")]]


def random_source(rng, number):
    shape = tuple(
        int(n) for n in rng.choice([0, 1, 2, 3, 5, 8, 12, 24], rng.integers(5), p=[0.02, *[0.14] * 7])
    )
    array = noise(rng, shape[:3] if np.prod(shape) > 5000 else shape, DTYPES[rng.integers(len(DTYPES))])
    stored = np.asfortranarray(array) if array.ndim > 1 and rng.random() < 0.3 else array
    save = rng.choice([np.save, np.save, np.savez, np.savez_compressed])
    with open(f"{number}.in", "wb") as file:
        save(file, stored)
    (tensor,) = tc.open(f"{number}.in").tensors.values()
    return tensor, array


def random_step(rng, tensor, array):
    step = rng.choice(["slice", "slice", "permute", "permute", "reshape", "concat", "swap"])
    if step in ("slice", "permute", "reshape"):
        return random_view(rng, step, tensor, array)
    if step == "swap" and array.dtype.kind in "fc":
        swapped = array.dtype.newbyteorder()
        return tensor.cast(swapped.str), array.astype(swapped)
    if not array.ndim:
        return tensor, array
    axis = int(rng.integers(array.ndim))
    flipped = (slice(None),) * axis + (slice(None, 0, -1),)
    joined = np.concatenate([array, array[flipped]], axis, dtype=array.dtype)
    return tc.concatenate([tensor, tensor[flipped]], axis), joined


@pytest.mark.parametrize("unit", [3, 8, 32])
def test_random_chains(unit, shrink, routes):
    shrink(unit)
    rng = np.random.default_rng(unit)
    for number in range(150):
        tensor, array = random_source(rng, number)
        for _ in range(rng.integers(4)):
            tensor, array = random_step(rng, tensor, array)
        tc.save(tensor, f"{number}.npy")
        holds(f"{number}.npy", array)
        tc.save({"x": tensor}, f"{number}.npz")
        holds(f"{number}.npz", {"x": array})
        assert fingerprint(tensor.numpy()) == fingerprint(array)
        little = array.astype(array.dtype.newbyteorder("<"))
        assert tc.digests({"x": tensor})["x"] == hashlib.sha256(little.tobytes()).hexdigest()
        if array.ndim:
            axis, num = int(rng.integers(array.ndim)), int(rng.integers(2, 5))
            pieces = tc.split(tc.Bundle({"x": tensor}), tc.Cut(num), tc.Rule(axis, uneven=True))
            tc.save(pieces.as_bundles(), f"{number}-{{i}}.npy")
            for i, part in enumerate(np.array_split(array, num, axis)):
                holds(f"{number}-{i}.npy", part)
    assert routes.keys() == EVERY_ROUTE


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float64"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1024, 512), (1, 0)),
        ((70001, 3), (1, 0)),
        ((3, 70001), (1, 0)),
        ((5, 3, 64, 128), (0, 2, 3, 1)),
        ((40, 32768), (1, 0)),
        ((2, 12, 16, 17, 128), (3, 0, 4, 2, 1)),
    ],
)
def test_transposes_at_real_block_sizes(shape, axes, dtype):
    array = noise(np.random.default_rng(0), shape, dtype)
    np.save("a.npy", array)
    tc.save(tc.open("a.npy")["a"].permute(axes), "out.npy")
    holds("out.npy", array.transpose(axes))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "S3"])
def test_rows_that_are_read_into_a_padded_buffer(dtype, shrink, monkeypatch):
    shrink(512)
    monkeypatch.setattr(sources.File, "gap", 0)
    array = noise(np.random.default_rng(0), (70, 2100), dtype)
    np.save("a.npy", array)
    for number, index in enumerate([np.s_[:, :1400], np.s_[::-1, 700:], np.s_[::2, :600:-1]]):
        view, expected = tc.open("a.npy")["a"][index], array[index]
        tc.save(view.permute(), f"{number}.npy")
        holds(f"{number}.npy", expected.T)
        tc.save(
            tc.split(tc.Bundle({"x": view}), tc.Cut(3), tc.Rule(1, uneven=True)).as_bundles(),
            f"{number}-{{i}}.npy",
        )
        for i, part in enumerate(np.array_split(expected, 3, 1)):
            holds(f"{number}-{i}.npy", part)


@pytest.mark.parametrize("unit", [1, 4, 16, 64])
def test_many_interleaved_parts(unit, shrink):
    shrink(unit)
    array = counting(40, 150, dtype="uint16")
    np.save("a.npy", array)
    for number, index in enumerate([np.s_[:], np.s_[::-1, 5:99], np.s_[::3, ::-1]]):
        view, expected = tc.open("a.npy")["a"][index], array[index]
        for axis, (tensor, whole) in enumerate([(view.permute(), expected.T), (view, expected)]):
            pieces = tc.split(tc.Bundle({"x": tensor}), tc.Cut(37), tc.Rule(axis, uneven=True))
            tc.save(pieces.as_tensors("{i:d}"), f"{number}{axis}.safetensors")
            parts = np.array_split(whole, 37, axis)
            holds(f"{number}{axis}.safetensors", {str(i): part for i, part in enumerate(parts)})


def test_zero_strides(shrink):
    shrink(1)
    np.save("a.npy", counting(40))
    row = tc.open("a.npy")["a"]
    for strides, expected in [((0, 1), counting(40)), ((1, 0), counting(40, 1))]:
        tc.save(row.with_layout(row.layout._replace(shape=(40, 40), strides=strides)), "out.npy", force=True)
        holds("out.npy", np.broadcast_to(expected, (40, 40)))


def test_more_rows_than_pwritev_takes_buffers(shrink, monkeypatch):
    monkeypatch.setattr("tensorcli.engine.tuning.ROW", 8)
    np.save("a.npy", counting(5000, 4))
    tc.save(tc.open("a.npy")["a"][:, :2], "out.npy")
    holds("out.npy", counting(5000, 4)[:, :2])


@pytest.mark.parametrize("columns", [1536, 1537])
@pytest.mark.parametrize("short", [False, True])
def test_large_ranges_go_through_the_kernel(short, columns, routes, monkeypatch):
    if short and hasattr(os, "splice"):
        real = os.splice
        monkeypatch.setattr(os, "splice", lambda a, b, count, **at: real(a, b, min(count, 99_999 + a), **at))
    array = counting(4100, columns)
    np.save("a.npy", array)
    tc.save(tc.split(tc.open("a.npy"), tc.Cut(4)).as_bundles(), "{i}.npy")
    assert routes == {"range": 4}
    for i, part in enumerate(np.split(array, 4)):
        holds(f"{i}.npy", part)


def test_the_portable_path_gives_the_same_bytes(shrink, monkeypatch):
    shrink(4)
    np.save("a.npy", counting(100, 30))
    tc.save(tc.open("a.npy")["a"][7:], "linux.npy")
    monkeypatch.delattr(os, "copy_file_range", raising=False)
    monkeypatch.setattr(system, "sys", type("sys", (), {"platform": "other"}))
    tc.save(tc.open("a.npy")["a"][7:], "other.npy")
    holds("other.npy", counting(100, 30)[7:])
    with open("linux.npy", "rb") as linux, open("other.npy", "rb") as other:
        assert linux.read() == other.read()


@pytest.mark.parametrize(
    "line",
    [
        "view a.npy -T -o out.npy",
        "split a.npy --axis 1 --num 8 -o {i}.npy",
        "view a.npy -T -o out.npz",
        "hash f.npy",
    ],
)
def test_a_source_is_read_about_once(line, cli, shrink, monkeypatch):
    shrink(64)
    monkeypatch.setattr("tensorcli.engine.tuning.TILE", 8192)
    monkeypatch.setattr("tensorcli.engine.tuning.SHORT_WRITE", 1024)
    np.save("a.npy", counting(256, 256))
    np.save("f.npy", counting(256, 256).T)
    monkeypatch.setattr(sources.File, "gap", 16)
    real, read = sources.File.read_runs, []
    monkeypatch.setattr(
        sources.File, "read_runs", lambda *a: read.append((len(a[1]) * a[2], a[2])) or real(*a)
    )
    cli(line)
    assert sum(nbytes for nbytes, _ in read) < 1.05 * 256 * 256 * 4
    assert min(length for _, length in read) >= 128


@pytest.mark.parametrize("output", ["{i}.npy", "{i}.npz", "parts.npz", "parts.safetensors"])
def test_a_compressed_member_is_inflated_once_for_all_its_parts(output, cli, monkeypatch):
    np.savez_compressed("a.npz", x=counting(100, 50))
    real, calls = members.Member.chunks, []
    monkeypatch.setattr(members.Member, "chunks", lambda *a, **k: calls.append(k) or real(*a, **k))
    cli("split a.npz --num 20 -o", output)
    assert calls.count({}) == 1


@pytest.mark.parametrize("unit", [1, 16, 1024])
def test_unbroken_parts_of_a_compressed_member_need_no_scratch_space(unit, shrink, routes):
    shrink(unit)
    array = counting(100, 50)
    np.savez_compressed("a.npz", x=array)
    parts = {
        "all": np.s_[:],
        "head": np.s_[:7],
        "overlap": np.s_[3:60],
        "one": np.s_[60, 1],
        "tail": np.s_[90:],
    }
    tensor = tc.open("a.npz")["x"]
    tc.save({name: tensor[index] for name, index in parts.items()}, "out.safetensors")
    holds("out.safetensors", {name: array[index] for name, index in parts.items()})
    assert routes == {"inflate": 1}


def test_damage_after_the_wanted_part_of_a_large_member_is_found(cli, shrink):
    shrink(4)
    np.savez_compressed("a.npz", x=counting(100, 50))
    with open("a.npz", "r+b") as file:
        file.seek(os.path.getsize("a.npz") - 200)
        file.write(b"damage")
    cli.refuses("view a.npz --slice :2 -o out.npy", "a.npz: member x")
