"""Casts agree bit for bit with numpy and ml_dtypes wherever they do not refuse."""

import math
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors

import tensorcli as tc
from tensorcli.engine.loops.casting import convert
from tensorcli.kernel.dtypes import parse_dtype
from tests.support import TAGS, dtype_named, entry, fingerprint, holds, noise, safetensors_bytes

TARGETS = [*TAGS.values(), "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "complex128"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")


def cast(values, target, lossy=False):
    bits = values.view(f"u{values.itemsize}" if values.itemsize <= 8 else "V16")
    return convert(bits, parse_dtype(values.dtype.name), parse_dtype(target), lossy).view(dtype_named(target))


def survives(values, target):
    """Which values a cast keeps: the rule, worked out apart from the code under test."""
    exact, dtype = values.astype("float64"), dtype_named(target)
    if dtype.kind in "biu":
        low, high = (0, 1) if target == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return (exact == np.floor(exact)) & (exact >= low) & (exact < float(high + 1))
    after = values.astype(dtype).real.astype("float64")
    if values.dtype.kind in "iu":
        return after == exact
    kept = (np.isnan(after) == np.isnan(exact)) & (np.isinf(after) == np.isinf(exact))
    halfway = {"float4_e2m1fn": 7, "float6_e2m3fn": 7.75, "float6_e3m2fn": 30}.get(target)
    return kept & (abs(exact) < halfway) if halfway else kept


@pytest.mark.parametrize("source", ["float16", "bfloat16", "int16", "uint16", "float32", "float64"])
def test_all_16_bit_values_and_a_sample_of_wider_ones(source):
    rng, every = np.random.default_rng(0), np.arange(65536, dtype="uint16")
    if source in ("float32", "float64"):
        values = np.concatenate([noise(rng, (9999,), source), every.view("float16").astype(source) * 1.0001])
    else:
        values = every.view(dtype_named(source))
    for target in TARGETS:
        good = survives(values, target)
        assert fingerprint(cast(values[good], target)) == fingerprint(
            values[good].astype(dtype_named(target))
        )
        # Every ruined value is refused: those beside a kept one and a sample one by one, and the rest by
        # being exactly the values that --lossy has to change.
        bad = np.flatnonzero(~good)
        edges = [at for at in bad if good[at - 1] or good[(at + 1) % len(good)]]
        for at in [*edges[:20], *edges[-20:], *rng.permutation(bad)[:40]]:
            with pytest.raises(tc.Refusal, match="cannot hold"):
                cast(values[at : at + 1], target)
        assert fingerprint(cast(values, target, lossy=True)[good]) == fingerprint(cast(values[good], target))


@pytest.mark.parametrize("target", [n for n in TARGETS if "float" in n and dtype_named(n).itemsize <= 2])
def test_float32_at_and_beside_every_tie(target):
    high = np.arange(65536, dtype="uint32")[:, None] << 16
    low = np.uint32(
        [0, 1, 0xFFFF, *(tie + step for tie in (0x1000, 0x3000, 0x4000, 0x8000) for step in (-1, 0, 1))]
    )
    values = (high | low).reshape(-1).view("float32")
    values = values[np.isfinite(values) & survives(values, target)]
    assert fingerprint(cast(values, target)) == fingerprint(values.astype(dtype_named(target)))


