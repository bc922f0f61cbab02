import hashlib
from pathlib import Path

import numpy as np
import pytest

from tests.support import counting, dtype_named, holds, load, noise

RECORD = np.dtype([("id", "u1"), ("xyz", ">f4", (3,)), ("inner", [("t", "<f8"), ("tag", "S3")])], align=True)


def npy_bytes(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize(
    "dtype",
    [
        *("bool", "int8", ">i4", "float16", ">c16", "longdouble", ">U3", "S5", "<M8[ms]", "V1", "V2", RECORD),
        [("名", "f4")],
        [(f"field{n}", "u1") for n in range(4000)],
    ],
    ids=lambda dtype: str(dtype)[:20],
)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (1,) * 64])
def test_we_write_the_very_bytes_that_numpy_writes(dtype, shape, cli):
    array = noise(np.random.default_rng(0), shape, dtype)
    np.save("a.npy", array)
    cli("view a.npy -o v.tview")
    cli("convert v.tview -o out.npy")
    assert Path("out.npy").read_bytes() == Path("a.npy").read_bytes()


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<i2', 'fortran_order': False, 'shape': (2L, 3L), }\n",
        '{"shape":(2,3),"fortran_order":False,"descr":"<i2"}',
        "{'fortran_order': False, 'descr': 'int16', 'shape': (2, 3,)}  \n",
    ],
)
def test_headers_of_other_writers(header, cli):
    Path("a.npy").write_bytes(npy_bytes(header, counting(2, 3, dtype="int16").tobytes()))
    cli("convert a.npy -o out.npy")
    holds("out.npy", counting(2, 3, dtype="int16"))


def test_fortran_order_is_a_matter_of_strides(cli):
    np.save("a.npy", np.asfortranarray(counting(2, 3, 4)))
    assert cli("info a.npy --get strides") == "1 2 6\n"
    cli("convert a.npy -o out.npy")
    assert load("out.npy").flags.c_contiguous
    holds("out.npy", counting(2, 3, 4))


def test_big_endian_data_keeps_its_values_in_every_format(cli):
    np.save("a.npy", counting(5, dtype=">f4"))
    cli("convert a.npy -o out.safetensors")
    holds("out.safetensors", {"a": counting(5)})
    cli("convert a.npy -o out.raw")
    assert Path("out.raw").read_bytes() == counting(5).tobytes()
    cli("view a.npy --dtype uint32 -o bits.npy")
    holds("bits.npy", counting(5).view("u4").astype(">u4"))


def test_a_records_hash_swaps_its_big_endian_fields(cli):
    array = np.zeros(3, RECORD)
    array["xyz"] = counting(3, 3)
    twin = np.zeros(3, RECORD.newbyteorder("<"))
    twin["xyz"] = counting(3, 3)
    np.save("a.npy", array)
    assert cli.json("hash a.npy")["tensors"][0]["sha256"] == hashlib.sha256(twin.data).hexdigest()


def test_ml_dtypes(cli):
    for name, known in [("bfloat16", "bfloat16"), ("float8_e5m2", "float8_e5m2"), ("float8_e4m3fn", "V1")]:
        array = counting(4).astype(dtype_named(name))
        np.save(f"{name}.npy", array)
        assert cli(f"info {name}.npy --get dtype") == f"{known}\n"
        cli(f"view {name}.npy --dtype {name} -o {name}.safetensors")
        holds(f"{name}.safetensors", {name: array})
    cli("convert bfloat16.safetensors -o out.npy")
    assert Path("out.npy").read_bytes() == Path("bfloat16.npy").read_bytes()
    cli.refuses("convert float8_e5m2.npy -o x.npy", "safetensors", "--dtype uint8")
    cli.refuses("convert float8_e4m3fn.npy -o x.safetensors", "cannot hold V1")


def test_trailing_bytes_are_mentioned_and_kept_in_place(cli):
    np.save("a.npy", counting(6))
    Path("a.npy").write_bytes(Path("a.npy").read_bytes() + b"signed")
    cli("view a.npy --slice ::2 --in-place")
    assert "6 trailing bytes" in cli.err and Path("a.npy").read_bytes().endswith(b"signed")
    holds("a.npy", counting(6)[::2])


@pytest.mark.parametrize("shape", [tuple(np.array([2, 3])), np.array([2, 3]), (np.uint8(2), 3)], ids=repr)
def test_numpys_own_scalars_in_a_header(shape, cli):
    descr = [(np.str_("np.int64(1)"), "<f4")]
    with open("a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": descr, "fortran_order": np.False_, "shape": shape}
        )
        file.write(counting(2, 3).data)
    cli("convert a.npy --in-place")
    assert "np.load refuses" in cli.err
    holds("a.npy", counting(2, 3).view([("np.int64(1)", "<f4")]))


@pytest.mark.parametrize("inner", [">f8", [("x", ">i2", (2,)), ("y", "S3")]], ids=str)
def test_sub_arrays_of_sub_arrays(inner, cli):
    dtype = np.dtype([("a", "u1"), ("c", np.dtype((np.dtype((inner, (5,))), (3,))), (2,))])
    np.save("a.npy", array := noise(np.random.default_rng(0), (4,), dtype))
    cli("verify a.npy")
    cli("view a.npy --slice ::-1 -o o.npy")
    holds("o.npy", array[::-1])
    little = array.astype(dtype.newbyteorder("<"))
    assert cli.json("hash a.npy")["tensors"][0]["sha256"] == hashlib.sha256(little.tobytes()).hexdigest()


def test_a_large_outputs_header_is_padded_for_cloning(cli):
    np.save("a.npy", counting(1030, 528))
    cli("view a.npy --slice 3: -o out.npy")
    assert np.load("out.npy", mmap_mode="r").offset == (128 + 3 * 528 * 4) % 4096
    holds("out.npy", counting(1030, 528)[3:])


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (9,)}", "truncated"),
        ("{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", "pickle"),
        ("{'descr': [('a', '|O')], 'fortran_order': False, 'shape': (1,)}", "pickle"),
        ("{'descr': 'nonsense', 'fortran_order': False, 'shape': ()}", "not a numpy dtype"),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", "0 or more"),
        ("{'descr': '<f4', 'shape': ()}", "fortran_order"),
        ("__import__('os').getcwd()", "not a Python literal"),
    ],
)
def test_bad_headers(header, cause, cli):
    Path("a.npy").write_bytes(npy_bytes(header, bytes(8)))
    cli.refuses("convert a.npy -o out.npy", "a.npy", cause)
