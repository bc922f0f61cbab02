import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support import counting, holds, load, metadata_of, save_checkpoint, save_tensors, shell, snapshot

SHARDS = [{"z": counting(10), "a": counting(50)}, {"m": counting(10), "n": counting(5)}]
WEIGHTS = SHARDS[0] | SHARDS[1]
INDEX = Path("in/model.safetensors.index.json")
FIRST, SECOND = (Path(f"in/model-0000{n}-of-00002.safetensors") for n in (1, 2))


@pytest.fixture(autouse=True)
def checkpoint(in_empty_folder):
    save_checkpoint("in", SHARDS, {"head": "z"})


def edit_index(**weight_map):
    index = json.loads(INDEX.read_text())
    index["weight_map"] = {name: shard for name, shard in (index["weight_map"] | weight_map).items() if shard}
    INDEX.write_text(json.dumps(index))


def test_resharding_packs_greedily_and_brings_ties_and_side_files(cli):
    Path("in/optimizer.pt").write_text("not ours")
    save_tensors("in/consolidated.safetensors", {"stray": counting(1)})
    cli("convert in --max-shard-size 100 -o out/")
    names = [f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]
    assert json.loads(Path("out", INDEX.name).read_text()) == {
        "metadata": {"total_size": 300, "head": "z"},
        "weight_map": {"z": names[0], "a": names[1], "m": names[2], "n": names[2]},
    }
    assert sorted(os.listdir("out")) == ["config.json", *names, INDEX.name]
    assert metadata_of(f"out/{names[1]}") == {"format": "pt"}
    holds("out", WEIGHTS)


def test_what_fits_one_shard_has_no_index_and_keeps_its_stem(cli):
    cli(f"convert {INDEX} -o out/")
    assert metadata_of("out/model.safetensors") == {"format": "pt", "head": "z"}
    save_checkpoint("unet", SHARDS, stem="diffusion_pytorch_model")
    cli("cast unet --dtype float64 -o unet64/")
    assert sorted(os.listdir("unet64")) == ["config.json", "diffusion_pytorch_model.safetensors"]


@pytest.mark.parametrize(("size", "files"), [("1GB", 1), ("250", 3), ("100", 4)])
@pytest.mark.parametrize("how", ["-o in/ -f", "--in-place"])
def test_replacing_removes_the_old_weights_and_nothing_else(size, files, how, cli):
    save_checkpoint("new", [{name: array + 1} for name, array in WEIGHTS.items()])
    Path("in/notes.txt").write_text("mine")
    save_tensors("in/adapter.safetensors", {})
    cli(f"cast {'in' if 'place' in how else 'new'} --dtype int32 -t '*' --max-shard-size {size} {how}")
    holds("in", {name: (array + ("-f" in how)).astype("int32") for name, array in WEIGHTS.items()})
    rest = {name for name in os.listdir("in") if not name.startswith("model")}
    assert rest == {"notes.txt", "adapter.safetensors", "config.json"}
    assert len(os.listdir("in")) == len(rest) + files


def test_a_stale_single_file_is_removed_so_that_it_cannot_win(cli):
    save_tensors("out/model.safetensors", {"old": counting(1)})
    cli.refuses("convert in --max-shard-size 100 -o out/", "already exists")
    cli("convert in --max-shard-size 100 -o out/ -f")
    holds("out", WEIGHTS)


def test_links_to_blobs_are_never_written_through(cli):
    os.mkdir("links")
    for name in os.listdir("in"):
        os.symlink(f"../in/{name}", f"links/{name}")
    blobs = snapshot("in")
    cli("convert links -o copy/")
    assert Path("copy/config.json").read_bytes() == blobs["config.json"]
    cli("cast links --dtype float64 --max-shard-size 500 --in-place")
    holds("links", {name: array.astype("float64") for name, array in WEIGHTS.items()})
    assert snapshot("in") == blobs


def test_an_index_from_elsewhere_cannot_have_other_files_removed(cli):
    save_checkpoint("new", SHARDS)
    Path("in/thesis.txt").write_text("mine")
    edit_index(x="thesis.txt")
    cli("convert new -o in/ -f")
    assert Path("in/thesis.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"z": "gone.safetensors"}, "gone.safetensors"),
        ({"ghost": "model-00001-of-00002.safetensors"}, "'ghost'"),
        ({"z": "../outside.safetensors"}, "not a path inside"),
        ({"z": "/etc/passwd"}, "not a path inside"),
        ({"z": "config.json"}, "must be safetensors"),
        ({"z": "fifo"}, "not a regular file"),
    ],
)
def test_bad_indexes(change, cause, cli):
    save_tensors("outside.safetensors", {"z": counting(1)})
    os.mkfifo("in/fifo")
    edit_index(**change)
    cli.refuses("convert in -o out/", cause)


