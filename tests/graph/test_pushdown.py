"""Views of casts and joins, against numpy."""

import numpy as np
import pytest

import tensorcli as tc
from tensorcli.graph.node import leaves
from tensorcli.graph.pushdown import in_sequence, pushed
from tensorcli.graph.ruin import marks_of
from tensorcli.graph.tensor import tensor_of
from tensorcli.storage.sources import File
from tests.support import (
    counting,
    dtype_named,
    fingerprint,
    holds,
    random_index,
    random_shape_of,
    random_view,
)


def opened(array, name="a"):
    np.save(f"{name}.npy", array)
    return tc.open(f"{name}.npy")[name]


@pytest.fixture
def no_scratch(monkeypatch):
    monkeypatch.setenv("TMPDIR", "/nonexistent")


def random_step(rng, tensor, array):
    step = rng.choice(["slice", "permute", "reshape", "join", "join", "cast", "bits", "strides"])
    if step == "cast":
        dtype = rng.choice(["uint8", "int16", "int32", "float64"])
        limited = np.nan_to_num(array.astype("f8")).round()
        if dtype != "float64":
            return tensor.cast(dtype, lossy=True), np.clip(
                limited, np.iinfo(dtype).min, np.iinfo(dtype).max
            ).astype(dtype)
        return tensor.cast(dtype, lossy=True), array.astype(dtype)
    if step in ("slice", "permute", "reshape") or not array.ndim or not array.size:
        return random_view(rng, step, tensor, array)
    if step == "join":
        axis = int(rng.integers(array.ndim))
        picks = [
            (slice(None),) * axis + (slice(int(rng.integers(2)), None, int(by)),)
            for by in rng.choice([1, -1, 2], 3)
        ]
        return tc.concatenate([tensor[i] for i in picks], axis), np.concatenate(
            [array[i] for i in picks], axis
        )
    tensor, array = tc.concatenate([tensor[:1], tensor[1:]]).contiguous(), np.ascontiguousarray(array)
    if not tensor.whole:
        return tensor, array
    if step == "bits":
        widths = [n for n in (1, 2, 4) if array.shape[-1] * array.itemsize % n == 0]
        dtype = f"int{8 * rng.choice(widths)}"
        return tensor.view_dtype(dtype), array.view(dtype)
    strides = rng.integers(0, array.size // 4 + 1, 2).tolist()  # they may overlap, or run along a diagonal
    shape = (3, 2) if 2 * strides[0] + strides[1] < array.size else (1, 1)
    windows = np.lib.stride_tricks.as_strided(array, shape, [n * array.itemsize for n in strides])
    return tensor.with_layout(tc.Layout(tensor.dtype, shape, strides, 0)), windows


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("seed", "unit"), [(0, 2), (1, 8), (2, 4096)])
def test_any_view_of_any_graph(seed, unit, shrink):
    shrink(unit)
    rng = np.random.default_rng(seed)
    for number in range(200):
        array = counting(*rng.choice([1, 2, 3, 4, 6], rng.integers(1, 4)), dtype="int32")
        tensor = opened(array, f"in{number}")
        for _ in range(rng.integers(2, 8)):
            if array.size < 600:
                tensor, array = random_step(rng, tensor, array)
        tc.save(tensor, f"{number}.npy")
        holds(f"{number}.npy", array)
        assert fingerprint(tensor.numpy()) == fingerprint(array)
        assert tc.diff(tc.Bundle({"x": tensor}), tc.open(f"{number}.npy")).equal


@pytest.mark.parametrize("seed", range(3))
def test_a_value_that_a_view_drops_is_never_refused(seed, no_scratch):
    rng = np.random.default_rng(seed)
    for number in range(60):
        places, axis = counting(4, 6, 5, dtype="int64"), int(rng.integers(3))
        shape = random_shape_of(rng, places.size)
        steps = rng.permutation(len(shape)).tolist()
        index = random_index(rng, np.empty(shape).transpose(steps).shape)
        kept = places.reshape(shape).transpose(steps)[index]
        values = np.where(np.isin(places, kept), places, 1000)
        parts = opened(values, f"in{number}").split(axis, sections=[1, -1])
        joined = tc.concatenate([part.cast("uint8") for part in parts], axis)
        tc.save(joined.reshape(shape).permute(steps)[index], f"{number}.npy")
        holds(f"{number}.npy", kept.astype("u1"))


