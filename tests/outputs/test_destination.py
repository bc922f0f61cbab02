import json
import os
import stat
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.support import counting, holds, load, metadata_of, save_tensors, shell, snapshot

A = counting(12, 4)


@pytest.fixture(autouse=True)
def inputs(in_empty_folder):
    np.save("a.npy", A)
    save_tensors("m.safetensors", {"x": A, "y": A[0]}, {"format": "pt"})


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("split a.npy -n 12 -o out/", [f"a-{i:02}.npy" for i in range(12)]),
        ("split a.npy -n 2 -o 'out/p{i:03d}.npy'", ["p000.npy", "p001.npy"]),
        ("split a.npy --into l,r -o 'out/{stem}.{i}.{part}.bin'", ["a.0.l.bin", "a.1.r.bin"]),
        ("split a.npy -n 12 --part 3 -o 'out/{i}.npy'", ["03.npy"]),
        ("view a.npy -T -o out/", ["a.npy"]),
        ("convert m.safetensors -o 'out/{name}.npy'", ["x.npy", "y.npy"]),
        ("convert m.safetensors --format npy -o out/", ["x.npy", "y.npy"]),
        ("convert m.safetensors -o out/", ["model.safetensors"]),
        ("convert a.npy m.safetensors -o 'out/{stem}.npz'", ["a.npz", "m.npz"]),
    ],
)
def test_names(line, names, cli):
    written = [path for record in cli(line, "--json").splitlines() for path in json.loads(record)["written"]]
    assert sorted(os.listdir("out")) == names and sorted(written) == [f"out/{name}" for name in names]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("view a.npy -o m.safetensors", "--force"),
        ("view a.npy -o ./a.npy -f", "--in-place"),
        ("view a.npy -o link.npy -f", "is an input"),
        ("view a.npy a.npy -o x.npy", "same name"),
        ("view a.npy -o x.txt", "which format"),
        ("view a.npy -o '{i}.npy'", "stands for nothing"),
        ("view a.npy -o s3://bucket/x.npy", "cannot be a URL"),
        ("view a.npy -o a.npy/x.npy", "not a directory"),
        ("view a.npy -o x.npy --in-place", "together"),
        ("view a.npy -o - --json", "stdout"),
        ("view a.npy -o x.npy --compress", "npz"),
        ("view m.safetensors -o x.npy", "{name}"),
        ("split a.npy -n 2 -o x.npy", "{i}"),
        ("view m.safetensors::x --in-place", "would be lost"),
        ("convert m.safetensors -t x --in-place", "would be lost"),
        ("split a.npy -n 2 --part 0 --in-place", "would be lost"),
        ("view m.safetensors -x '*' --in-place", "every tensor"),
        ("share m.safetensors -t x --link -o '{name}.safetensors'", "never copies"),
        ("convert m.safetensors --max-shard-size 1 -o x.safetensors", "folder"),
    ],
)
def test_refusals(line, cause, cli):
    os.symlink("a.npy", "link.npy")
    cli.refuses(line, cause)


def test_nothing_is_written_without_an_output_or_on_a_dry_run(cli):
    before = snapshot()
    assert "(4, 12)" in cli("view a.npy -T") and "nothing was written" in cli.err
    assert "would write new/1.npy" in cli("split a.npy -n 2 -o 'new/{i}.npy' --dry-run")
    assert cli.json("view a.npy -T --in-place --dry-run")["written"] == []
    assert snapshot() == before


@pytest.mark.parametrize("template", ["p{i}.npy", "p{part}.npy", "r{i}/x.npy", "1{i}{name}.npy"])
def test_stale_parts_are_refused_even_with_force(template, cli):
    cli(f"split a.npy -n 4 -o {template}")
    cli(f"split a.npy -n 4 -o {template} -f")
    cli(f"split a.npy -n 4 --part 1 -o {template} -f")
    cli.refuses(f"split a.npy -n 3 -o {template} -f", "1 stale file")
    cli.refuses(f"split a.npy -n 12 -o {template} -f", "4 stale files")


