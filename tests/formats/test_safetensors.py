import json
from pathlib import Path

import numpy as np
import pytest
import safetensors

from tests.support import (
    TAGS,
    counting,
    dtype_named,
    entry,
    holds,
    metadata_of,
    safetensors_bytes,
    save_tensors,
)


def header_of(path):
    data = Path(path).read_bytes()
    length = int.from_bytes(data[:8], "little")
    return json.loads(data[8 : 8 + length]), 8 + length


def test_all_22_dtypes_survive_and_come_out_aligned(cli):
    widths = {tag: dtype_named(name).itemsize * 8 for tag, name in TAGS.items()}
    widths |= {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
    header, data = {}, b""
    for tag, bits in sorted(widths.items()):
        shape = [3] if bits >= 8 else [4]
        header[tag] = entry(tag, shape, len(data), len(data) + shape[0] * bits // 8)
        data += np.random.default_rng(bits).bytes(shape[0] * bits // 8)
    Path("a.safetensors").write_bytes(safetensors_bytes(header, data))
    cli("convert a.safetensors -o out.safetensors")
    before, after = (
        dict(safetensors.deserialize(Path(f"{p}.safetensors").read_bytes())) for p in ("a", "out")
    )
    assert len(before) == 22 and before == after
    written, start = header_of("out.safetensors")
    assert list(written) == list(header)
    assert all((start + e["data_offsets"][0]) % max(widths[tag] // 8, 1) == 0 for tag, e in written.items())


@pytest.mark.parametrize("metadata", [None, {}])
def test_legal_oddities(metadata, cli):
    header = {
        "late": {**entry("U8", [2], 1, 3), "extra": [1]},
        "": entry("U8", [], 0, 1),
        "none": entry("F32", [0, 4], 1, 1),
        "__metadata__": metadata,
    }
    Path("a.safetensors").write_bytes(safetensors_bytes(json.dumps(header, indent=1).encode(), b"\1\2\3"))
    cli("convert a.safetensors -o out.safetensors")
    holds("out.safetensors", {"late": np.uint8([2, 3]), "": np.array(1, "u1"), "none": counting(0, 4)})


def test_ties_are_told_from_metadata(cli):
    metadata = {"head": "w", "format": "w", "w": "w", "note": "héllo\n"}
    save_tensors("a.safetensors", {"w": counting(2)}, metadata)
    record = cli.json("info a.safetensors")
    assert record["aliases"] == {"head": "w"} and [t["name"] for t in record["tensors"]] == ["w"]
    assert [t["name"] for t in cli.json("info a.safetensors -t head")["tensors"]] == ["head"]
    cli("convert a.safetensors -o out.safetensors")
    assert metadata_of("out.safetensors") == metadata


ONE = json.dumps(entry("U8", [1], 0, 1))


@pytest.mark.parametrize(
    ("header", "size", "cause"),
    [
        ({"a": entry("U8", [4], 0, 4), "b": entry("U8", [4], 2, 6)}, 6, "overlap"),
        ({"a": entry("U8", [2], 0, 2), "b": entry("U8", [2], 4, 6)}, 6, "hole"),
        ({"a": entry("U8", [4], 0, 4)}, 5, "trailing"),
        ({"a": entry("U8", [4], 0, 4)}, 3, "truncated"),
        ({"a": entry("F32", [4], 0, 8)}, 8, "needs 16 bytes"),
        ({"a": entry("U8", [4], -4, 0)}, 0, "0 or more"),
        ({"a": entry("U8", [-1], 0, 0)}, 0, "0 or more"),
        ({"a": entry("F4", [3], 0, 2)}, 2, "inside a byte"),
        ({"a": entry("C128", [1], 0, 16)}, 16, "C128"),
        ({"a": 5}, 0, "must hold"),
        ({"__metadata__": {"step": 5}}, 0, "strings"),
        (b"{}\0\0", 0, "padded with NUL"),
        (b'{"\xff": 1}', 0, "not valid JSON"),
        (f'{{"a":{ONE},"a":{ONE}}}'.encode(), 1, "duplicate"),
    ],
)
def test_malformed_headers(header, size, cause, cli):
    Path("a.safetensors").write_bytes(safetensors_bytes(header, bytes(size)))
    cli.refuses("convert a.safetensors -o out.safetensors", "a.safetensors", cause)


def test_what_it_cannot_hold(cli):
    np.save("a.npy", counting(2, dtype="complex128"))
    cli.refuses("convert a.npy -o out.safetensors", "cannot hold complex128")
    np.save("__metadata__.npy", counting(2))
    cli.refuses("convert __metadata__.npy -o out.safetensors", "reserves")


def test_metadata_that_would_turn_into_a_tie_is_refused(cli):
    save_tensors("a.safetensors", {"w": counting(2)}, {"best": "v"})
    cli.refuses("convert a.safetensors --meta label=w -o out.safetensors", "as a tie")
    cli.refuses("convert a.safetensors --rename w=v --max-shard-size 1 -o out/", "as a tie")


def test_a_rewrite_in_place_aligns_the_data(cli):
    header = json.dumps({"w": entry("F64", [2], 0, 16)}).encode().ljust(101)
    Path("a.safetensors").write_bytes(safetensors_bytes(header, counting(2, dtype="f8").tobytes()))
    cli("cast a.safetensors --dtype f32 --in-place")
    assert header_of("a.safetensors")[1] % 8 == 0
