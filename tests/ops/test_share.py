import os

import numpy as np
import pytest

import tensorcli as tc
from tensorcli.ops import share
from tests.support import counting, holds, load, metadata_of, save_checkpoint, save_tensors

A = counting(4, 6)
ARRAYS = {"a": A, "b": A, "c": A + 1, "flat": A.ravel(), "ints": A.view("int32")}


@pytest.fixture(autouse=True)
def inputs(in_empty_folder):
    save_tensors("m.safetensors", ARRAYS, {"alias": "b"})


def test_the_report(cli):
    record = cli.json("share m.safetensors")
    assert (record["shared"], record["identical"], record["wasted_bytes"]) == (
        [["b", "alias"]],
        [["a", "b"]],
        96,
    )
    assert "identical: a, b" in cli("share m.safetensors")


def test_tying_a_new_name_and_one_that_exists(cli):
    cli("share m.safetensors --tie new=alias --tie b=a --tie flat=a -o out.safetensors")
    assert "only if the model ties it too" in cli.err
    assert metadata_of("out.safetensors") == dict.fromkeys(["alias", "new", "b", "flat"], "a")
    assert set(load("out.safetensors")) == {"a", "c", "ints"}


def test_a_tie_that_would_lose_values_needs_discard(cli):
    for new in ("c", "ints"):
        cli.refuses(f"share m.safetensors --tie {new}=a --in-place", "--discard")
    cli.refuses("share m.safetensors --tie b=alias --in-place", "itself")
    cli("share m.safetensors --tie c=a --discard --in-place")
    assert metadata_of("m.safetensors")["c"] == "a"


def test_an_alias_of_another_shape_needs_a_view(cli):
    cli.refuses("share m.safetensors --tie flat=a --keep-shape -o x.safetensors", ".tview")
    cli("share m.safetensors --tie flat=a --keep-shape -o v.tview")
    tensors = {t["name"]: t for t in cli.json("info v.tview")["tensors"]}
    assert tensors["flat"]["storage"] == tensors["a"]["storage"] and tensors["flat"]["shape"] == [24]
    cli("convert v.tview -o out.safetensors")
    holds("out.safetensors", ARRAYS)


def test_dedupe_and_untie(cli):
    cli.refuses("share m.safetensors --dedupe --in-place", "needs -t")
    cli("share m.safetensors --dedupe -t '*' --in-place")
    assert metadata_of("m.safetensors") == {"alias": "a", "b": "a"}
    cli("share m.safetensors --untie --in-place")
    holds("m.safetensors", {**ARRAYS, "alias": A})


def test_hard_links_to_a_file_and_to_a_checkpoint(cli):
    cli("share m.safetensors --link -o twin.safetensors")
    assert os.path.samefile("m.safetensors", "twin.safetensors")
    save_checkpoint("in", [{"a": A}, {"b": A}])
    cli("share in --link -o out/")
    assert all(os.path.samefile(f"in/{name}", f"out/{name}") for name in os.listdir("in"))


@pytest.mark.parametrize("line", ["-o x.npz", "-x a -o x.safetensors", "-t a -o x.safetensors", "-o -"])
def test_share_refuses_what_would_be_a_copy(line, cli):
    cli.refuses(f"share m.safetensors --link {line}", "never copies")


def test_a_one_tensor_file_cannot_hold_a_tie(cli):
    np.save("a.npy", A)
    cli.refuses("share a.npy --tie b=a --in-place", "one tensor")


def test_large_tensors_that_differ_in_a_sample_are_not_read_whole(cli, monkeypatch):
    same = np.arange(50_000, dtype="float32")
    but_the_end = np.concatenate([same[:-1], same[:1]])
    save_tensors("m.safetensors", {"a": same, "b": same + 1, "c": but_the_end, "d": same.copy()})
    real, hashed = share.digests, []
    monkeypatch.setattr(share, "digests", lambda tensors: hashed.extend(tensors) or real(tensors))
    assert cli.json("share m.safetensors")["identical"] == [["a", "d"]]
    assert hashed == ["a", "c", "d"]


def test_a_strided_tensor_is_found_identical_to_an_unbroken_one():
    array = np.arange(60_000, dtype="float32").reshape(200, 300)
    np.savez("m.npz", a=array, b=array + 1, c=np.asfortranarray(array))
    assert share.sharing(tc.open("m.npz")).identical == [["a", "c"]]
