import os

import numpy as np
import pytest

from tests.support import config_of, counting, dtype_named, files_in, holds, save_folder, save_tensors

A = counting(8, 6)
RULES = """
[[rule]]
tensors = "*.qkv"
axis = 1
groups = [4, 4, 16]
[[rule]]
tensors = "*.out"
axis = 0
"""


@pytest.fixture(autouse=True)
def inputs(in_empty_folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/nonexistent")
    np.save("a.npy", A)
    save_tensors("m.safetensors", {"w": A, "b": A[0], "steps": np.arange(3)})


def test_a_conversion_writes_once_and_keeps_the_rest_of_the_model(cli):
    weights = {f"old.{n}.{part}": A + n + ord(part) for n in range(2) for part in "qkv"}
    config = {"model_type": "toy", "dtype": "float32"}
    save_folder("m", {"model.safetensors": weights, "config.json": config, "tokenizer.json": {}})
    cli(
        "convert m --rename old.*=new.* then concat -t {p}.{part} --from q,k,v --as {p}.qkv"
        " then cast --dtype bf16 --max-shard-size 300 -o out/"
    )
    fused = {f"new.{n}.qkv": np.concatenate([weights[f"old.{n}.{p}"] for p in "qkv"]) for n in range(2)}
    holds("out", {name: array.astype(dtype_named("bfloat16")) for name, array in fused.items()})
    assert config_of("out")["dtype"] == "bfloat16" and len(files_in("out")) == 5


def test_two_ranks_become_four(cli):
    save_tensors("whole.safetensors", {"l.qkv": counting(5, 24), "l.out": A, "norm": A[1]})
    with open("tp.toml", "w") as file:
        file.write(RULES)
    cli("split whole.safetensors -n 2 --rules tp.toml -o two{i}.safetensors")
    cli("concat two{i}.safetensors --rules tp.toml then split -n 4 --rules tp.toml -o four{i}.safetensors")
    groups = [np.split(group, 4, 1) for group in np.split(counting(5, 24), [4, 8], 1)]
    for i in range(4):
        qkv = np.concatenate([shares[i] for shares in groups], 1)
        holds(f"four{i}.safetensors", {"l.qkv": qkv, "l.out": A[2 * i : 2 * i + 2], "norm": A[1]})


def test_only_the_last_split_makes_files_and_later_stages_act_on_each_part(cli):
    np.save("y.npy", np.arange(8))
    cli("split a.npy --axis 1 --into l,r then split -n 2 then view -T -o {i}.npz")
    holds("1.npz", {"a.l": A[4:, :3].T, "a.r": A[4:, 3:].T})
    record = cli("split a.npy y.npy --into train,test then convert -o {part}.npz --json")
    holds("test.npz", {"a": A[4:], "y": np.arange(4, 8)})
    assert record.count("\n") == 1 and '"written": ["train.npz", "test.npz"]' in record
    cli("split a.npy -n 2 then concat a.npy -o more{i}.npy")
    holds("more1.npy", np.concatenate([A[4:], A]))
    cli.refuses("split a.npy -n 2 then view y.npy then view -o {stem}{i}.npy", "{i}")


def test_every_result_goes_on_and_a_source_comes_after(cli):
    np.save("b.npy", -A)
    cli("view a.npy b.npy -T then concat --axis 1 then view --slice :2 then convert b.npy -o out.npz")
    holds("out.npz", {"a": np.concatenate([A.T, -A.T], 1)[:2], "b": -A})
    cli("view m.safetensors -t w -T then convert -x steps then cast --dtype f16 --in-place")
    holds("m.safetensors", {"w": A.T.astype("f2"), "b": A[0].astype("f2")})


def test_a_stage_sees_what_a_file_would_have_held(cli):
    cli("view a.npy -T then view --shape -1 -o flat.npy")
    holds("flat.npy", A.T.reshape(-1))
    cli("view a.npy --shape -1 --slice 1:5 then view --dtype int64 -o wide.npy")
    holds("wide.npy", A.reshape(-1)[1:5].view("i8"))
    cli("view a.npy -T then view --slice 1: -o still.tview")
    narrow = {"w": A.astype("f2"), "router": A[0]}
    save_folder("mixed", {"model.safetensors": narrow, "config.json": {"model_type": "toy"}})
    cli("cast mixed --dtype f32 then cast --dtype f16 -o all.safetensors")
    holds("all.safetensors", {name: array.astype("f2") for name, array in narrow.items()})


def test_a_chain_may_end_in_any_look(cli):
    np.save("t.npy", A.T[1:].astype("i2"))
    lead = "cast a.npy --dtype int16 then view -T --slice 1: then"
    assert cli.json(f"{lead} info")["tensors"][0]["shape"] == [5, 8]
    assert cli.json(f"{lead} show")["tensors"][0]["values"] == A.T[1:].tolist()
    assert cli.json(f"{lead} stats")["tensors"][0]["mean"] == pytest.approx(A.T[1:].mean())
    assert cli.json(f"{lead} hash")["tensors"][0]["sha256"] == cli.json("hash t.npy")["tensors"][0]["sha256"]
    assert cli.json(f"{lead} diff t.npy")["equal"] and not cli.json(f"{lead} diff a.npy", status=1)["equal"]
    assert cli.json(f"{lead} verify")["ok"] and cli.json(f"{lead} share")["identical"] == []
    assert "cannot hold" in cli("view a.npy --dtype int32 then cast --dtype int8 then verify", status=2)


def test_the_table_has_the_rows_of_each_stage(cli):
    lines = cli("convert m.safetensors -t w then view -T then cast --dtype f16").splitlines()
    stages = [line for line in lines if line.startswith("stage")]
    assert stages == ["stage 1 (convert)", "stage 2 (view)", "stage 3 (cast)"]
    assert [line.split()[:2] for line in lines if line.startswith(("w ", "  -T"))] == [
        *[["w", "float32"]] * 2,
        ["-T", "float32"],
        ["w", "float16"],
    ]


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("view a.npy -o x.npy then stats", ["stage 1 (view)", "-o is an output option"]),
        ("view a.npy then cast --dtype f16 --in-place then view", ["stage 2 (cast)", "--in-place"]),
        ("view a.npy --json then stats", ["stage 1 (view)", "--json"]),
        ("hash a.npy then view -o x.npy", ["stage 1 (hash)", "only looks"]),
        ("share a.npy then view -o x.npy", ["stage 1 (share)", "put it last"]),
        ("view a.npy then diff", ["stage 2 (diff)", "two sources"]),
        ("view a.npy then split -n 3 then view -o {i}.npy", ["stage 2 (split)", "--uneven"]),
        ("view a.npy then cast -o x.npy", ["stage 2 (cast)", "--dtype"]),
        ("view a.npy then view --raw f32 -o x.npy", ["stage 2 (view)", "names none"]),
        ("view then view a.npy", ["stage 1 (view)", "no SOURCE"]),
        ("view - then concat - -o x.npy", ["only once"]),
        ("view a.npy then cats", ["did you mean cast"]),
        ("view a.npy then", ["nothing"]),
        (
            "cast m.safetensors --dtype bool then cast --dtype int8 then view -o x.npz",
            ["stage 1 (cast): m.safetensors: tensor", "--lossy", "--skip"],
        ),
        (
            "view a.npy --slice ::2 then view -T --shape -1 -o x.npy",
            ["stage 2 (view)", "tensorcli view a.npy --slice ::2 then view -T --reshape -1 -o x.npy"],
        ),
    ],
)
def test_a_refusal_names_its_stage(line, phrases, cli):
    cli.refuses(line, *phrases)