@pytest.mark.parametrize("dtype", ["float16", "float4_e2m1fn", "float6_e3m2fn"])
@pytest.mark.parametrize("unit", [4, 4096])
def test_columns_of_bits_are_refused_just_where_they_hold_a_ruined_value(dtype, unit, no_scratch, shrink):
    shrink(unit)
    rng = np.random.default_rng(0)
    for number in range(10):
        values, column = np.ones((9, 48), "f4"), int(rng.integers(48))
        values[rng.integers(9), column] = 1e9
        tensor = opened(values, f"in{number}")
        ours, mended = (tensor.cast(dtype, lossy).view_dtype("uint8") for lossy in (False, True))
        bits = tensor.cast(dtype).dtype.bits
        ruined = set(range(column * bits // 8, ((column + 1) * bits - 1) // 8 + 1))
        kept = rng.permutation(ours.shape[1])[:12].tolist()
        views = {f"{at}": ours[:, at] for at in kept}
        if ruined.isdisjoint(kept):
            tc.save(views, f"{number}.safetensors")
            expected = mended.numpy()
            holds(f"{number}.safetensors", {f"{at}": expected[:, at] for at in kept})
        else:
            with pytest.raises(tc.Refusal, match="cannot hold"):
                tc.save(views, f"{number}.safetensors")


def test_a_refusal_under_many_reshaped_transposes_comes_at_once():
    values = np.ones((7, 5), "f4")
    values[3, 3] = 1e9
    tensor = opened(values).cast("float16")
    for _ in range(30):
        tensor = tensor.permute().reshape((7, 5))
    with pytest.raises(tc.Refusal, match="cannot hold"):
        tensor.permute().numpy()


def test_one_column_of_a_cast_reads_that_column(no_scratch, monkeypatch):
    matrix = opened(array := counting(64, 8192))
    real, read = File.read_runs, []
    monkeypatch.setattr(File, "read_runs", lambda *a: read.append(len(a[1]) * a[2]) or real(*a))
    tc.save(matrix.cast("bfloat16")[:, 77], "column.npy")
    assert np.load("column.npy").tobytes() == array[:, 77].astype(dtype_named("bfloat16")).tobytes()
    assert sum(read) == 64 * 4


@pytest.mark.parametrize("groups", [1, 3, (6, 12, 18)])
def test_rows_that_are_joined_and_split_again_are_plain_ranges(groups, no_scratch):
    whole, rule = opened(counting(36, 5)), tc.Rule(groups=groups)
    tc.save(tc.split(tc.Bundle({"w": whole}), tc.Cut(2), rule).as_bundles(), "two{i}.npy")
    joined = tc.concat([tc.open(f"two{i}.npy") for i in range(2)], rule)
    thirds = tc.split(joined, tc.Cut(3), rule).as_bundles()
    direct = tc.split(tc.Bundle({"w": whole}), tc.Cut(3), rule).as_bundles()
    for third, expected in zip(thirds, direct):
        (tensor,) = third.values()
        assert np.array_equal(tensor.numpy(), expected["w"].numpy())
        assert groups != 1 or all(part.unbroken for part in in_sequence(tensor))
        assert sum(leaf.nbytes for part in in_sequence(tensor) for leaf in leaves(part)) == tensor.nbytes


@pytest.mark.parametrize("between", ["nothing", "transpose", "cast", "reverse"])
def test_six_hundred_nested_joins(between, no_scratch):
    row = opened(counting(1, 700))
    tensor, array = row[:, :2], counting(1, 2)
    for number in range(600 if between != "cast" else 200):
        width = array.shape[1]
        tensor = tc.concatenate([tensor, row[:, number // 2 : number // 2 + width].cast(tensor.dtype)])
        array = np.concatenate([array, counting(1, 700)[:, number // 2 : number // 2 + width]])
        if between == "transpose":
            tensor, array = tensor.permute(), array.T
        elif between == "reverse":
            tensor, array = tensor[::-1], array[::-1]
        elif between == "cast":
            tensor = tensor.cast("int32").cast("float32")
    tc.save({"x": tensor}, "out.safetensors")
    holds("out.safetensors", {"x": array})
    assert tc.stats({"x": tensor})["x"].max == array.max()
    assert len(pushed(tensor).storage.inputs) <= 601


def test_joins_that_no_view_can_pass_are_refused_past_a_depth():
    tensor = opened(counting(6, 35))
    for number in range(80):
        tensor = tc.concatenate([tensor[:, 1:], tensor[:, :1]], 1).reshape([(7, 30), (6, 35)][number % 2])
    with pytest.raises(tc.Refusal, match="the limit is 32"):
        tc.save(tensor, "out.npy")


@pytest.mark.parametrize("dtype", ["float4_e2m1fn", "float6_e3m2fn"])
def test_views_of_packed_casts_and_joins(dtype, no_scratch, shrink):
    shrink(2)
    array = np.random.default_rng(0).choice([0, 0.5, -1, 1.5, 2, -3, 4, 6], (8, 24)).astype("f4")
    array[:, 5] = 1e9
    small = opened(array).cast(dtype)
    joined = tc.concatenate([small[:, 8:], small[::-1, :4]], 1)
    expected = np.concatenate([array[:, 8:], array[::-1, :4]], 1)
    assert np.array_equal(joined.cast("float32").permute()[1::2].numpy(), expected.T[1::2])
    assert np.array_equal(small.cast("float32")[:, ::2].numpy(), array[:, ::2])
    tc.save({"x": joined[2:]}, "x.safetensors")
    assert np.array_equal(tc.open("x.safetensors")["x"].numpy().astype("f4"), expected[2:])


def test_a_node_that_pushes_no_view_down_takes_any_view(shrink):
    shrink(2)
    array = counting(20, 30)
    marks = tensor_of(marks_of(opened(array).cast("uint8")))
    for number, index in enumerate([np.s_[:], np.s_[7:], np.s_[::-2, 5:9]]):
        tc.save(marks[index], f"{number}.npy")
        assert np.array_equal(np.load(f"{number}.npy") != 0, array[index] > 255)


def test_nodes_and_bundles_are_frozen():
    tensor = opened(counting(4)).cast("float16")
    for value, field in ((tensor.storage, "inputs"), (tc.open("a.npy"), "metadata")):
        with pytest.raises(AttributeError, match="never changes"):
            setattr(value, field, ())
