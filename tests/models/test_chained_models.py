"""A chain gives the model that its stages give when each is written to a folder."""

import shlex

import numpy as np
import pytest

import tensorcli as tc
from tensorcli.cli.app import run
from tests.support import config_of, counting, dtype_named, fingerprint, load, save_folder

RULES = '[[rule]]\ntensors = ["*_proj.weight", "embed_tokens.*", "lm_head.*"]\naxis = 0\n'
CONFIG = {"model_type": "toy", "dtype": "float32", "vocab_size": 40, "hidden_size": 8, "num_hidden_layers": 3}
SPLIT, MERGE = "split -n 2 --rules tp.toml", "concat r{i} --rules tp.toml"
TRIM = "view -t embed* -t lm_head* --slice :32"
TIE = "share m --tie lm_head.weight=embed_tokens.weight --discard"
FUSE = "-t {p}.{part}_proj.weight --from q,k --as {p}.qk.weight"


@pytest.fixture(autouse=True)
def models(in_empty_folder):
    layers = {f"layers.{n}.{p}_proj.weight": counting(8, 8) + n for n in range(3) for p in "qk"}
    weights = layers | {"embed_tokens.weight": counting(40, 8), "lm_head.weight": -counting(40, 8)}
    save_folder("m", {"model.safetensors": weights, "config.json": CONFIG | {"tie_word_embeddings": False}})
    fp8 = {
        "l.weight": counting(4, 8).astype(dtype_named("float8_e4m3fn")),
        "l.weight_scale_inv": counting(2, 4),
    }
    stated = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [2, 2]}}
    save_folder("q", {"model.safetensors": fp8, "config.json": stated})
    with open("tp.toml", "w") as file:
        file.write(RULES)
    assert run(shlex.split("split m -n 2 --rules tp.toml -q -o r{i}/")) == 0


@pytest.mark.parametrize(
    ("first", "second", "works"),
    [
        (TRIM.replace("view", "view m"), SPLIT, True),
        (MERGE, TRIM, True),
        (MERGE, "split -n 4 --rules tp.toml", True),
        (TIE, "share --untie", True),
        (TIE, "view -t embed* --slice :32", True),
        ("cast m --dtype float16", "cast --dtype float8_e4m3fn --lossy -t *proj*", True),
        ("convert m -x layers.2.*", "convert -x layers.1.*", True),
        ("convert q --as-stored --meta a=b", "convert --rename l.weight=k.weight", True),
        ("convert q --as-stored -x *scale*", "convert --rename l.*=k.*", True),
        ("view q -t l.weight -T", "convert --as-stored", True),
        (MERGE, "view -t *.q_proj.weight --slice :4", False),
        (f"concat m {FUSE}", "view -t *.qk.weight --slice :10", False),
        ("view m -t *.q_proj.weight --slice :4", SPLIT, False),
        ("view m -t *.q_proj.weight --slice :4", f"concat {FUSE}", False),
    ],
)
def test_a_chain_is_its_stages(first, second, works, cli):
    output, read = ("{i}/", "1") if second.startswith("split") else ("/", "")
    if not works:
        name, *options = shlex.split(second)
        lines = [
            [*shlex.split(first), "-o", "between/"],
            [name, "between", *options, "-o", f"staged{output}"],
        ]
        assert any(run(line) == 2 for line in lines)
        cli.capfd.readouterr()
        cli.refuses(f"{first} then {second} -o chained{output}", "would contradict")
        return
    cli(f"{first} -o between/")
    cli(f"{second} between -o staged{output}")
    cli(f"{first} then {second} -o chained{output}")
    assert config_of(f"chained{read}") == config_of(f"staged{read}")
    assert fingerprint(load(f"chained{read}")) == fingerprint(load(f"staged{read}"))


def test_the_parts_of_a_split_cannot_be_resized_unseen(cli):
    cli.refuses("split m -n 2 --rules tp.toml then view -t embed* --slice :5 -o v{i}/", "would contradict")


def test_a_later_stage_may_mend_a_contradiction(cli):
    cli("convert m -x layers.1.* then convert --rename layers.2.*=layers.1.* -o closed/")
    cli("view m -t embed* --slice :32 then view -t lm_head* --slice :32 -o trimmed/")
    assert (config_of("closed")["num_hidden_layers"], config_of("trimmed")["vocab_size"]) == (2, 32)
    np.savez("head.npz", **{"lm_head.weight": np.ones((40, 8), "f4")})
    cli("convert m -x lm_head.weight then convert head.npz -o replaced/")
    assert load("replaced")["lm_head.weight"].all()
    cli(f"concat m {FUSE} then split -t {{p}}.qk.weight --into q,k --as {{p}}.{{part}}_proj.weight -o back/")
    assert "new names" not in cli.err and fingerprint(load("back")) == fingerprint(load("m"))


def test_functions_compose_in_the_same_way():
    trimmed = tc.view(tc.open("m"), [tc.Step("slice", ":32")], tc.Pick(["embed*", "lm_head*"]))
    tc.save(tc.split(trimmed, tc.Cut(2), tc.load_rules("tp.toml")).as_bundles(), "v{i}/")
    assert config_of("v1")["vocab_size"] == 32
