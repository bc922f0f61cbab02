import json
import re
from pathlib import Path

import numpy as np
import pytest

import tensorcli as tc
from tests.support import (
    config_of,
    counting,
    dtype_named,
    holds,
    load,
    save_checkpoint,
    save_folder,
    save_tensors,
)

BF16 = dtype_named("bfloat16")


def stack(prefix, count):
    return {f"{prefix}.{n}.{part}": counting(6, 6) + n for n in range(count) for part in ("attn", "mlp")}


WEIGHTS = {
    "model.embed_tokens.weight": counting(10, 6),
    **stack("model.layers", 4),
    "lm_head.weight": counting(10, 6),
}
CONFIG = {"model_type": "toy", "dtype": "float32", "num_hidden_layers": 4, "vocab_size": 10, "hidden_size": 6}
CONFIG |= {"tie_word_embeddings": False, "max_window_layers": 4}
WAYS_OUT = ("--config", "--no-side-files")


def model(weights=WEIGHTS, **config):
    save_folder("m", {"model.safetensors": weights, "config.json": CONFIG | config})
    return CONFIG | config


@pytest.mark.parametrize(
    "line", ["m -o out/", "m/model.safetensors -o out/", "m --in-place", "m/model.safetensors --in-place"]
)
def test_a_cast_sets_every_dtype_but_those_of_the_quantisation(line, cli):
    def config(dtype):
        nested = {
            "text_config": {"torch_dtype": dtype, "inner": {"dtype": dtype}},
            "other": {"dtype": "int8"},
        }
        return CONFIG | {
            "dtype": dtype,
            "torch_dtype": dtype,
            **nested,
            "quantization_config": {"dtype": "float32"},
        }

    model(**config("float32"))
    cli(f"cast {line} --dtype bf16")
    assert list(config_of("out" if "-o" in line else "m").items()) == list(config("bfloat16").items())


def test_the_dtype_is_that_of_most_weights_and_one_that_a_loader_can_build(cli):
    model()
    for options, dtype in {
        "-t lm_head.weight --dtype f16": "float32",
        "--skip lm_head.weight --dtype f16": "float16",
    }.items():
        cli(f"cast m {options} -o out/ -f")
        assert config_of("out")["dtype"] == dtype
    cli("cast m --dtype float8_e4m3fn -o out/ -f")
    assert config_of("out") == CONFIG


def test_a_dtype_that_differs_on_purpose_changes_only_with_a_cast(cli):
    model(dtype="bfloat16")
    cli("convert m -o out/")
    assert Path("out/config.json").read_bytes() == Path("m/config.json").read_bytes()
    cli("cast m --dtype float32 --in-place")
    assert config_of("m") == CONFIG


def test_each_tower_has_its_own_dtype(cli):
    model(
        WEIGHTS | {"visual.w": counting(3)},
        vision_config={"dtype": "float32"},
        text_config={"dtype": "float32"},
    )
    cli("cast m --skip 'visual.*' --dtype f16 -o out/")
    assert [config_of("out")[f"{part}_config"]["dtype"] for part in ("vision", "text")] == [
        "float32",
        "float16",
    ]


def test_mixed_weights_get_a_dtype_where_none_was_named_and_an_indexs_follows(cli):
    save_checkpoint("m", [{"a": counting(2)}, {"b": counting(9)}], {"dtype": "float32"})
    cli("cast m --skip a --dtype f16 --in-place")
    assert (
        config_of("m")["dtype"] == "float16"
        and "float32" not in Path("m/model.safetensors.index.json").read_text()
    )


def test_a_variant_leaves_the_shared_config_alone(cli):
    model()
    save_tensors("m/model.fp16.safetensors", {name: array.astype("f2") for name, array in WEIGHTS.items()})
    cli("cast m/model.fp16.safetensors --dtype bf16 --in-place")
    assert config_of("m") == CONFIG
    cli.refuses("convert m/model.fp16.safetensors -x '*.3.*' --in-place", "also that of model.safetensors")


def test_float32_in_a_narrower_model_stays_unless_it_is_picked(cli):
    biases = 5 + counting(64) / 1000
    weights = {"w": counting(20, 20).astype(BF16), "router.bias": biases}
    save_folder(".", {"m/model.safetensors": weights, "m/config.json": {}, "bare.safetensors": weights})
    for line, kept in {
        "m": True,
        "m/model.safetensors": True,
        "m -t '*'": False,
        "bare.safetensors": False,
    }.items():
        cli(f"cast {line} --dtype f16 -o out.safetensors -f")
        holds(
            "out.safetensors",
            {"w": weights["w"].astype("f2"), "router.bias": biases if kept else biases.astype("f2")},
        )
    cli("cast m --dtype f64 -o wide/")
    assert load("wide")["router.bias"].dtype == "f8"


