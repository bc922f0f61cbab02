from pathlib import Path

import numpy as np
import pytest

import tensorcli as tc
from tests.support import counting, dtype_named, files_in, holds, save_tensors, shell

A = counting(2, 3)


def test_a_cast_to_float_leaves_other_kinds_alone_unless_picked(cli):
    others = {"ids": A.astype("int64"), "mask": A > 1, "fp8": A.astype(dtype_named("float8_e4m3fn"))}
    save_tensors("m.safetensors", {"w": A, **others})
    cli("cast m.safetensors --dtype bf16 -o out.safetensors")
    holds("out.safetensors", {"w": A.astype(dtype_named("bfloat16")), **others})
    cli("cast m.safetensors --dtype f16 -t '*' -o all.safetensors")
    holds("all.safetensors", {name: array.astype("f2") for name, array in {"w": A, **others}.items()})


def test_a_ruined_value_at_the_very_end_leaves_nothing_that_can_be_read(cli):
    values = np.zeros(3_000_000, "float32")
    values[-1] = 70000
    np.save("a.npy", values)
    cli.refuses("cast a.npy --dtype f16 -o new/out.npy", "a.npy: tensor 'a'", "70000", "--lossy")
    assert shell("tensorcli cast a.npy --dtype f16 -o - > sent.npy").returncode == 2
    with pytest.raises((ValueError, EOFError)):
        np.load("sent.npy")
    done = shell("tensorcli cast a.npy --dtype f16 -o - --format raw")
    assert (done.returncode, done.stdout) == (2, b"")
    cli("cast a.npy --dtype f16 --lossy -o out.npy")
    holds("out.npy", values.clip(0, 65504).astype("f2"))


def test_byte_order_and_things_that_are_not_numbers(cli):
    np.save("a.npy", A)
    cli("cast a.npy --dtype '>i2' -o big.npy")
    holds("big.npy", A.astype(">i2"))
    np.save("s.npy", np.array(["x"]))
    cli.refuses("cast s.npy --dtype f32 -o x.npy", "not numbers")


def test_what_is_left_alone_is_not_left_out(cli):
    np.savez("xy.npz", x=A, y=np.arange(2))
    cli.refuses("cast xy.npz --dtype f16 -o xy.npy", "one tensor")
    cli("cast xy.npz --dtype f16 -o {name}.npy")
    holds("y.npy", np.arange(2))


@pytest.mark.parametrize("unit", [1, 1024])
def test_many_small_tensors_of_mixed_dtypes(unit, cli, monkeypatch):
    monkeypatch.setattr("tensorcli.engine.tuning.LONG_WRITE", 32 * unit)
    rng, dtypes = np.random.default_rng(0), ["float32", "float32", "float32", "float64", "int16", "float16"]
    tensors = {f"t{n}": np.array(rng.normal(0, 99, n % 7), rng.choice(dtypes)) for n in range(200)}
    save_tensors("m.safetensors", tensors)
    cli("cast m.safetensors --dtype float16 -x 't*5' -o out.safetensors")
    kept = {name: array for name, array in tensors.items() if name[-1] != "5"}
    holds("out.safetensors", {n: a if a.dtype.kind == "i" else a.astype("float16") for n, a in kept.items()})


def test_among_small_neighbours_the_one_at_fault_is_named(cli):
    save_tensors("m.safetensors", {f"t{n}": np.float32([1, 1e9 if n == 6 else 2]) for n in range(9)})
    cli.refuses("cast m.safetensors --dtype float16 -o out.safetensors", "tensor 't6'", "1000000000")


def test_small_big_endian_neighbours():
    np.save("a.npy", np.arange(12, dtype=">f4"))
    parts = tc.open("a.npy")["a"].split(num=4)
    tc.save({str(n): part for n, part in enumerate(parts)}, "out.safetensors")
    holds("out.safetensors", {str(n): part for n, part in enumerate(np.split(np.arange(12, dtype="<f4"), 4))})


def test_what_is_picked_is_written_though_the_command_left_it_alone(cli):
    np.savez("m.npz", a=A, b=A, ids=np.arange(2))
    cli("cast m.npz --dtype f16 --skip b -o 'o/{name}.npy'")
    assert files_in("o") == {"a.npy", "ids.npy"}
    holds("o/ids.npy", np.arange(2))
    cli.refuses("cast m.npz --dtype f16 --skip b -o one.npy", "there are 2")
    Path("r.toml").write_text('[[rule]]\ntensors = "a"\naxis = 0')
    cli("split m.npz -n 2 --rules r.toml --skip b -o 's/{name}{i}.npy'")
    assert files_in("s") == {"a0.npy", "a1.npy", "ids0.npy", "ids1.npy"}