@pytest.mark.parametrize("source", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("target", ["float32", "float16", "bfloat16"])
def test_a_lone_nan_stays_one_whatever_its_payload(source, target):
    ones = np.ones(100, dtype_named(source))
    for nan in (-1, np.iinfo(f"i{ones.itemsize}").max):
        values = ones.copy()
        values.view(f"i{ones.itemsize}")[37] = nan
        assert np.flatnonzero(np.isnan(cast(values, target))).tolist() == [37]


@pytest.mark.parametrize("source", ["float16", "bfloat16", "int16", "uint16"])
def test_exactly_the_ruined_values_are_marked(source):
    from tensorcli.engine.loops.casting import _store_and_mend

    values = np.arange(65536, dtype="uint16").view(dtype_named(source))
    for target in TARGETS:
        ruined = _store_and_mend(values, np.empty(65536, dtype_named(target)))
        assert np.array_equal(~survives(values, target), np.zeros(65536, bool) if ruined is None else ruined)


@pytest.mark.parametrize(
    ("values", "source", "target", "mended"),
    [
        ([2.5, 3.5, -1, 300, math.nan, math.inf], "float32", "uint8", [2, 4, 0, 255, 0, 255]),
        ([2.0**63, -1e30], "float64", "int64", [2**63 - 1, -(2**63)]),
        ([2.0**31], "float32", "int32", [2**31 - 1]),
        ([1e9, -1e9], "float32", "float16", [65504, -65504]),
        ([math.inf, -500], "float32", "float8_e4m3fn", [448, -448]),
        ([-1], "int64", "uint64", [0]),
        ([2**63], "uint64", "int64", [2**63 - 1]),
        ([2**53 + 1, 2**63 - 1], "int64", "float64", [2**53, 2**63]),
        ([2**64 - 1], "uint64", "float32", [2**64]),
        ([2**24 + 1], "int32", "float32", [2**24]),
        ([2, -1], "int8", "bool", [True, False]),
        ([1 + 2j], "complex64", "float32", [1]),
        ([1e300j], "complex128", "complex64", [1j * float(np.finfo("float32").max)]),
    ],
)
def test_what_is_refused_and_what_lossy_makes_of_it(values, source, target, mended):
    for value in values:
        with pytest.raises(tc.Refusal):
            cast(np.array([value], source), target)
    assert cast(np.array(values, source), target, lossy=True).tolist() == mended


def test_exact_extremes_are_kept():
    assert Fraction(cast(np.array([-(2**63)]), "float32").item()) == -(2**63)
    assert cast(np.array([-(2.0**63)]), "int64").tolist() == [-(2**63)]
    assert cast(np.array([True, False]), "bfloat16").tolist() == [1, 0]
    assert cast(np.array([3 + 0j]), "int8").tolist() == [3]


@pytest.mark.parametrize("source", [name for name in TARGETS if name.startswith("float8")])
def test_every_float8_value_widens_exactly(source):
    values = np.arange(256, dtype="uint8").view(dtype_named(source))
    assert fingerprint(cast(values, "float32")) == fingerprint(values.astype("float32"))


@pytest.mark.parametrize(
    ("name", "tag", "bits"), [("float4_e2m1fn", "F4", 4), ("float6_e3m2fn", "F6_E3M2", 6)]
)
@pytest.mark.parametrize("unit", [1, 1024])
def test_packed_floats_fill_bytes_from_the_lowest_bit(name, tag, bits, unit, cli, shrink):
    shrink(unit)
    codes = np.random.default_rng(0).integers(2**bits, size=(12, 37), dtype="uint8")
    values = codes.view(getattr(ml_dtypes, name)).astype("float32")
    packed = sum(int(code) << bits * at for at, code in enumerate(codes.flat)).to_bytes(
        444 * bits // 8, "little"
    )
    np.save("a.npy", np.asfortranarray(values))
    cli(f"cast a.npy --dtype {name} -o ours.safetensors")
    ((_, ours),) = safetensors.deserialize(Path("ours.safetensors").read_bytes())
    assert (ours["dtype"], ours["shape"], ours["data"]) == (tag, [12, 37], packed)

    Path("p.safetensors").write_bytes(safetensors_bytes({"w": entry(tag, [12, 37], 0, len(packed))}, packed))
    cli("cast p.safetensors --dtype float32 -o back.npy")
    holds("back.npy", values)
    cli("view p.safetensors --shape 3,148 --slice ::-1,4:12 -o v.safetensors")
    cli("concat v.safetensors v.safetensors --axis 1 -o twice.safetensors")
    cli("cast twice.safetensors --dtype float32 -o twice.npy")
    holds("twice.npy", np.tile(values.reshape(3, 148)[::-1, 4:12], 2))