def test_a_tensor_that_the_index_omits_is_included_with_a_note(cli):
    edit_index(n=None)
    cli("convert in -o out.safetensors")
    holds("out.safetensors", WEIGHTS)
    assert "omits: n" in cli.err


def test_folders_that_are_not_one_checkpoint(cli):
    INDEX.unlink()
    cli.refuses("info in", "index is missing")
    os.mkdir("torch")
    cli.refuses("info torch", "no safetensors")
    Path("torch/pytorch_model.bin").touch()
    cli.refuses("info torch", "pickle")


def test_in_place_never_breaks_another_index_of_the_same_shards(cli):
    shutil.copy(INDEX, "in/model.safetensors.index.fp16.json")
    cli.refuses("convert in/model.safetensors.index.fp16.json --in-place", "another checkpoint")
    cli.refuses(f"convert {FIRST} --rename a=b --in-place", "another checkpoint")


def test_a_new_file_beside_a_stale_index_is_ambiguous(cli):
    save_tensors("in/model.safetensors", {"newer": counting(3)})
    for line in ("info in", "cast in --dtype f16 --in-place --force"):
        cli.refuses(line, "stale", f"in/model.safetensors or {INDEX}")
    cli.refuses(f"convert {INDEX} --max-shard-size 1GB --in-place --force", "another checkpoint")
    cli(f"cast {INDEX} --dtype f16 --in-place --force")
    holds("in/model.safetensors", {"newer": counting(3)})
    cli("cast in/model.safetensors --dtype f64 --in-place")
    holds("in", {"newer": counting(3, dtype="f8")})


def test_an_index_of_just_the_one_file_is_not_ambiguous(cli):
    """As MLX writes it."""
    save_tensors("mlx/model.safetensors", WEIGHTS)
    Path("mlx", INDEX.name).write_text(
        json.dumps({"weight_map": dict.fromkeys(WEIGHTS, "model.safetensors")})
    )
    cli("convert mlx --rename z=y --in-place")
    assert (
        json.loads(Path("mlx", INDEX.name).read_text())["weight_map"].keys()
        == load("mlx").keys()
        == set("yamn")
    )


@pytest.mark.parametrize("stem", ["model", "diffusion_pytorch_model"])
@pytest.mark.parametrize(
    "index", ["safetensors.index.fp16.json", "safetensors.fp16.index.json", "fp16.safetensors.index.json"]
)
def test_a_variant_is_read_under_any_spelling_and_written_as_loaders_name_it(stem, index, cli):
    INDEX.rename(f"in/{stem}.{index}")
    cli("convert in --max-shard-size 250 -o two/")
    shards = [f"{stem}.fp16-0000{n}-of-00002.safetensors" for n in (1, 2)]
    assert sorted(os.listdir("two")) == ["config.json", *shards, f"{stem}.safetensors.index.fp16.json"]
    cli("convert two --max-shard-size 1GB --in-place")
    assert sorted(os.listdir("two")) == ["config.json", f"{stem}.fp16.safetensors"]
    holds(f"two/{stem}.fp16.safetensors", WEIGHTS)


def test_the_plain_weights_are_taken_before_a_variant(cli):
    save_tensors("in/model.fp16.safetensors", {"z": counting(2, dtype="f2")})
    cli("convert in -o out/")
    holds("out", WEIGHTS)
    assert "left behind: model.fp16.safetensors" in cli.err


def test_some_of_the_shards_are_not_a_model(cli):
    for n in (1, 2):
        save_tensors(f"half/model-0000{n}-of-00004.safetensors", {f"w{n}": counting(2)})
    both = " ".join(f"half/{name}" for name in sorted(os.listdir("half")))
    cli.refuses("info half", "model-00003-of-00004.safetensors", "fetch the rest")
    assert "join" not in cli.err
    for output in ("out/", "out.safetensors"):
        cli.refuses(f"convert {both} -o {output}", "model-00004-of-00004.safetensors")
    cli.refuses(f"convert {FIRST} -o out/", "model-00002-of-00002.safetensors")
    cli(f"convert {both} -t 'w*' -o picked.safetensors")
    cli(f"convert {FIRST} -o one.safetensors")


def test_the_hint_for_all_the_shards_without_an_index_works(cli):
    INDEX.unlink()
    cli.refuses("info in", "index is missing")
    assert shell(cli.err.partition("join them: ")[2]).returncode == 0
    holds("joined", WEIGHTS)
    assert Path("joined/config.json").exists()


def stamps():
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in Path("in").iterdir()}