def test_the_layer_count_follows_with_its_lists(cli):
    config = model(layer_types=list("abcd"), eos_token_id=[1, 2, 3, 4], mlp_only_layers=[0])
    cli("convert m -x 'model.layers.{2..3}.*' --rename 'model.*=*' -o out/")
    assert config_of("out") == config | {"num_hidden_layers": 2, "layer_types": list("ab")}
    renumber = "convert m -x '*.1.*' --rename '*.3.*=*.1.*' -o moved/"
    cli.refuses(renumber, "mlp_only_layers", *WAYS_OUT)
    cli(f"{renumber} --config mlp_only_layers=[0]")
    assert config_of("moved") == config | {"num_hidden_layers": 3, "layer_types": list("adc")}


def test_added_layers_are_counted(cli):
    model()
    save_tensors(
        "more.safetensors", {name: array for name, array in stack("model.layers", 5).items() if ".4." in name}
    )
    cli("convert more.safetensors m -o out/")
    assert config_of("out")["num_hidden_layers"] == 5
    save_tensors("odd.safetensors", {"model.layers.4.mtp": counting(2)})
    cli.refuses("convert m odd.safetensors -o odd/", "another kind of layer")


def test_an_encoder_and_a_decoder_of_one_depth(cli):
    weights = stack("encoder.block", 3) | stack("decoder.block", 3)
    save_folder(
        "m", {"model.safetensors": weights, "config.json": {"num_layers": 3, "num_decoder_layers": 3}}
    )
    cli("convert m -x 'decoder.block.2.*' -o out/")
    assert config_of("out") == {"num_layers": 3, "num_decoder_layers": 2}
    save_folder("m", {"config.json": {"num_layers": 3}})
    cli.refuses("convert m -x 'encoder.block.2.*' -o one/", "decoder.block.* has 3 layers", *WAYS_OUT)
    cli("convert m -x '*.block.2.*' -o both/")
    assert config_of("both") == {"num_layers": 2}


def test_t5s_decoder_gets_the_count_that_it_had_by_default(cli):
    weights = stack("encoder.block", 3) | stack("decoder.block", 3)
    save_folder("m", {"model.safetensors": weights, "config.json": {"model_type": "t5", "num_layers": 3}})
    for half, counts in {"encoder": (2, 3), "decoder": (3, 2)}.items():
        cli(f"convert m -x '{half}.block.2.*' -o {half}/")
        assert (config_of(half)["num_layers"], config_of(half)["num_decoder_layers"]) == counts
    cli("""convert m -x 'decoder.*' --config 'architectures=["T5EncoderModel"]' -o alone/""")
    assert config_of("alone")["num_layers"] == 3


def test_a_layer_of_another_kind_needs_more_than_a_count(cli):
    model(WEIGHTS | {"model.layers.0.dense": counting(1)}, first_k_dense_replace=1)
    line = "convert m -x '*.0.*' --rename '*.3.*=*.0.*' -o out/"
    cli.refuses(f"{line} --config num_hidden_layers=3", "another kind")
    cli(f"{line} --config first_k_dense_replace=0")
    assert config_of("out")["num_hidden_layers"] == 3


def test_the_generation_config_follows(cli):
    files = {
        "config.json": {"decoder_layers": 3, "eos_token_id": 9},
        "model.safetensors": stack("decoder.layers", 3),
    }
    generation = {"alignment_heads": [[0, 4], [1, 5], [2, 6]], "eos_token_id": 9}
    save_folder("m", files | {"generation_config.json": generation})
    cli("convert m -x '*.1.*' --rename '*.2.*=*.1.*' --config eos_token_id=0 --in-place")
    assert json.loads(Path("m/generation_config.json").read_text()) == {
        "alignment_heads": [[0, 4], [1, 6]],
        "eos_token_id": 0,
    }


def test_the_hints_work(cli):
    model()
    cli("view m -t '*.mlp' --slice :3 --config hidden_size=3 -o thin/")
    assert "contradict" not in cli.err
    cli.refuses("convert m -x '*.2.*' -o out/")
    cli(f"convert m -x '*.2.*' -o out/ {re.search(r'--rename [^ ,]+', cli.err)[0]}")
    assert config_of("out")["num_hidden_layers"] == 3
    cli.refuses("convert m -x lm_head.weight -o base/")
    cli(f"convert m -x lm_head.weight -o base/ {re.search(r'as it is: ([^)]+)', cli.err)[1]}")
    assert config_of("base") == CONFIG and "because of --config" in cli.err


def test_a_layer_that_the_config_never_counted_may_go(cli):
    config = model(num_hidden_layers=3)
    cli("convert m -x '*.3.*' -o out/")
    assert config_of("out") == config


