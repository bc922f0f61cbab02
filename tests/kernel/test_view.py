import numpy as np
import pytest

from tensorcli.errors import Refusal
from tensorcli.kernel.dtypes import DTYPES, parse_dtype
from tensorcli.kernel.layout import Layout, dense
from tensorcli.kernel.view import permute, view_dtype, view_shape, view_slice
from tests.support import random_index, random_shape_of

F32, F4 = DTYPES["float32"], DTYPES["float4_e2m1fn"]


def over(memory, layout):
    dtype = np.dtype(layout.dtype.name)
    strides = [stride * dtype.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, dtype, memory, layout.offset if layout.numel else 0, strides)


def refusal(kernel, *arguments):
    with pytest.raises(Refusal) as caught:
        kernel(*arguments)
    return caught.value


@pytest.mark.parametrize("seed", range(10))
def test_random_chains_address_what_numpy_addresses(seed):
    rng, outcomes = np.random.default_rng(seed), set()
    memory = np.arange(4096, dtype="uint16")
    for _ in range(300):
        layout = dense(
            DTYPES["uint32"], tuple(int(n) for n in rng.choice([0, 1, 2, 3, 4, 4, 6], rng.integers(5)))
        )
        if layout.shape and rng.random() < 0.2:
            layout = layout._replace(strides=(0, *layout.strides[1:]))
        array = over(memory, layout)
        for step in rng.choice(["slice", "permute", "shape", "dtype"], 5):
            if step == "slice":
                index = random_index(rng, array.shape)
                layout, array = view_slice(layout, index), array[index]
            elif step == "permute":
                axes = rng.permutation(array.ndim).tolist()
                layout, array = permute(layout, axes), array.transpose(axes)
            elif step == "shape":
                shape = random_shape_of(rng, array.size)
                try:
                    array = np.reshape(array, shape, copy=False)
                except ValueError:
                    outcomes.add(refusal(view_shape, layout, shape).rule)
                else:
                    layout = view_shape(layout, shape)
            else:
                name = rng.choice(["uint8", "uint16", "uint32", "uint64"])
                try:
                    viewed = array.view(name)
                except ValueError:
                    outcomes.add(refusal(view_dtype, layout, DTYPES[name]).rule)
                    continue
                # numpy also allows strides and offsets that are not whole items; a layout cannot say those.
                steps = [layout.offset, *(s for s, n in zip(array.strides[:-1], array.shape) if n > 1)]
                if array.size and any(step % viewed.itemsize for step in steps):
                    assert refusal(view_dtype, layout, DTYPES[name]).rule == "divide-evenly"
                else:
                    layout, array = view_dtype(layout, DTYPES[name]), viewed
            assert layout.shape == array.shape
            assert np.array_equal(over(memory, layout), array)
            assert layout.contiguous == array.flags.c_contiguous
    assert outcomes == {"merge-axes", "last-stride", "divide-evenly", "dtype-rank"}


def test_the_byte_offset_is_never_scaled():
    """Paddle 3.3.1 scales it, and gives [4, 0, 5, 0]."""
    layout = view_dtype(view_slice(dense(DTYPES["int32"], (16,)), [slice(2, 4)]), DTYPES["int16"])
    assert over(np.arange(16, dtype="int32"), layout).tolist() == [2, 0, 3, 0]


@pytest.mark.parametrize(
    ("before", "asked", "after"),
    [((0, 3), (3, 0, 5), (3, 0, 5)), ((0, 3), (-1, 3), (0, 3)), ((), (1, 1), (1, 1)), ((1, 1), (), ())],
)
def test_empty_and_0d_shapes(before, asked, after):
    assert view_shape(dense(F32, before), asked).shape == after


@pytest.mark.parametrize(
    ("before", "asked", "rule"),
    [
        ((0, 3), (2, 2), "element-count"),
        ((6,), (4, -1), "element-count"),
        ((0, 3), (0, -1), "shape-form"),
        ((6,), (-1, -1), "shape-form"),
        ((6,), (-2, -3), "shape-form"),
        ((1,), (1,) * 65, "limit"),
        ((0,), (0, 2**62, 2**62), "limit"),
    ],
)
def test_impossible_shapes(before, asked, rule):
    assert refusal(view_shape, dense(F32, before), asked).rule == rule


def test_a_refused_merge_names_its_axes_and_strides():
    error = refusal(view_shape, Layout(F32, (2, 6, 1, 4), (96, 16, 7, 1)), (2, 24))
    assert error.numbers == {"axes": (1, 3), "strides": (16, 1)}


@pytest.mark.parametrize("index", [[3], [-4], [0, 0, 0], [..., ...], [slice(None, None, 0)]])
def test_impossible_indices(index):
    refusal(view_slice, dense(F32, (3, 2)), index)


@pytest.mark.parametrize("axes", [(0,), (0, 0), (0, 2), (0, 1, 2)])
def test_impossible_permutations(axes):
    refusal(permute, dense(F32, (3, 2)), axes)


def test_packed_values_go_to_bytes_and_back():
    packed = dense(F4, (2, 8))
    as_bytes = view_dtype(view_slice(packed, [..., slice(2, 6)]), DTYPES["uint8"])
    assert as_bytes[1:] == ((2, 2), (4, 1), 1)
    assert view_dtype(as_bytes, F4)[1:] == ((2, 4), (8, 1), 1)
    assert view_dtype(dense(DTYPES["uint8"], (3,)), DTYPES["float6_e2m3fn"]).shape == (4,)


@pytest.mark.parametrize("index", [[..., slice(1, 3)], [..., slice(0, 3)], [..., slice(0, 8, 2)], [0, 0]])
def test_no_cut_falls_inside_a_byte(index):
    assert refusal(view_slice, dense(F4, (2, 8)), index).rule == "whole-bytes"


def test_big_endian_views_give_the_values_of_their_twins_or_are_refused():
    big = dense(parse_dtype(">f4"), (4,))
    assert view_dtype(big, DTYPES["uint32"]).dtype == parse_dtype(">u4")
    assert refusal(view_dtype, big, DTYPES["uint16"]).rule == "byte-order"
    assert refusal(view_dtype, dense(parse_dtype(">c8"), (4,)), DTYPES["int64"]).rule == "byte-order"