def index_is_true():
    index = json.loads(INDEX.read_text())
    shards = {path.name: load(path) for path in Path("in").glob("*.safetensors")}
    assert index["weight_map"] == {name: shard for shard, held in shards.items() for name in held}
    arrays = [array for held in shards.values() for array in held.values()]
    totals = {"total_size": sum(a.nbytes for a in arrays), "total_parameters": sum(a.size for a in arrays)}
    assert index["metadata"] == {**totals, "head": "z", "steps": 7, "author": "me"}
    assert index["license"] == {"id": 1}


@pytest.fixture
def more_in_the_index():
    index = json.loads(INDEX.read_text())
    index["metadata"] |= {"total_parameters": 75, "steps": 7, "author": "me"}
    INDEX.write_text(json.dumps(index | {"license": {"id": 1}}))


@pytest.mark.parametrize("source", ["in", SECOND])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cast -t m --dtype f16", {"m": counting(10, dtype="f2"), "n": counting(5)}),
        ("convert --rename m=k", {"k": counting(10), "n": counting(5)}),
        ("convert -x m --no-side-files", {"n": counting(5)}),
        ("split -t m --at 4", {"m.0": counting(4), "m.1": counting(10)[4:], "n": counting(5)}),
    ],
)
def test_in_place_changes_one_shard_and_its_index(source, line, expected, more_in_the_index, cli):
    before = stamps()
    cli(f"{line} {source} --in-place")
    holds(SECOND, expected)
    index_is_true()
    assert {name for name, stamp in stamps().items() if before[name] != stamp} == {SECOND.name, INDEX.name}


@pytest.mark.parametrize("folder", ["", "./", ".//", "../in/", "../link/", "../link/../in/", "ABSOLUTE/"])
@pytest.mark.parametrize("sources", [[""], [INDEX.name], [FIRST.name, SECOND.name]])
def test_in_place_however_the_path_is_spelt(folder, sources, more_in_the_index, cli, monkeypatch):
    Path("in/config.json").write_text('{"dtype": "float32"}')
    os.symlink("in", "link")
    before = snapshot().keys()
    with monkeypatch.context() as inside:
        inside.chdir("in")
        paths = [folder.replace("ABSOLUTE", os.getcwd()) + source or "." for source in sources]
        cli("cast --dtype f16 --in-place", *paths)
    holds("in", {name: array.astype("f2") for name, array in WEIGHTS.items()})
    index_is_true()
    assert snapshot().keys() == before and "float16" in Path("in/config.json").read_text()


def test_in_place_on_every_shard_at_once_or_on_none(more_in_the_index, cli):
    cli(f"cast {FIRST} {SECOND} --dtype f16 --in-place")
    index_is_true()
    before = stamps()
    cli("cast in --dtype f16 --in-place")
    assert stamps() == before and "nothing had to change" in cli.err


def test_an_emptied_shard_goes_and_a_reshard_keeps_the_indexs_entries(more_in_the_index, cli):
    cli("convert in -x '[mn]' --no-side-files --in-place")
    index_is_true()
    assert not SECOND.exists()
    cli("convert in --max-shard-size 1 --in-place")
    index_is_true()


def test_what_one_shard_cannot_change_alone(cli):
    cli.refuses(f"convert {SECOND} --rename m=a --in-place", "in both", "name the folder")
    cli.refuses(f"convert {FIRST} --rename z=y --in-place", "ties 'head'")
    cli("convert in --rename z=y --in-place")
    assert json.loads(INDEX.read_text())["metadata"]["head"] == "y"


def test_shards_in_a_subfolder_or_under_two_spellings(cli):
    os.mkdir("in/w")
    SECOND.rename("in/w/p.safetensors")
    edit_index(m="w/p.safetensors", n="./w/p.safetensors")
    cli.refuses("convert in/w/p.safetensors --rename m=k --in-place", "folder above")
    cli("convert in --rename m=k --in-place")
    assert load("in").keys() == set("zakn")


def test_metadata_in_place(more_in_the_index, cli):
    before = stamps()
    cli("convert in --meta author=you --in-place")
    assert {name for name, stamp in stamps().items() if before[name] != stamp} == {INDEX.name}
    cli("convert in --meta k=v --drop-meta author --in-place")
    assert metadata_of(FIRST) == metadata_of(SECOND) == {"format": "pt", "k": "v"}
    assert "author" not in INDEX.read_text()


def test_new_shards_are_as_private_as_the_old(cli):
    for path in Path("in").iterdir():
        path.chmod(0o600)
    cli("convert in --max-shard-size 100 --in-place")
    assert {path.stat().st_mode & 0o777 for path in Path("in").iterdir()} == {0o600}
    assert "removed 2 old weight files" in cli.err


def test_metadata_gets_the_format_that_loaders_demand(cli):
    save_tensors("bare.safetensors", WEIGHTS)
    cli("convert bare.safetensors --meta k=v -o out/")
    assert metadata_of("out/model.safetensors") == {"format": "pt", "k": "v"}