def test_the_vocabulary_follows(cli):
    config = model(pad_token_id=7)
    cli("view m -t '*.weight' --slice :8 -o out/")
    assert config_of("out") == config | {"vocab_size": 8}
    cli.refuses("view m -t '*.weight' --slice :7 -o less/", "pad_token_id")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("convert -x '*.1.*'", "model.layers.1 is missing"),
        ("convert --rename '*.3.*=*.7.*'", "model.layers.3 is missing"),
        ("convert -x '*.layers.*'", "nothing is left"),
        ("convert -x '*.3.mlp'", "model.layers.3.mlp"),
        ("convert -x lm_head.weight", "lm_head.weight"),
        ("convert -t '*.layers.*'", "embed_tokens"),
        ("view -t lm_head.weight --slice :8", "vocab_size"),
        ("view -t '*.weight' -T", "vocab_size"),
        ("view -t '*.mlp' --slice :3", "hidden_size"),
        ("share --tie model.layers.1.mlp=model.layers.0.mlp --discard", "model.layers.1.mlp"),
    ],
)
def test_what_is_not_certain_is_refused_with_the_ways_out(line, cause, cli):
    model()
    cli.refuses(f"{line} m -o out/", "config.json would contradict", cause, *WAYS_OUT)
    if " -t '*.layers" not in line:
        cli.refuses(f"{line} m/model.safetensors --in-place", cause)
    cli(f"{line} m --no-side-files -o alone/")
    cli(f"{line} m --config num_hidden_layers=3 --config vocab_size=9 -o out/")
    assert config_of("out") == CONFIG | {"num_hidden_layers": 3, "vocab_size": 9}


def test_what_a_loader_can_do_without(cli):
    model(WEIGHTS | {"model.layers.0.rotary.inv_freq": counting(3)})
    cli("share m -x '*.inv_freq' --tie lm_head.weight=model.embed_tokens.weight -o tied/")
    assert config_of("tied") == CONFIG | {"tie_word_embeddings": True}
    cli("share tied --untie -o both/")
    cli("convert both -x lm_head.weight -o headless/")
    assert "lm_head.weight" not in load("headless")


def test_the_parts_of_a_split_keep_the_whole_config_and_join_under_it(cli):
    model()
    cli("split m -t '*' -n 2 -o rank{i}/")
    cli("cast rank1 --dtype f32 --in-place")
    cli("concat rank{i} -o whole/")
    assert config_of("rank0") == config_of("rank1") == config_of("whole") == CONFIG
    holds("whole", WEIGHTS)
    cli("split m -t '*' -n 3 --uneven -o third{i}/")
    cli.refuses("concat third0 third1 -o some/", "vocab_size is 10")


@pytest.mark.parametrize("with_weights", [True, False])
def test_a_lent_config_is_checked_too(with_weights, cli):
    model()
    if not with_weights:
        Path("m/model.safetensors").unlink()
    save_tensors("tuned.safetensors", {name: array.astype(BF16) for name, array in WEIGHTS.items()})
    cli("convert tuned.safetensors --side-files m -o out/")
    assert config_of("out") == CONFIG | {"dtype": "bfloat16"}
    cli.refuses("convert tuned.safetensors -x '*.1.*' --side-files m -o gap/", "num_hidden_layers")
    cli.refuses("view tuned.safetensors -t '*embed*' --slice :8 --side-files m -o cut/", "vocab_size")


def test_a_config_is_not_lent_to_another_models_weights(cli):
    model()
    save_tensors("other.safetensors", {"lora_A": counting(2, 6)})
    cli.refuses("convert other.safetensors --side-files m -o out/", "other names and other shapes", *WAYS_OUT)
    save_tensors("prefixed.safetensors", {f"module.{name}": array for name, array in WEIGHTS.items()})
    cli("convert prefixed.safetensors --side-files m -o out/")
    assert "may not load" in cli.err


def test_settings(cli):
    model()
    cli("convert m --config a.b=[1,null] --config name=x=y --config 'model_type=\"7\"' --in-place")
    assert config_of("m") == CONFIG | {"a": {"b": [1, None]}, "name": "x=y", "model_type": "7"}
    cli.refuses("convert m --config tie_word_embeddings=False -o out/", "JSON")
    cli.refuses("convert m --config vocab_size.x=1 -o out/", "not a section")
    cli.refuses("convert m --config a..b=1 -o out/", "not a key")
    cli.refuses("convert m --config oops -o out/", "KEY=VALUE")


def test_a_config_as_people_save_it(cli):
    model()
    Path("m/config.json").write_bytes('\ufeff{\r\n"dtype": "float32", "é": Infinity}\r\n'.encode())
    tc.save(tc.cast(tc.open("m"), "f16"), "out/")
    assert config_of("out") == {"dtype": "float16", "é": np.inf}
    Path("m/config.json").write_text('{"dtype": "float32",}')
    cli("convert m -o copy/")
    assert Path("copy/config.json").read_text() == '{"dtype": "float32",}'
    cli.refuses("cast m --dtype f16 -o cast/", "m/config.json", "not valid JSON", "--no-side-files")
