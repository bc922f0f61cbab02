import math

import numpy as np
import pytest

import tensorcli as tc
from tests.support import TAGS, dtype_named, noise, save_tensors


def stats_of(array):
    np.save("a.npy", array)
    return tc.stats(tc.open("a.npy").tensors)["a"]


def check(stats, array):
    wide = abs(array.astype("complex128")) if array.dtype.kind == "c" else array.astype("float64")
    finite = wide[np.isfinite(array if array.dtype.kind == "c" else wide)]
    nan = int(np.isnan(array if array.dtype.kind == "c" else wide).sum())
    inf = int(np.isinf(array if array.dtype.kind == "c" else wide).sum())
    assert (stats.nan, stats.inf, stats.zeros) == (nan, inf, (finite == 0).sum())
    scale = abs(finite).max() or 1
    expected = finite.min(), finite.max(), (finite / scale).mean() * scale, (finite / scale).std() * scale
    assert stats[1:5] == pytest.approx(expected, rel=1e-9, abs=1e-12 * scale)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", TAGS.values())
def test_random_bits_of_every_dtype(name, shrink):
    shrink(16)
    array = noise(np.random.default_rng(0), (50, 61), dtype_named(name))
    array = array.view("uint8") > 99 if name == "bool" else array
    save_tensors("a.safetensors", {"a": array})
    tensor = tc.open("a.safetensors")["a"]
    check(tc.stats({"a": tensor})["a"], array)
    check(tc.stats({"a": tensor.permute()[::-2]})["a"], array.T[::-2])


def test_large_means_and_float16_stay_accurate():
    rng = np.random.default_rng(0)
    far = 1e12 + rng.standard_normal(1_500_000)
    assert stats_of(far).std == pytest.approx((far - 1e12).std(), rel=1e-6)
    halves = (60000 + 1000 * rng.standard_normal(700_000)).clip(0, 65000).astype(">f2")
    check(stats_of(halves), halves)


def test_nothing_finite_and_nothing_at_all():
    assert stats_of(np.array([math.nan, math.inf, -math.inf]))[:8] == (0, None, None, None, None, 0, 1, 2)
    assert stats_of(np.zeros((0, 3)))[:8] == (0, None, None, None, None, 0, 0, 0)
    assert stats_of(np.array(["text"])).mean is None


def test_negative_zero_constants_0d_and_exact_integers():
    assert stats_of(np.array([0.0, -0.0, 1])).zeros == 2
    assert stats_of(np.full(1000, 0.1))[3:5] == (0.1, 0)
    assert stats_of(np.array(5.0))[:5] == (1, 5, 5, 5, 0)
    assert stats_of(np.array([2**63 - 1, 2**53 + 1]))[1:3] == (2**53 + 1, 2**63 - 1)


def test_the_histogram_is_exact_when_small_and_close_when_sampled():
    values = np.random.default_rng(0).standard_normal(1 << 21)
    assert list(stats_of(values[:5000]).histogram) == np.histogram(values[:5000])[0].tolist()
    values[::2] += 9  # a sample at even steps would see only these
    assert stats_of(values).histogram == pytest.approx(np.histogram(values)[0], abs=len(values) / 100)


@pytest.mark.skipif(np.finfo("longdouble").maxexp <= 1024, reason="a long double is a float64 here")
def test_long_doubles_past_float64_are_refused(cli):
    np.save("a.npy", np.array([1, "1e400"], "longdouble"))
    cli.refuses("stats a.npy", "a.npy", "tensor 'a'", "beyond the range of float64")


@pytest.mark.parametrize(("first", "dtype"), [(2**62, "i8"), (-(2**63), ">i8"), (2**64 - 1000, "u8")])
def test_large_integers_keep_their_spread(first, dtype, shrink):
    shrink(8)
    for steps in (np.arange(3), np.random.default_rng(0).integers(1000, size=5000)):
        stats = stats_of(np.array([first + int(step) for step in steps], dtype))
        assert (stats.std, stats.mean) == pytest.approx((steps.std(), first + steps.mean()), rel=1e-12)
        assert sum(stats.histogram) == len(steps) and stats.histogram[5]
    assert stats_of(np.array([-(2**63), 2**63 - 1])).std == 2.0**63
