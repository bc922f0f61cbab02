import numpy as np
import pytest

import tensorcli as tc
from tensorcli.storage.sources import File
from tests.support import dtype_named, holds, save_tensors, shell


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("f4")


def refusal_of(tensor):
    try:
        tensor.numpy()
    except tc.Refusal as refusal:
        return refusal
    return None


@pytest.mark.parametrize("source", ["float32", ">f8", "complex64"])
@pytest.mark.parametrize("target", ["float16", "float8_e4m3fn", "float8_e5m2"])
def test_the_verdict_is_that_of_the_real_error(source, target, monkeypatch):
    monkeypatch.setattr("tensorcli.engine.loops.underflow._RUN", 300)
    step, verdicts = {"float16": 2**-24, "float8_e4m3fn": 2**-9, "float8_e5m2": 2**-16}[target], set()
    for seed, scale in enumerate(np.geomspace(0.01, 30, 40)):
        values = normal(*[(7,), (40, 50)][seed % 2], seed=seed) * np.float32(scale * step)
        values[: seed % 3] *= 0  # what comes first may say nothing of the rest
        np.save("a.npy", values.astype(source).T)
        lost = np.linalg.norm(values.astype(dtype_named(target)).astype("f8") - values) / np.linalg.norm(
            values.astype("f8")
        )
        refusal = refusal_of(tc.open("a.npy")["a"].cast(target))
        verdicts.add(bool(refusal))
        assert bool(refusal) == (lost > 0.25)
        assert not refusal or refusal.numbers["lost"] == pytest.approx(lost, rel=0.02)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("values", "target"),
    [
        (np.full(3, 1e-250), "float32"),
        (np.full(3, 1e-60j), "complex64"),
        (np.array(1e-43, "f4"), "bfloat16"),
        (np.array([np.nan, -np.inf, 1e-9], "f4"), "float16"),
        (np.r_[np.zeros(100_000), 1e-9], "float16"),
        (normal(4, 4) * 0.02, "float4_e2m1fn"),
    ],
    ids=range(6),
)
def test_any_pair_of_floats(values, target):
    np.savez_compressed("a.npz", a=values)
    tensor = tc.open("a.npz")["a"]
    assert refusal_of(tensor.cast(target)).rule == "underflow"
    assert refusal_of(tensor.cast(target, lossy=True)) is None


@pytest.mark.parametrize("output", ["--in-place", "-o out/", "-o o.npz", "-o '{name}.npy'"])
def test_one_ruined_tensor_among_many_is_named_and_nothing_is_written(output, cli):
    arrays = {f"w{n}": normal(n, 3) for n in range(200)} | {"w77": (normal(5000) * 1e-4) ** 2}
    save_tensors("m.safetensors", arrays)
    cli.refuses(
        f"cast m.safetensors --dtype float16 {output}", "'w77'", "of its norm", "--lossy", "--skip w77"
    )
    cli(f"cast m.safetensors --dtype float16 --skip w77 {output}")


@pytest.mark.parametrize(
    "line",
    [
        "cast a.npy --dtype float4_e2m1fn -o o.safetensors",
        "cast a.npy --dtype float6_e2m3fn then split -n 4 --axis 1 -o {i}.safetensors",
        "cast a.npy --dtype f16 then view --dtype int32 -T -o o.npy",
        "cast a.npy --dtype f16 then view --dtype uint8 then stats",
    ],
)
def test_a_view_that_stays_on_top_of_the_cast_is_judged_too(line, cli):
    np.save("a.npy", np.full((64, 64), 1e-9, "f4"))
    cli.refuses(line, "of its norm")


def test_a_dropped_overflow_does_not_spoil_the_look_at_the_whole(cli):
    np.save("a.npy", np.array([[1e-9, 1e-9], [1e300, 1]]))
    cli("cast a.npy --dtype f32 then cast --dtype f16 then view --slice 0 -o o.npy")
    holds("o.npy", np.zeros(2, "f2"))


def test_a_pipe_gets_nothing():
    np.save("a.npy", normal(300_000) * 1e-9)
    done = shell("tensorcli cast a.npy --dtype float16 -o -")
    assert (done.returncode, done.stdout) == (2, b"")


def test_zeros_are_not_counted_and_a_tensor_is_judged_whole(cli):
    pruned = np.r_[normal(90_000) * 1e-12, normal(100)]
    save_tensors("m.safetensors", arrays := {"pruned": pruned, "zeros": pruned * 0, "none": pruned[:0]})
    cli("cast m.safetensors --dtype float16 --in-place")
    holds("m.safetensors", {name: array.astype("f2") for name, array in arrays.items()})
    np.save("a.npy", pruned)
    assert not tc.open("a.npy")["a"].cast("float16")[:10].numpy().any()


def test_a_usual_tensor_is_read_only_once(cli, monkeypatch):
    np.save("a.npy", normal(1 << 20) * 0.02)
    real, read = File.read_runs, []
    monkeypatch.setattr(File, "read_runs", lambda *a: read.append(len(a[3])) or real(*a))
    cli("cast a.npy --dtype float16 -o out.npy")
    assert sum(read) < (4 << 20) + 4096
