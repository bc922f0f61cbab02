import numpy as np
import pytest

from tests.support import counting, dtype_named, save_tensors

A = counting(4, 6)


def test_stats_fail_on(cli):
    save_tensors("m.safetensors", {"fine": A, "bad": np.array([1, np.inf])})
    cli("stats m.safetensors --fail-on nan")
    cli("stats m.safetensors --fail-on nan,inf", status=1)
    assert "inf in bad" in cli.err
    assert cli.json("stats m.safetensors -t fine")["tensors"][0]["mean"] == A.mean()
    cli.refuses("stats m.safetensors --fail-on zero", "nan and inf")


def test_the_gate_sees_every_field_of_a_record(cli, shrink):
    shrink(8)
    inner = [("half", "f2"), ("label", "U3"), ("when", "M8[s]")]
    records = np.zeros(50, np.dtype([("id", ">i8"), ("xyz", ">f4", (3,)), ("in", inner, (2,))], align=True))
    records["id"], records["xyz"] = np.arange(50), counting(50, 3)
    np.save("r.npy", records)
    fields = cli.json("stats r.npy --fail-on nan,inf")["tensors"][0]["fields"]
    assert list(fields) == ["id", "xyz", "in.half", "in.when"]
    for name in ("id", "xyz"):
        column = records[name].astype("f8")
        expected = column.max(), column.mean(), column.std()
        assert [fields[name][key] for key in ("max", "mean", "std")] == pytest.approx(expected)
    assert "r[in.half]" in cli("stats r.npy")
    for field, value, word in [("half", np.inf, "inf"), ("half", np.nan, "nan"), ("when", "NaT", "nan")]:
        spoilt = records.copy()
        spoilt["in"][field][49, 1] = value
        np.save("r.npy", spoilt)
        assert cli.json(f"stats r.npy --fail-on {word}", status=1)["tensors"][0][word] == 1
        assert f"{word} in r[in.{field}]" in cli.err


@pytest.mark.parametrize("dtype", [dtype_named("float8_e4m3fn"), [("w", dtype_named("bfloat16"))]], ids=str)
def test_raw_bytes_do_not_pass_the_gate(dtype, cli):
    np.savez("a.npz", lost=np.zeros(3, dtype), words=np.array(["nan"]), fine=A)
    cli("stats a.npz")
    cli("stats a.npz --fail-on nan", status=2)
    assert "raw bytes" in cli.err and "lost" in cli.err
    cli("stats a.npz --fail-on nan --skip lost")


def test_fields_with_one_spelling_and_a_number_that_is_both(cli):
    records = np.zeros(1, [("a.b", "c8"), ("a", [("b", "f4")])])
    records["a.b"] = complex(np.inf, np.nan)
    np.save("r.npy", records)
    for word in ("nan", "inf"):
        cli(f"stats r.npy --fail-on {word}", status=1)
