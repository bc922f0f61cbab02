from pathlib import Path

import numpy as np
import pytest

import tensorcli as tc
from tests.support import counting, holds


def test_offset_leftovers_and_known_formats(cli):
    Path("t.bin").write_bytes(b"abc" + counting(6, dtype="uint16").tobytes())
    cli.refuses("info t.bin", "--raw")
    cli.refuses("info t.bin --raw uint16", "left over")
    cli.refuses("info t.bin --raw uint16 --offset 99", "outside")
    cli("view t.bin --raw uint16 --offset 3 --shape 2,3 -o t.npy")
    holds("t.npy", counting(2, 3, dtype="uint16"))
    cli.refuses("info t.npy --raw uint16", "header")
    assert cli("info t.npy --raw uint16 --offset 0 --get shape") == "70\n"
    cli("view t.bin --raw uint16 --offset 3 --slice :1 --in-place")
    assert Path("t.bin").read_bytes() == b"abc\0\0"


def test_an_empty_file_is_an_empty_tensor(cli):
    Path("e.bin").touch()
    cli("convert e.bin --raw f32 -o e.npy")
    holds("e.npy", counting(0))


def test_raw_is_big_endian_only_when_asked(cli):
    np.save("a.npy", counting(3))
    cli("cast a.npy --dtype '>f4' -o big.raw")
    cli("view big.raw --raw '>f4' --slice 1: -o tail.raw")
    assert Path("tail.raw").read_bytes() == counting(3, dtype=">f4")[1:].tobytes()


@pytest.mark.parametrize(
    ("line", "order"),
    [
        ("cast be.npy --dtype '>f4'", ">"),
        ("cast le.npy --dtype '>f4'", ">"),
        ("cast be.npy --dtype float32", "<"),
        ("view be.npy --dtype '>f4' -T --contiguous", ">"),
        ("view be.npy --dtype int32", "<"),
        ("view be.raw --raw '>f4' --dtype int32", ">"),
        ("concat be.raw none.raw --raw '>f4'", ">"),
        ("convert be.npy", "<"),
        ("concat be.npy none.npy", "<"),
    ],
)
def test_raw_byte_order_is_the_one_that_was_named_whatever_the_steps(line, order, cli):
    big = counting(3, dtype=">f4")
    for name, array in {"be": big, "le": counting(3), "none": big[:0]}.items():
        np.save(name, array)
        array.tofile(f"{name}.raw")
    cli(f"{line} -o out.raw")
    assert Path("out.raw").read_bytes() == counting(3, dtype=f"{order}f4").tobytes()


def test_a_view_that_names_an_order_keeps_the_bits(cli):
    np.save("a.npy", counting(3))
    cli("view a.npy --dtype '>f4' -o out.raw")
    assert Path("out.raw").read_bytes() == counting(3).tobytes()
    tc.save(tc.open("a.npy")["a"].cast(">f8")[::-1].contiguous(), "api.raw")
    assert Path("api.raw").read_bytes() == counting(3, dtype=">f8")[::-1].tobytes()
