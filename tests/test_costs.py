"""Work that has to grow with the input and no faster. It is counted, and not timed."""

import numpy as np
import pytest

import tensorcli as tc
from tensorcli.storage.sources import File
from tensorcli.syntax import patterns
from tests.support import counting, holds


@pytest.fixture
def reads(monkeypatch):
    real, sizes = File.read_runs, []
    monkeypatch.setattr(File, "read_runs", lambda *a: sizes.append(len(a[1]) * a[2]) or real(*a))
    return sizes


@pytest.mark.parametrize("groups", ["512", ",".join(["2,4"] * 256)], ids=["equal", "unequal"])
def test_many_groups_are_read_once(groups, reads, cli):
    np.save("a.npy", array := counting(64, 1536 if "," in groups else 1024))
    cli(f"split a.npy -n 2 --axis 1 --groups {groups} -o {{i}}.npy")
    assert sum(reads) < 1.1 * array.nbytes
    cuts = np.cumsum([2, 4] * 256)[:-1] if "," in groups else 512
    holds("1.npy", np.concatenate([np.split(group, 2, 1)[1] for group in np.split(array, cuts, 1)], 1))
    cli(f"concat {{i}}.npy --axis 1 --groups {groups} -o again.npy")
    holds("again.npy", array)


@pytest.mark.parametrize(
    "line", ["stats v.tview", "hash v.tview", "diff v.tview b.npz", "convert v.tview -o c.npz"]
)
def test_the_columns_of_a_view_are_read_in_one_sweep(line, reads, cli):
    np.save("a.npy", array := counting(400, 200))
    np.savez("b.npz", **{f"{n}": array[:, n : n + 1] for n in range(200)})
    cli("split a.npy -n 200 --axis 1 --as {i:d} -o v.tview")
    reads.clear()
    cli(line)
    assert sum(reads) < (4 if "diff" in line else 1.2) * array.nbytes


@pytest.mark.parametrize(
    "lead",
    [
        "cast a.npy --dtype float4_e2m1fn --lossy",
        "cast a.npy --dtype f16 --lossy then view --dtype uint8",
        "concat a.npy a.npy --axis 1 then view --shape -1,1280",
        "view a.npy -T --reshape -1,1280",
    ],
)
@pytest.mark.parametrize("end", ["-o {i}.safetensors", "then hash"])
def test_columns_that_stay_on_top_of_a_node_share_its_work(lead, end, reads, cli):
    np.save("a.npy", array := counting(1000, 512))
    cli(f"{lead} then split -n 64 --axis 1 {end}")
    assert sum(reads) < (2.1 if "concat" in lead else 1.1) * array.nbytes


def test_many_patterns_find_what_each_finds_alone():
    rng = np.random.default_rng(0)
    words = ["h", "layer1", "layer12", "w", "bias", "", "[0]", "7", "17", "q_proj"]
    names = dict.fromkeys(".".join(rng.choice(words, rng.integers(1, 5))) for _ in range(3000))
    pieces = [*words, "*", "*", "{x}", "?", "layer*", "*_proj", "{1..7}", "1[0-7]", "l?yer1", "[!h]"]
    wanted = [".".join(rng.choice(pieces, rng.integers(1, 4), replace=False)) for _ in range(300)]
    indexed = patterns.searchable(names, wanted)
    found = [list(patterns.matches(pattern, indexed).items()) for pattern in wanted]
    assert found == [list(patterns.matches(pattern, names).items()) for pattern in wanted]
    assert sum(map(bool, found)) > 200


def test_a_rule_is_tried_only_on_names_that_could_match(monkeypatch):
    np.save("a.npy", counting(2))
    row = tc.open("a.npy")["a"]
    bundle = tc.Bundle({f"layers.{n}.part{k}.weight": row for n in range(100) for k in range(10)})
    real, tried = patterns._Indexed.candidates, []
    monkeypatch.setattr(patterns._Indexed, "candidates", lambda *a: tried.extend(found := real(*a)) or found)
    pieces = tc.split(bundle, tc.Cut(2), [(f"layers.{n}.*.weight", tc.Rule()) for n in range(100)])
    assert len(pieces.as_tensors()) == 2000 and len(tried) == 1000
