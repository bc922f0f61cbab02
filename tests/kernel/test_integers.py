import numpy as np
import pytest

import tensorcli as tc
from tests.support import counting, holds

A = counting(6, 20)


@pytest.fixture
def t():
    np.save("a.npy", A)
    return tc.open("a.npy")["a"]


CALLS = {
    "reshape": (lambda t, n: t.permute().reshape([n(3), n(40)]), A.T.reshape(3, 40)),
    "an array": (lambda t, n: t.view_shape(np.array([n(5), n(24)])), A.reshape(5, 24)),
    "one size": (lambda t, n: t.reshape(n(120)), A.ravel()),
    "index": (lambda t, n: t[n(5), n(1) : n(19) : n(3)], A[5, 1:19:3]),
    "permute": (lambda t, n: t.permute(np.array([n(1), n(0)])), A.T),
    "num": (lambda t, n: t.split(n(1), num=n(4))[3], A[:, 15:]),
    "sections": (lambda t, n: t.split(sections=np.array([n(4), n(2)]))[1], A[4:]),
    "concatenate": (lambda t, n: tc.concatenate([t, t], n(1)), np.hstack([A, A])),
    "layout": (lambda t, n: t.with_layout(tc.Layout(t.dtype, (n(2),), (n(100),), n(8))), A.ravel()[2::100]),
    "at": (lambda t, n: cut(t, tc.Cut(at=np.array([n(5)]))), A[5:]),
    "size": (lambda t, n: cut(t, tc.Cut(size=n(4))), A[4:]),
    "rule": (lambda t, n: cut(t, tc.Cut(num=n(2)), tc.Rule(n(1), n(1), n(5))), A[:, 10:]),
    "groups": (lambda t, n: cut(t, tc.Cut(num=2), tc.Rule(groups=np.array([n(2), n(4)]))), A[[1, 4, 5]]),
    "offset": (lambda t, n: tc.open("a.npy", "float32", n(128))["a"], A.ravel()),
}


def cut(tensor, *how):
    return tc.split(tc.Bundle({"a": tensor}), *how).as_bundles()[-1]["a"]


@pytest.mark.parametrize("kind", [np.int64, np.uint8, np.array])
@pytest.mark.parametrize("call", CALLS)
def test_numpys_integers_make_a_file_that_numpy_loads(call, kind, t):
    make, expected = CALLS[call]
    _, shape, strides, offset = (result := make(t, kind)).layout
    assert {type(number) for number in (*shape, *strides, offset)} == {int}
    tc.save(result, "o.npy")
    holds("o.npy", expected)


@pytest.mark.parametrize("kind", [float, np.float32, bool, np.bool_, str, lambda n: np.array([n, n])])
@pytest.mark.parametrize("call", [call for call in CALLS if call != "one size"])
def test_other_kinds_are_refused_even_once_an_equal_integer_is_cached(call, kind, t):
    CALLS[call][0](t, int)
    with pytest.raises(tc.Refusal, match="whole number"):
        CALLS[call][0](t, kind)


def test_shares_and_names_may_be_arrays(t):
    assert cut(t, tc.Cut(ratio=np.array([0.5, 0.5]), into=np.array(["x", "y"]))).shape == (3, 20)


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "rule"),
    [
        ((121,), (1,), 0, "bounds"),
        ((120,), (1,), 1, "bounds"),
        ((2,), (-1,), 0, "bounds"),
        ((2, 2), (1,), 0, "stride-count"),
        ((-1,), (1,), 0, "negative-size"),
    ],
)
def test_a_layout_cannot_reach_its_neighbours(shape, strides, offset, rule, t):
    with pytest.raises(tc.Refusal) as refusal:
        t.with_layout(tc.Layout(t.dtype, shape, strides, offset))
    assert refusal.value.rule == rule


def test_a_number_is_not_written_where_a_header_needs_text(t):
    for what in (tc.with_metadata(tc.open("a.npy"), {"epoch": 3}), {np.int64(0): t}):
        with pytest.raises(tc.TensorError, match="are text"):
            tc.save(what, "o.safetensors")
