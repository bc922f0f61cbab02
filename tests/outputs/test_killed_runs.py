"""What people do to the files of a killed run before they run it again."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tensorcli.outputs import switchover
from tests.support import counting, files_in, holds, save_folder

A = counting(4, 6)


@pytest.fixture
def killed(cli, monkeypatch):
    """Leaves the files as a kill just before the switch is settled would: all new, and as links."""

    def run(line):
        with monkeypatch.context() as inside:
            inside.setattr(switchover, "settle", lambda hidden: None)
            cli(line)

    for folder in ("f0", "f1"):
        os.mkdir(folder)
        np.save(f"{folder}/a.npy", A)
    np.save("f0/b.npy", A)
    return run


def write_in(folder, cli):
    np.save("x.npy", A)
    cli(f"split x.npy -n 2 -o {folder}/q{{i}}.npy -f")


def test_a_link_that_was_renamed_or_copied_keeps_its_data(killed, cli):
    killed("view f0/a.npy f0/b.npy -T --in-place")
    os.rename("f0/a.npy", "f0/keep.npy")
    shutil.copy("f0/b.npy", "f0/c.npy", follow_symlinks=False)
    write_in("f0", cli)
    for name in ("keep", "b", "c"):
        holds(f"f0/{name}.npy", A.T)
    assert not any(".tensorcli" in name for name in files_in("f0"))


def test_the_only_copy_of_a_file_is_never_cleared_up(killed, cli):
    killed("view f0/a.npy f0/b.npy -T --in-place")
    os.rename("f0/a.npy", "moved.npy")
    write_in("f0", cli)
    assert "the only copy of a.npy" in cli.err
    cli.refuses("info moved.npy", "moved or copied")
    os.rename("moved.npy", "f0/a.npy")
    holds("f0/a.npy", A.T)


@pytest.mark.parametrize("moved", ["f0", "f1"])
@pytest.mark.parametrize("written", ["f0", "f1"])
def test_a_folder_that_is_moved_away_and_back(moved, written, killed, cli):
    killed("view f0/a.npy f1/a.npy -T --in-place")
    os.renames(moved, "away/there")
    write_in("away/there" if written == moved else written, cli)
    os.renames("away/there", moved)
    write_in("f1", cli)
    for folder in ("f0", "f1"):
        holds(f"{folder}/a.npy", A.T)
    assert not any(".tensorcli" in name for name in files_in("."))


def test_a_copy_of_a_folder_does_not_reach_the_originals(killed, cli):
    killed("view f0/a.npy f1/a.npy -T --in-place")
    shutil.copytree("f0", "copy", symlinks=True)
    write_in("copy", cli)
    holds("copy/a.npy", A.T)
    assert os.path.islink("f1/a.npy")


def test_a_model_copied_without_the_hidden_folder_does_not_just_lack_its_config(killed, cli):
    save_folder("m", {"model.safetensors": {"w": A}, "config.json": {"dtype": "float32"}})
    killed("cast m --dtype float16 --in-place")
    os.mkdir("c")
    shutil.copy("m/model.safetensors", "c")
    shutil.copy("m/config.json", "c", follow_symlinks=False)
    cli.refuses("convert c -o out/", "config.json")


def test_a_view_outlasts_the_clearing_up(killed, cli):
    killed("view f0/a.npy f0/b.npy -T --in-place")
    cli("share f0/a.npy -o v.tview")
    cli("info v.tview")
    write_in("f0", cli)
    cli("convert v.tview -o out.npy")
    holds("out.npy", A.T)


def test_a_hidden_folder_from_elsewhere_touches_nothing(cli):
    Path("mine").mkdir()
    Path("mine/a.npy").write_text("mine")
    (hidden := Path("got/.tensorcli-0.switch")).mkdir(parents=True)
    (hidden / "old").symlink_to("../../mine")
    (hidden / "current").symlink_to("old")
    Path("got/a.npy").symlink_to(".tensorcli-0.switch/current/a.npy")
    write_in("got", cli)
    assert Path("mine/a.npy").read_text() == "mine"


def test_a_split_that_finishes_meanwhile_is_not_mixed_in(cli, monkeypatch):
    def meanwhile(*arguments):
        np.save("p2.npy", A)

    np.save("x.npy", A)
    monkeypatch.setattr("tensorcli.outputs.publish.make_durable", meanwhile)
    cli("split x.npy -n 2 -o p{i}.npy -f --sync", status=2)
    assert "stale file" in cli.err and files_in(".") == {"x.npy", "p2.npy"}


def test_a_folder_that_takes_a_parts_name_meanwhile_is_not_removed(cli, monkeypatch):
    np.save("x.npy", A)
    np.save("p0.npy", A)
    monkeypatch.setattr(
        "tensorcli.outputs.publish.make_durable", lambda *_: os.makedirs("p1.npy/in", exist_ok=True)
    )
    cli("split x.npy -n 2 -o p{i}.npy -f", status=2)
    assert os.path.isdir("p1.npy/in")
    cli.refuses("view x.npy --slice :1 -o new/../x.npy -f", "does not exist")
