"""Any input gives a result or our own error, and for safetensors, the official reader's verdict."""

import itertools
import json
import random
import re
from pathlib import Path

import pytest
import safetensors

import tensorcli as tc
from fuzz.parsers import NAMES, check, prepare
from tests.support import entry, safetensors_bytes

TOKENS = [
    b"0",
    b"-1",
    b"1.5",
    b"9" * 25,
    b"null",
    b"true",
    b"[]",
    b"{}",
    b'""',
    b"()",
    b"None",
    b"'a'",
    b"[[0]]",
]
VALUES = [
    0,
    -1,
    1,
    2**62,
    2**70,
    1.5,
    None,
    True,
    "",
    "\0",
    "\ud800",
    "F4",
    "float4_e2m1fn",
    [],
    [0],
    [[]],
    {},
]


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, how = rng.randrange(len(data) or 1), rng.randrange(5)
        if how == 0:
            del data[at : rng.choice([at + 1, None])]
        elif how == 1 and (words := list(re.finditer(rb"\d+|'[^']*'|\([^()]*\)", bytes(data)))):
            start, end = rng.choice(words).span()
            data[start:end] = rng.choice(TOKENS)[: end - start].ljust(end - start)
        else:
            data[at : at + 1] = bytes([rng.choice([0, 1, 127, 255, rng.randrange(256)])])
    return bytes(data)


def mutate_json(rng, value):
    """One value somewhere inside is replaced or removed, so the text still parses."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_json(rng, value[key])
    return value


@pytest.mark.parametrize("parser", NAMES)
def test_mutated_bytes(parser):
    rng, seeds = random.Random(0), prepare()[parser]
    assert all(check(parser, seed) for seed in seeds)
    assert {check(parser, mutate_bytes(rng, rng.choice(seeds))) for _ in range(1500)} == {True, False}


@pytest.mark.parametrize("parser", ["safetensors", "tview", "index"])
def test_mutated_json(parser):
    rng, (seed,), outcomes = random.Random(0), prepare()[parser], set()
    end = 8 + int.from_bytes(seed[:8], "little") if parser == "safetensors" else None
    for _ in range(1500):
        text = json.dumps(mutate_json(rng, json.loads(seed[8:end] if end else seed))).encode()
        outcomes.add(check(parser, len(text).to_bytes(8, "little") + text + seed[end:] if end else text))
    assert outcomes == {True, False}


# Each layout comes twice, since the second time it is looked up and not worked out.
TWINS = {
    "__metadata__": {"k": "v"},
    **{f"a{n}": entry("U8", [2, 1], 2 * n, 2 * n + 2) for n in range(2)},
    **{f"b{n}": entry("U8", [], 4 + n, 5 + n) for n in range(2)},
    **{f"c{n}": {**entry("F32", [0], 6, 6), "extra": [1]} for n in range(2)},
}
LOOKALIKES = [b"2.0", b"2e0", b"1.0", b"0.0", b"-0", b"02", b"false", b"NaN", b"1e999", b'"2"', b'"\\ud800"']
LOOKALIKES += [b'"\\ud83d\\ude00"', b'"u8"', b'"\t"', b"2", b"[2]", b'{"0":2}', *TOKENS]


def verdicts(data):
    Path("x.safetensors").write_bytes(data)
    try:
        ours = {name: list(tensor.shape) for name, tensor in tc.open("x.safetensors").tensors.items()}
    except tc.TensorError:
        ours = None
    try:
        return ours, {name: found["shape"] for name, found in safetensors.deserialize(data)}
    except safetensors.SafetensorError:
        return ours, None


def test_any_one_value_changed_gets_the_official_verdict():
    text, accepted = json.dumps(TWINS).encode(), set()
    values = [
        *re.finditer(rb'"[^"]*"(?!:)(?=[,}])|(?<![a-zA-Z\d])\d+|"[a-z]\d?"', text),
        *re.finditer(rb"\[.*?\]", text),
    ]
    for value, other in itertools.product(values, LOOKALIKES):
        changed = text[: value.start()] + other + text[value.end() :]
        ours, official = verdicts(safetensors_bytes(changed, bytes(6)))
        assert ours == official, changed
        accepted.add(ours is not None)
    assert accepted == {True, False}


def test_mutated_safetensors_get_the_official_verdict():
    rng, sound = random.Random(0), safetensors_bytes(TWINS, bytes(6))
    for _ in range(1500):
        as_json = safetensors_bytes(mutate_json(rng, json.loads(json.dumps(TWINS))) or {}, bytes(6))
        for data in (mutate_bytes(rng, sound), as_json):
            ours, official = verdicts(data)
            assert ours == official, data