def test_then_may_be_a_value_or_a_file(cli):
    save_tensors("t.safetensors", {"then": A, "else": A[0]})
    cli("convert t.safetensors -qt then then view -t then -T --format npy -o then")
    assert np.array_equal(np.load("then"), A.T)
    assert cli("view ./then -T then diff a.npy") == cli("diff -- then then") == ""
    cli.refuses("info a.npy then", "./then")


def test_underflow_is_judged_on_what_is_kept_unless_the_whole_is_sound(cli):
    faint = np.full(100_000, 1e-9, "f4")
    np.save("sound.npy", np.r_[faint, 1].astype("f4"))
    np.save("ruined.npy", np.r_[faint * 20, 2**-20].astype("f4"))
    cli("cast sound.npy --dtype f16 then view --slice :9 -o zeros.npy")
    holds("zeros.npy", np.zeros(9, "f2"))
    cli("cast ruined.npy --dtype f16 then view --slice -1: -o last.npy")
    holds("last.npy", np.array([2**-20], "f2"))
    cli.refuses("cast ruined.npy --dtype f16 then split -n 11 -o {i}.npy", "stage 1 (cast)", "of its norm")


@pytest.mark.parametrize(
    ("line", "read", "spilled"),
    [
        ("view big.npy --slice :64 -o x.npy", 1 / 4, 0),
        ("cast big.npy --dtype f16 then view --slice :,7 -o x.npy", 1 / 4096, 0),
        ("cast big.npy --dtype f16 then split -n 16 --axis 1 -o {i}.npy", 1, 0),
        ("concat big.npy big.npy then split -n 4 -o {i}.npy", 2, 0),
        ("view big.npy -o -", 1, 0),
        ("cast big.npy --dtype f16 -o - --format raw", 1.5, 0.5),
        ("view big.npy -o - --format npz", 2, 1),
        ("view stored.npz -o x.npy", 2, 0),
    ],
)
def test_a_dry_run_says_what_it_would_cost(line, read, spilled, cli):
    np.save("big.npy", big := counting(256, 4096))
    np.savez("stored.npz", big=big)
    before = set(os.listdir())
    last = cli(f"{line} --dry-run").splitlines()[-1]
    assert set(os.listdir()) == before
    units = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20}
    words = [amount.split() for amount in last.removeprefix("in all: ").split(", ")]
    told = {way: float(number) * units[unit] / big.nbytes for number, unit, way, *_ in words}
    assert (told["read"], told["spilled"]) == pytest.approx((read, spilled), rel=0.01)