def test_a_new_file_follows_the_umask_and_a_replacement_keeps_its_mode(cli):
    shell("umask 027; tensorcli view a.npy -o b.npy")
    assert stat.S_IMODE(os.stat("b.npy").st_mode) == 0o640
    os.chmod("b.npy", 0o464)
    cli("view a.npy -T -o b.npy -f")
    assert stat.S_IMODE(os.stat("b.npy").st_mode) == 0o464


def test_what_is_synced_and_when(cli, monkeypatch):
    events = []
    for name in ("fsync", "replace", "link"):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda *a, name=name, real=real, **k: events.append(name) or real(*a, **k)
        )
    for line in ("-o b.npy", "-o b.npy -f", "-o c.npy --sync"):
        cli(f"view a.npy {line}")
    assert events == ["link", "fsync", "link", "replace", "fsync", "fsync", "link", "fsync"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    "line", ["view m.safetensors::x --shape -1 -o b.npy -f", "view b.npy --shape -1 --in-place"]
)
def test_links_are_replaced_and_never_written_through(link, line, cli):
    link("a.npy", "b.npy")
    cli(line)
    holds("a.npy", A)
    holds("b.npy", A.ravel())


def test_fifos_and_devices_are_written_and_never_replaced(cli):
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()))
    reader.start()
    cli("convert a.npy -o pipe")
    reader.join()
    assert received == [Path("a.npy").read_bytes()] and Path("pipe").is_fifo()
    assert shell("tensorcli convert a.npy -o /dev/stdout > copy.npy").returncode == 0
    holds("copy.npy", A)


def test_in_place_patches_the_header_only_where_that_is_atomic(cli):
    inode = os.stat("a.npy").st_ino
    cli("view a.npy --shape 6,-1 --dtype int32 --in-place")
    holds("a.npy", A.reshape(6, 8).view("int32"))
    assert os.stat("a.npy").st_ino == inode and "left in place" in cli.err

    arrays = {f"layer.{n}": A for n in range(40)}
    save_tensors("many.safetensors", arrays)
    inode = os.stat("many.safetensors").st_ino
    cli("view many.safetensors -t layer.7 --shape 4,12 --in-place")
    assert os.stat("many.safetensors").st_ino == inode
    cli("view many.safetensors --shape 2,24 --in-place")
    assert os.stat("many.safetensors").st_ino != inode
    holds("many.safetensors", dict.fromkeys(arrays, A.reshape(2, 24)))


def test_the_same_input_gives_the_same_bytes_in_a_file_or_a_pipe():
    save_tensors(
        "big.safetensors", {"w": counting(600, 600), "b": counting(3, dtype="int8")}, {"b": "2", "a": "1"}
    )
    line = "tensorcli view big.safetensors --slice 1:"
    assert shell(f"{line} -o one.safetensors; {line} -o -").stdout == Path("one.safetensors").read_bytes()


NASTY = ["../up", "/root", "a/b", "..", "", "{i}", "[x]", "new\nline", "\x1b[2Jesc", ".hidden", "nul\0"]


def test_names_cannot_leave_the_output_folder(cli):
    save_tensors("n.safetensors", {name: np.array(n) for n, name in enumerate(NASTY)})
    before = set(snapshot())
    cli("convert n.safetensors --format npy -o 'out/{name}'")
    assert {str(Path(name).parent) for name in set(snapshot()) - before} == {".", "out"}
    assert all(name.isprintable() and name[0] != "." for name in os.listdir("out"))
    assert sorted(int(np.load(path)) for path in Path("out").iterdir()) == list(range(len(NASTY)))
    cli.refuses("convert n.safetensors -o n.npz", "zip member")


def test_names_survive_a_header_and_never_collide_silently(cli):
    save_tensors("n.safetensors", dict.fromkeys(NASTY, A), {"k\n": '"\\\x1b'})
    cli("share n.safetensors -o v.tview")
    cli("convert v.tview -o back.safetensors")
    assert set(load("back.safetensors")) == set(NASTY) and metadata_of("back.safetensors") == {
        "k\n": '"\\\x1b'
    }
    save_tensors("twins.safetensors", {"a/b": A, "a_b": A})
    cli.refuses("convert twins.safetensors -o '{name}.npy' -f", "same name")
