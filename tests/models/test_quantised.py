"""A result is right if dequantising it, by the scheme's own formula, gives what numpy makes of the values."""

import json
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
    metadata_of,
    noise,
    random_index,
    random_shape_of,
    save_checkpoint,
    save_folder,
    save_tensors,
)

FP8, BF16 = dtype_named("float8_e4m3fn"), dtype_named("bfloat16")
RNG = np.random.default_rng(0)


def fp8(*shape):
    return RNG.integers(1, 16, shape).astype("f4").astype(FP8)


def scales(*shape, dtype="f4"):
    return np.array(RNG.random(shape) + 1e-3, dtype)


def nibbles(packed, axis, order=range(8)):
    """Lowest bits first."""
    words, count = np.moveaxis(packed, axis, -1).astype("i8"), packed.itemsize * 2
    values = np.stack([words >> 4 * at & 15 for at in list(order)[:count]], -1)
    return np.moveaxis(values.reshape(*words.shape[:-1], -1), -1, axis)


def spread(scale, shape, blocks=None):
    """One scale for each value. Missing axes are the last, and a block is the power of two that fits."""
    scale = scale.astype("f8").reshape(
        (1,) * len(shape) if scale.size == 1 else scale.shape + (1,) * (len(shape) - scale.ndim)
    )
    for axis, (count, length) in enumerate(zip(scale.shape, shape)):
        if count not in (1, length):
            block = blocks[axis] if blocks else next(2**n for n in range(20) if -(-length // 2**n) == count)
            scale = scale.repeat(block, axis).take(range(length), axis)
    return scale


def scaled(t, layer="l", blocks=None):
    scale = next(
        t[name] for role in ("weight_scale", "weight_scale_inv", "SCB") if (name := f"{layer}.{role}") in t
    )
    weight = t[f"{layer}.weight"]
    return weight.astype("f8") * spread(scale, weight.shape, blocks)


def nvfp4(t):
    return (
        nibbles(t["l.weight"], -1) * t["l.weight_scale"].astype("f8").repeat(16, -1) * t["l.weight_scale_2"]
    )


def mlx(t):
    return nibbles(t["l.weight"], -1) * t["l.scales"].repeat(32, -1) + t["l.biases"].repeat(32, -1)


def gptq(t):
    groups = t["l.g_idx"]
    return (nibbles(t["l.qweight"], 0) - nibbles(t["l.qzeros"], 1)[groups] - 1) * t["l.scales"][groups]


def awq(t):
    weight, zeros = (nibbles(t[name], 1, [0, 4, 1, 5, 2, 6, 3, 7]) for name in ("l.qweight", "l.qzeros"))
    return (weight - zeros.repeat(16, 0)) * t["l.scales"].repeat(16, 0)


def mxfp4(t):
    return (nibbles(t["l_blocks"], -1) * 2.0 ** t["l_scales"][..., None]).reshape(
        *t["l_scales"].shape[:-1], -1
    )


def words(*shape, dtype="i4"):
    return noise(RNG, shape, dtype)


# Each: its tensors with the weight first, its formula, and the axes that it can be cut on.
SCHEMES = {
    "tensor": (
        {"l.weight": fp8(8, 12), "l.weight_scale": scales(), "l.input_scale": scales(1)},
        scaled,
        (0, 1),
    ),
    "channel": ({"l.weight": fp8(8, 12), "l.weight_scale": scales(8, 1)}, scaled, (0, 1)),
    "block": ({"l.weight": fp8(16, 32), "l.weight_scale_inv": scales(2, 4)}, scaled, (0, 1)),
    "int8": (
        {"l.weight": words(8, 8, dtype="i1"), "l.SCB": scales(8), "l.weight_format": np.uint8(0)},
        scaled,
        (0, 1),
    ),
    "nvfp4": (
        {"l.weight": words(4, 32, dtype="u1"), "l.weight_scale": fp8(4, 4), "l.weight_scale_2": scales()},
        nvfp4,
        (0, 1),
    ),
    "mlx": (
        {"l.weight": words(4, 8, dtype="u4"), "l.scales": scales(4, 2), "l.biases": scales(4, 2)},
        mlx,
        (0, 1),
    ),
    "gptq": (
        {
            "l.qweight": words(4, 16),
            "l.qzeros": words(2, 2),
            "l.scales": scales(2, 16),
            "l.g_idx": np.arange(32, dtype="i4") % 2,
        },
        gptq,
        (1,),
    ),
    "awq": ({"l.qweight": words(32, 2), "l.qzeros": words(2, 2), "l.scales": scales(2, 16)}, awq, (0, 1)),
    "mxfp4": (
        {"l_blocks": words(2, 4, 2, 16, dtype="u1"), "l_scales": counting(2, 4, 2, dtype="u1")},
        mxfp4,
        (0, 1, 2),
    ),
}
OPAQUE = {
    "torchao": {"l._weight_qdata": fp8(4, 4), "l._weight_scale": scales(4, 1)},
    "eetq": {"l.weight": words(4, 4, dtype="i1"), "l.weight_scales": scales(4)},
    "bitsandbytes": {
        "l.weight": counting(8, 1).astype(BF16),
        "l.weight.absmax": scales(2),
        "l.weight.quant_map": scales(16),
        "l.weight.quant_state.bitsandbytes__nf4": words(9, dtype="u1"),
    },
    "int4": {
        "l.weight_packed": words(4, 4),
        "l.weight_scale": scales(4, 2),
        "l.weight_shape": np.array([4, 32]),
    },
}
UNITS = {name: tensors for name, (tensors, _, _) in SCHEMES.items()} | OPAQUE


@pytest.mark.parametrize("scheme", UNITS)
def test_a_cast_leaves_a_unit_alone_and_refuses_a_part_of_it(scheme, cli):
    unit = UNITS[scheme]
    weight, companion, *_ = unit
    save_tensors("m.safetensors", unit | {"norm": counting(3)})
    for pick in ("", "-t '*'"):
        cli(f"cast m.safetensors {pick} --dtype f16 -o out.safetensors -f")
        holds("out.safetensors", unit | {"norm": counting(3, dtype="f2")})
        assert "--as-stored" in cli.err
    for source in (f"m.safetensors -t {weight}", f"m.safetensors -t {companion}", f"m.safetensors::{weight}"):
        cli.refuses(f"cast {source} --dtype f32 -o part.safetensors", weight, companion, "--as-stored")
    cli(f"cast m.safetensors -t {companion} --dtype f64 --as-stored -o part.safetensors")
    assert load("part.safetensors")[companion].dtype == "f8"


def test_what_only_sounds_like_a_unit_is_cast(cli):
    plain = dict.fromkeys(
        ["l.weight", "l.weight_scale", "l.scales", "logit_scale", "input_scale", "x_scale"], counting(2)
    )
    save_tensors("m.safetensors", plain | {"x": counting(2, dtype="u1")})
    cli("cast m.safetensors --dtype f16 -o out.safetensors")
    holds("out.safetensors", dict.fromkeys(plain, counting(2, dtype="f2")) | {"x": counting(2, dtype="u1")})


@pytest.mark.parametrize("scheme", UNITS)
def test_picks_renames_and_shards_keep_it_together(scheme, cli):
    unit = UNITS[scheme]
    weight, companion, *_ = unit
    save_tensors("m.safetensors", unit | {"a": counting(1), "z": counting(1)})
    cli(f"convert m.safetensors -t {weight} --rename {weight}=k{weight[1:]} -o out.safetensors")
    holds("out.safetensors", {f"k{name[1:]}": array for name, array in unit.items()})
    cli("convert m.safetensors --max-shard-size 1 -o out/")
    assert sorted(len(load(shard)) for shard in Path("out").glob("*.safetensors")) == [1, 1, len(unit)]
    for options in (f"-x {companion}", f"-x {weight}", f"--rename {companion}=other"):
        cli.refuses(f"convert m.safetensors {options} -o part.safetensors", "one unit", "--as-stored")
    cli(f"convert m.safetensors -t {companion} -o scales.safetensors")
    holds("scales.safetensors", {companion: unit[companion]})


def test_what_names_a_layer_follows_it(cli):
    def described(*layers):
        return json.dumps({"version": 1, "layers": {layer: {"format": "float8_e4m3fn"} for layer in layers}})

    tensors = {
        f"{layer}.{n}": a
        for layer in "qk"
        for n, a in {"weight": fp8(2, 2), "weight_scale": scales(2, 1)}.items()
    }
    metadata = {"_quantization_metadata": described("q", "k"), "q.weight": "about q"}
    save_tensors("m/model.safetensors", tensors | {"head.weight": counting(2)}, metadata)
    save_folder("m", {"config.json": {"quantization_config": {"ignore": ["head", "re:.*gate"]}}})
    cli("convert m --rename '*=net.*' -x 'k.*' -o out/")
    expected = {"format": "pt", "_quantization_metadata": described("net.q"), "net.q.weight": "about q"}
    assert metadata_of("out/model.safetensors") == expected
    assert config_of("out") == {"quantization_config": {"ignore": ["net.head", "re:.*gate"]}}
    cli("concat m -t {part}.weight --from q,k --as qk.weight -o fused.safetensors")
    assert metadata_of("fused.safetensors")["_quantization_metadata"] == described("qk")


@pytest.mark.parametrize("pick", ["weight", "everything"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_split_and_concat_carry_the_scales_or_refuse(scheme, pick, cli):
    unit, values, axes = SCHEMES[scheme]
    weight = next(iter(unit))
    save_tensors("m.safetensors", unit)
    for axis in range(unit[weight].ndim):
        options = f"{f'-t {weight}' * (pick == 'weight')} --axis {axis}"
        if axis not in axes:
            cli.refuses(
                f"split m.safetensors -n 2 {options} -o r{{i}}.safetensors -f", "cannot follow", "--as-stored"
            )
            continue
        cli(f"split m.safetensors -n 2 {options} -o r{{i}}.safetensors -f")
        for rank, expected in enumerate(np.split(values(unit), 2, axis)):
            assert np.array_equal(values(load(f"r{rank}.safetensors")), expected)
        cli(f"concat r{{i}}.safetensors {options} -o back.safetensors -f")
        holds("back.safetensors", unit)
        cli(f"split m.safetensors -n 2 {options} -o parts.safetensors -f")
        cli(f"concat parts.safetensors -t {{n}}.{{part}} --from 0,1 --axis {axis} -o back.safetensors -f")
        holds("back.safetensors", unit)


@pytest.mark.parametrize("scheme", OPAQUE)
@pytest.mark.parametrize("line", ["split -n 2", "view --slice :2", "concat m.safetensors"])
def test_a_packing_that_cannot_be_cut_is_refused(scheme, line, cli):
    save_tensors("m.safetensors", OPAQUE[scheme])
    line = f"{line} m.safetensors -t {next(iter(OPAQUE[scheme]))} -o out.safetensors"
    cli.refuses(line, "packing", "--as-stored")
    cli(f"{line} --as-stored" if "concat" not in line else f"{line} --as-stored -t '*'")


def test_the_block_size_is_the_configs_or_the_power_of_two_that_fits(cli):
    unit = {"l.weight": fp8(192, 300), "l.weight_scale_inv": scales(2, 3)}
    save_folder(".", {"m.safetensors": unit, "m/model.safetensors": unit})
    save_folder("m", {"config.json": {"quantization_config": {"weight_block_size": [96, 100]}}})
    for source, blocks, wrong in (("m.safetensors", (128, 128), 96), ("m", (96, 100), 128)):
        cli.refuses(f"split {source} --at {wrong} -o r{{i}}.safetensors -f", f"inside a block of {blocks[0]}")
        cli(f"split {source} --at {blocks[0]} -o r{{i}}.safetensors -f")
        assert np.array_equal(
            scaled(load("r1.safetensors"), "l", blocks), scaled(unit, "l", blocks)[blocks[0] :]
        )
    save_tensors("odd.safetensors", {"l.weight": fp8(384, 4), "l.weight_scale_inv": scales(4, 1)})
    cli.refuses("split odd.safetensors -n 2 -o r{i}.safetensors -f", "not known")


def test_groups_fusing_and_stacking(cli):
    tensors = {}
    for layer, rows in {"q": 32, "k": 16, "v": 16}.items():
        tensors |= {f"{layer}.weight": fp8(rows, 12), f"{layer}.weight_scale_inv": scales(rows // 8, 2)}
    save_tensors("m.safetensors", tensors)
    cli("concat m.safetensors -t {part}.weight --from q,k,v --as l.weight -o fused.safetensors")
    assert np.array_equal(
        scaled(load("fused.safetensors")), np.concatenate([scaled(tensors, p) for p in "qkv"])
    )
    cli("split fused.safetensors -n 2 --groups 32,16,16 -o r{i}.safetensors")
    halves = [np.split(scaled(tensors, layer), 2)[1] for layer in "qkv"]
    assert np.array_equal(scaled(load("r1.safetensors")), np.concatenate(halves))
    cli("concat r{i}.safetensors --groups 32,16,16 -o back.safetensors")
    holds("back.safetensors", load("fused.safetensors"))
    cli("concat m.safetensors -t {part}.weight --from k,v --stack --as l.weight -o stacked.safetensors")
    assert np.array_equal(scaled(load("stacked.safetensors")), np.stack([scaled(tensors, p) for p in "kv"]))


def test_weights_with_one_scale_each_stack_but_do_not_fuse(cli):
    tensors = {
        f"{layer}.{n}": a
        for layer in "qk"
        for n, a in {"weight": fp8(4, 4), "weight_scale": scales()}.items()
    }
    save_tensors("m.safetensors", tensors | {"v.weight": fp8(4, 4)})
    line = "concat m.safetensors -t {part}.weight --as l.weight -o out.safetensors"
    cli.refuses(f"{line} --from q,k", "q.weight_scale", "each part has its own")
    cli.refuses(f"{line} --from q,v", "not quantised alike")
    cli(f"{line} --from q,k --stack")
    assert np.array_equal(scaled(load("out.safetensors")), np.stack([scaled(tensors, p) for p in "qk"]))


def test_the_rotary_permutation_and_a_packed_weights_rows(cli):
    for scheme in ("channel", "mlx"):
        unit, values, _ = SCHEMES[scheme]
        rows, width = unit["l.weight"].shape
        save_tensors("m.safetensors", unit)
        steps = f"--shape -1,2,{width} --permute 1,0,2 --reshape -1,{width}"
        cli(f"view m.safetensors {steps} -o out.safetensors -f")
        assert np.array_equal(values(load("out.safetensors")), values(unit)[np.r_[0:rows:2, 1:rows:2]])
    cli.refuses("view m.safetensors -T -o t.safetensors", "last axis")


def test_random_views_give_the_right_values_or_are_refused():
    rng, right = np.random.default_rng(1), 0
    shapes = [
        ((8, 8), (8,)),
        ((8, 12), (8, 1)),
        ((12, 10), (3, 3)),
        ((2, 8, 16), (2, 2, 4)),
        ((4, 6, 2), (4,)),
        ((6, 4), ()),
    ]
    for number in range(600):
        shape, scale_shape = shapes[number % len(shapes)]
        unit = {"l.weight": fp8(*shape), "l.weight_scale": scales(*scale_shape)}
        expected, steps = scaled(unit), []
        for kind in rng.choice(["slice", "permute", "reshape"], rng.integers(1, 4)):
            if kind == "slice":
                index = random_index(rng, expected.shape)
                texts = (
                    f"{i.start}:{i.stop}:{i.step}" if isinstance(i, slice) else str(i) for i in index[:-1]
                )
                expected, text = expected[index], ",".join([*texts, "..."])
            elif kind == "permute":
                order = rng.permutation(expected.ndim).tolist()
                expected, text = expected.transpose(order), str(order)
            else:
                new = random_shape_of(rng, expected.size)
                expected, text = expected.reshape(new), str(list(new))
            steps.append(tc.Step(str(kind), text))
        save_tensors("m.safetensors", unit)
        try:
            viewed = tc.view(tc.open("m.safetensors"), steps)
        except tc.TensorError as error:
            assert "cannot follow" in str(error) and scale_shape
            continue
        got = {name: tensor.numpy() for name, tensor in viewed.items()}
        assert not expected.size or np.array_equal(scaled(got), expected), (shape, scale_shape, steps)
        right += 1
    assert right > 300  # over half: refusing everything would not pass


def test_a_unit_across_shards(cli):
    unit = SCHEMES["block"][0]
    save_checkpoint(
        "m", [{"l.weight": unit["l.weight"]}, {"l.weight_scale_inv": scales(2, 4), "n": counting(2)}]
    )
    first, second = sorted(Path("m").glob("*.safetensors"))
    cli(f"cast {second} --dtype f16 -t n --in-place")
    cli(f"cast {second} --dtype bf16 -o out.safetensors")
    assert load("out.safetensors")["l.weight_scale_inv"].dtype == "f4"
    for line in ("view --slice ::-1 --in-place", "cast -t l.weight --dtype bf16 -o w.safetensors"):
        cli.refuses(f"{line} {first}", "only a part", "name the folder")
    cli(f"convert {first} -o copy.safetensors")


def test_equal_scales_that_are_tied_go_with_their_own_weights(cli):
    shared = scales(2, 2)
    tensors = {
        "a.weight": fp8(8, 8),
        "a.weight_scale": shared,
        "b.weight": fp8(8, 8),
        "b.weight_scale": shared,
    }
    save_tensors("m.safetensors", tensors)
    cli("share m.safetensors --dedupe -t '*' --in-place")
    for picked, other in ("ab", "ba"):
        cli(f"view m.safetensors -t {picked}.weight -T -o out.safetensors -f")
        assert np.array_equal(scaled(load("out.safetensors"), picked), scaled(tensors, picked).T)
        assert np.array_equal(scaled(load("out.safetensors"), other), scaled(tensors, other))


def test_fused_experts_with_float4_in_int8(cli):
    unit = {"e.up_proj": words(2, 4, 32, dtype="i1"), "e.up_proj_scale_inv": scales(2, 4, 2)}
    unit["e.up_proj_activation_scale"] = scales(2)
    save_tensors("m.safetensors", unit)
    cli("split m.safetensors -t e.up_proj -n 2 -o r{i}.safetensors")
    holds("r1.safetensors", {name: array[1:] for name, array in unit.items()})
    cli.refuses("view m.safetensors -t e.up_proj --permute 0,2,1 -o out.safetensors", "last axis")


def test_a_join_invents_no_blocks(cli):
    for rank in (0, 1):
        save_tensors(f"r{rank}.safetensors", {"l.weight": fp8(8, 4), "l.weight_scale": scales(8, 1)})
    cli.refuses("concat r{i}.safetensors --axis 1 -o out.safetensors", "each part has its own")
    for width, count in ((128, 1), (256, 2)):
        unit = {"l.weight": fp8(256, width), "l.weight_scale_inv": np.ones((2, count), "f4")}
        save_tensors("m.safetensors", unit)
        cli("split m.safetensors -n 2 --axis 1 -o r{i}.safetensors -f")
        cli("concat r{i}.safetensors --axis 1 -o back.safetensors -f")
        holds("back.safetensors", unit)


def test_a_datasets_columns_are_no_unit(cli):
    columns = {
        "weight": np.arange(4, dtype="i4"),
        "scale": np.arange(4, dtype="i4"),
        "image_scale": scales(4),
    }
    np.savez("d.npz", image_data=words(4, 3, dtype="u1"), **columns)
    cli("split d.npz -n 2 -o d{i}.npz")
    holds("d1.npz", {name: array[2:] for name, array in load("d.npz").items()})


def test_a_tie_takes_the_scales_along(cli):
    unit = SCHEMES["channel"][0]
    save_tensors("m.safetensors", unit | {"plain.weight": counting(8, 12)})
    cli("share m.safetensors --tie head.weight=l.weight -o tied.safetensors")
    cli("split tied.safetensors -t l.weight -n 2 -o r{i}.safetensors")
    cli("share r1.safetensors --untie -o out.safetensors")
    assert np.array_equal(scaled(load("out.safetensors"), "head"), scaled(unit)[4:])
    cli.refuses("share m.safetensors --tie l.weight=plain.weight --discard -o bad.safetensors", "no scales")
