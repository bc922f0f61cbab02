import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import counting, holds, shell

ARRAYS = {
    "params/w:0": counting(30, 40),
    "f": counting(3, 5).T,
    "s": np.array(2),
    "e": counting(0),
    "重": counting(2),
}


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_every_compression(method, cli, shrink):
    shrink(16)
    with zipfile.ZipFile("a.npz", "w", method) as archive:
        archive.mkdir("params")
        for name, array in ARRAYS.items():
            archive.writestr(f"{name}.npy", saved(array))
        archive.writestr("config.json", "{}")
        archive.writestr("__MACOSX/._f.npy", "junk")
    cli("convert a.npz -o out.safetensors")
    holds("out.safetensors", ARRAYS)
    cli("verify a.npz")
    cli("view a.npz -t f -T --in-place")
    with np.load("a.npz") as changed:
        assert changed["config.json"] == b"{}" and np.array_equal(changed["f"], counting(3, 5))
        assert bool(changed.zip.getinfo("f.npy").compress_type) == bool(method)


@pytest.mark.parametrize("flag", ["", "--compress"])
def test_what_we_write_is_zip64_and_the_same_every_time(flag):
    np.savez("a.npz", **ARRAYS)
    done = shell(f"tensorcli convert a.npz {flag} -o out.npz; tensorcli convert a.npz {flag} -o - | cat")
    holds("out.npz", ARRAYS)
    assert done.stdout == Path("out.npz").read_bytes()
    with zipfile.ZipFile("out.npz") as archive:
        assert {(e.date_time[0], e.extract_version) for e in archive.infolist()} == {(1980, 45)}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "line",
    [
        *("convert a.npz -o x.npy", "view a.npz --slice :1 -o x.npy", "convert a.npz -o x.npz"),
        *(
            "convert a.npz -o -",
            "convert a.npz --format npy -o -",
            "hash a.npz",
            "stats a.npz",
            "diff a.npz a.npz",
        ),
    ],
)
def test_a_flipped_bit_stops_every_reader_of_the_data(save, line, cli):
    save("a.npz", x=np.random.default_rng(0).random(5000))
    data = bytearray(Path("a.npz").read_bytes())
    data[30_000] ^= 1
    Path("a.npz").write_bytes(data)
    cli("info a.npz")
    cli.refuses(line, "a.npz", "x.npy")


def test_the_crc_is_checked_through_a_view_too(cli):
    np.savez("a.npz", x=counting(5000))
    with open("a.npz", "r+b") as file:
        file.seek(9000)
        file.write(b"\xff")
    cli("share a.npz -o v.tview")
    cli.refuses("convert v.tview -o x.npy", "CRC")


def test_a_pickled_member_blocks_only_itself(cli):
    np.savez("a.npz", w=counting(3), config={"lr": 1})
    assert cli("info a.npz --get dtype") == "float32\nobject\n"
    cli.refuses("convert a.npz -o out.safetensors", "pickle", "-x config")
    cli.refuses("view a.npz -t w -T --in-place", "pickle")
    cli("convert a.npz -x config -o out.safetensors")
    holds("out.safetensors", {"w": counting(3)})
    cli("view a.npz -t w -o w.npy")
    holds("w.npy", counting(3))


def test_empty_truncated_and_duplicated(cli):
    np.savez("none.npz")
    assert cli.json("info none.npz")["tensors"] == []
    np.savez("a.npz", x=counting(100))
    Path("cut.npz").write_bytes(Path("a.npz").read_bytes()[:300])
    cli.refuses("info cut.npz", "truncated")
    with zipfile.ZipFile("a.npz", "a") as archive, pytest.warns(UserWarning):
        archive.writestr("x.npy", saved(counting(1)))
    cli.refuses("info a.npz", "duplicate")


def test_in_place_keeps_the_comment_and_the_bytes_after_an_array(cli):
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.comment = b"mine"
        archive.writestr("x.npy", saved(counting(2, 3)) + b"tail")
    cli("view a.npz -T --in-place")
    with zipfile.ZipFile("a.npz") as archive:
        assert (archive.comment, archive.read("x.npy")) == (b"mine", saved(counting(2, 3).T.copy()) + b"tail")
