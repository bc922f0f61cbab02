import os
from pathlib import Path

import pytest

import tensorcli as tc
from tests.support import (
    config_of,
    counting,
    files_in,
    holds,
    save_checkpoint,
    save_folder,
    save_tensors,
    snapshot,
)

W = {"w": counting(4, 6), "b": counting(6)}
CONFIG = {"model_type": "toy", "hidden_size": 6}
COMES = {
    **dict.fromkeys(
        ["modules.json", "1_Pooling/config.json", "modeling_toy.py", "source.spm", "README.md"], "1"
    ),
    **dict.fromkeys(["additional_chat_templates/tools.jinja", "colbert_linear.pt", "lm/5gram.bin"], "2"),
    "3_Dense/pytorch_model.bin": "its only copy",
    "code/__init__.py": "",
    "{name} é.txt": "3",
    "config.json": CONFIG,
    "2_Dense/model.safetensors": W,
    "model-mtp.safetensors": {"mtp": counting(2)},
}
LEFT = {
    **dict.fromkeys(
        [".env", "1_Pooling/.token", "pytorch_model.bin", "tf_model.h5", "flax_model.msgpack"], "x"
    ),
    **dict.fromkeys(
        ["pytorch_model-00001-of-00002.bin", "pytorch_model.bin.index.json", "rust_model.ot"], "x"
    ),
    **dict.fromkeys(["toy.Q4_K_M.gguf", "consolidated.00.pth", "2_Dense/pytorch_model.bin"], "x"),
    **dict.fromkeys(["optimizer.pt", "rng_state_3.pth", "trainer_state.json", "training_args.bin"], "x"),
    "model.fp16.safetensors": W,
}
LEFT_WHOLE = {".git/config": "x", "onnx/config.json": {}, "checkpoint-500/tokenizer.json": "x"}
LEFT_WHOLE |= {"best/config.json": CONFIG, "best/model.safetensors": W}


@pytest.fixture
def model():
    save_folder("m", {"model.safetensors": W, **COMES, **LEFT, **LEFT_WHOLE})


def came_along(folder):
    assert files_in(folder) == {"model.safetensors", *COMES}
    assert all(Path(folder, name).read_bytes() == Path("m", name).read_bytes() for name in COMES)


@pytest.mark.parametrize("source", ["m", "m/model.safetensors", "views/v.tview"])
def test_everything_comes_but_copies_and_one_line_names_what_was_left(source, model, cli):
    cli("share m -o views/v.tview")
    cli(f"convert {source} -o out/")
    came_along("out")
    (line,) = (line for line in cli.err.splitlines() if "left behind" in line)
    assert set(line.split(": ")[2].split(", ")) == {*LEFT, ".git/", "onnx/", "checkpoint-500/", "best/"}


def test_from_an_index_a_view_of_shards_and_the_api(cli):
    save_checkpoint("m", [{"w": W["w"]}, {"b": W["b"]}])
    save_folder("m", COMES)
    cli("view m -t w --slice ::-1 -o v.tview")
    cli("convert v.tview -o viewed/")
    came_along("viewed")
    tc.save(tc.open("m/model.safetensors.index.json"), "saved/")
    came_along("saved")


def test_a_file_that_just_lies_among_others_brings_none_of_them(cli):
    save_folder("downloads", {"model.safetensors": W, "taxes.pdf": "private"})
    save_folder("project", {"weights.safetensors": W, "config.json": {"password": "x"}})
    for source in ("downloads/model.safetensors", "project/weights.safetensors"):
        cli(f"convert {source} -o out/ -f")
        assert files_in("out") == {"model.safetensors"}
    os.rename("downloads/model.safetensors", "downloads/style.safetensors")
    cli("convert downloads -o named/")
    assert files_in("named") == {"style.safetensors"}


def test_outputs_inside_the_model_are_not_a_part_of_it(cli):
    save_folder("m", {"model.safetensors": W, "config.json": {}})
    for _ in range(2):
        cli("split m -t w -n 2 -o m/ranks/{i}/ -f")
    assert files_in("m/ranks") == {
        f"{n}/{name}" for n in (0, 1) for name in ("config.json", "model.safetensors")
    }


def test_the_options(model, cli):
    save_tensors("bare.safetensors", W)
    cli("convert bare.safetensors --side-files m -o lent/")
    came_along("lent")
    cli("convert m --no-side-files -o alone/")
    assert files_in("alone") == {"model.safetensors"}
    cli.refuses("convert m --side-files m --no-side-files -o out/", "together")
    cli.refuses("convert m --config a=1 --no-side-files -o out/", "together")
    cli.refuses("convert m --side-files m -o out.safetensors", "folder")
    cli.refuses("convert bare.safetensors --config a=1 --in-place", "folder")
    cli.refuses("convert m --side-files m/config.json -o out/", "takes a folder")
    cli.refuses("convert m --side-files m/lm -o out/", "no config")
    cli.refuses("convert m --side-files absent -o out/", "absent: no such")


def test_a_lent_config_names_the_weight_file(cli):
    save_tensors("bare.safetensors", W)
    save_folder("unet", {"config.json": {"_class_name": "UNet2DModel"}})
    tc.save(tc.open("bare.safetensors"), "out/", side_files=Path("unet"), config={"act": "gelu"})
    holds("out/diffusion_pytorch_model.safetensors", W)
    assert config_of("out") == {"_class_name": "UNet2DModel", "act": "gelu"}


def test_a_private_file_stays_private_and_a_script_can_be_run(model, cli):
    modes = {"README.md": 0o600, "modeling_toy.py": 0o700}
    for name, mode in modes.items():
        Path("m", name).chmod(mode)
    cli("convert m -o out/")
    assert {name: Path("out", name).stat().st_mode & 0o777 for name in modes} == modes


def test_links_share_every_file(model, cli):
    cli("share m --link -o out/")
    came_along("out")
    assert all(os.path.samefile(f"m/{name}", f"out/{name}") for name in files_in("out"))


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("tokenizer.json", "../secret/key"),
        ("sub/a.py", "../../secret/key"),
        ("docs", "../secret"),
        ("a.txt", ".env"),
    ],
)
def test_a_link_to_a_private_file_is_refused(link, target, cli):
    save_folder(".", {"m/model.safetensors": W, "m/sub/b.py": "", "m/.env": "x", "secret/key": "x"})
    os.symlink(target, f"m/{link}")
    cli.refuses("convert m -o out/", link, "outside the model or hidden")


def test_links_inside_loops_and_fifos(cli):
    save_folder("m", {"model.safetensors": W, "sub/vocab.txt": "a"})
    os.symlink("sub/vocab.txt", "m/vocab.txt")
    os.mkfifo("m/pipe")
    cli("convert m -o out/")
    assert (
        files_in("out") == {"model.safetensors", "vocab.txt", "sub/vocab.txt"}
        and "left behind: pipe" in cli.err
    )
    os.symlink("..", "m/sub/up")
    cli("convert m -o again/", status=2)
    assert "a folder that holds it" in cli.err


@pytest.fixture
def cached():
    """Small files are blobs of the repository; large ones link on, to a store that the cache shares."""
    at = "hub/models--o--m/snapshots/" + "0" * 40
    save_folder(
        "hub", {"blobs/ab/w.safetensors": W, "blobs/cd/cd34": "large", "blobs/.huggingface-shared-blobs": "1"}
    )
    os.rename("hub/blobs/ab/w.safetensors", "hub/blobs/ab/ab12")
    save_folder("hub/models--o--m/blobs", {"c": {"dtype": "float32"}, "p": "pooling"})
    os.makedirs(f"{at}/1_Pooling")
    for blob, stored in {"w": "ab/ab12", "t": "cd/cd34"}.items():
        os.symlink(f"../../blobs/{stored}", f"hub/models--o--m/blobs/{blob}")
    for name, blob in {"model.safetensors": "w", "config.json": "c", "tokenizer.json": "t"}.items():
        os.symlink(f"../../blobs/{blob}", f"{at}/{name}")
    os.symlink("../../../blobs/p", f"{at}/1_Pooling/config.json")
    return at


def test_a_hub_cache_is_read_also_through_a_view(cached, cli):
    cli(f"share {cached} -o v.tview")
    for source in (cached, "v.tview"):
        cli(f"convert {source} -o out/ -f")
        holds("out", W)
        assert (
            snapshot("out").keys() == snapshot(cached).keys()
            and Path("out/tokenizer.json").read_text() == "large"
        )
    Path("hub/token").write_text("private")
    os.symlink("../../../token", f"{cached}/vocab.txt")
    cli.refuses(f"convert {cached} -o leak/", "vocab.txt", "outside")


def test_a_hub_cache_is_never_changed(cached, cli):
    save_folder("m", {"model.safetensors": W})
    os.symlink(cached, "shortcut")
    for source in (cached, f"{cached}/model.safetensors", "shortcut", "hub/blobs/ab/ab12"):
        cli.refuses(f"cast {source} --dtype f16 --in-place -f", "Hugging Face cache")
    cli.refuses(f"convert m --no-side-files -o {cached}/ -f", "Hugging Face cache")


@pytest.mark.parametrize(
    "stale",
    ["chat_template.jinja", "merges.txt", "additional_chat_templates/rag.jinja", "adapter_config.json"],
)
def test_another_models_files_do_not_stay_beside_the_new_weights(stale, cli):
    save_folder("m", {"model.safetensors": W, "config.json": CONFIG, "tokenizer.json": "new"})
    save_folder(
        "out", {"model.safetensors": {"x": counting(1)}, "config.json": {}, stale: "old", "notes.txt": "mine"}
    )
    cli.refuses("convert m -o out/ -f", "another model", stale)
    Path("out", stale).unlink()
    cli("convert m -o out/ -f")
    assert files_in("out") == {*files_in("m"), "notes.txt"} and config_of("out") == CONFIG


def test_a_variant_stays_only_under_its_own_config(cli):
    save_folder("m", {"model.safetensors": W, "config.json": CONFIG})
    save_folder("out", {"model.fp16.safetensors": W, "config.json": {"model_type": "other"}, "old.py": ""})
    cli.refuses("convert m -o out/ -f", "another model", "model.fp16.safetensors")
    save_folder("out", {"config.json": CONFIG | {"dtype": "float16"}})
    cli("convert m -o out/ -f")
    assert "as they were: model.fp16.safetensors, old.py" in cli.err


def test_a_linked_subfolder_is_not_written_through(cli):
    save_folder(
        ".", {"m/model.safetensors": W, "m/pool/config.json": 1, "base/pool/config.json": 2, "out/x": ""}
    )
    os.symlink("../base/pool", "out/pool")
    cli.refuses("convert m -o out/ -f", "out/pool is a link")


def test_a_decoy_link_vouches_for_nothing(cli):
    save_folder(".", {"m/model.safetensors": W, "secret/key": "x"})
    os.symlink("../secret/absent", "m/model.fp16.safetensors")
    os.symlink("../secret/key", "m/key")
    cli.refuses("convert m -o out/", "m/key", "outside")


def test_bare_weights_keep_the_folders_config_only_if_they_fit_it(cli):
    save_folder(
        "out", {"model.safetensors": W, "config.json": CONFIG | {"dtype": "float32"}, "tokenizer.json": "1"}
    )
    save_tensors("other.safetensors", {"x": counting(1)})
    cli.refuses("convert other.safetensors -o out/ -f", "another model", "config.json, tokenizer.json")
    save_tensors("tuned.safetensors", {name: array.astype("f2") for name, array in W.items()})
    cli("convert tuned.safetensors -o out/ -f")
    assert config_of("out")["dtype"] == "float16" and "were kept" in cli.err
    cli("convert other.safetensors --no-side-files -o out/ -f")
    assert "still holds" in cli.err and "tokenizer.json" in cli.err


@pytest.mark.parametrize(
    ("file", "side"),
    [
        ("adapter_model.safetensors", {"adapter_config.json": {}}),
        ("model.safetensors", {"config.json": {"architecture": "resnet18", "pretrained_cfg": {}}}),
        ("mine.safetensors", {"config.json": {"transformers_weights": "mine.safetensors"}}),
    ],
)
def test_what_its_loader_cannot_read_in_shards_stays_one_file(file, side, cli, monkeypatch):
    save_folder("m", {file: W, **side})
    cli.refuses("convert m --max-shard-size 100 -o out/", f"reads only {file}")
    monkeypatch.setattr("tensorcli.formats.checkpoint.writing.DEFAULT_SHARD_BYTES", 100)
    cli("convert m -o out/")
    assert files_in("out") == files_in("m")


def test_a_config_that_names_an_index_gets_one_and_decides_what_is_read(cli):
    save_checkpoint("m", [W], stem="mine")
    save_folder("m", {"config.json": {"transformers_weights": "mine.safetensors.index.json"}})
    save_tensors("m/model.safetensors", {"other": counting(1)})
    cli("convert m -o out/")
    assert files_in("out") == files_in("m") - {"model.safetensors"}
    holds("out/mine-00001-of-00001.safetensors", W)


def test_an_adapter_is_not_put_beside_its_base(cli):
    save_folder("base", {"model.safetensors": {"h.0.q.weight": W["w"]}, "config.json": {}})
    lora = {f"base_model.model.transformer.h.0.q.lora_{side}.weight": W["w"] for side in "AB"}
    save_folder("adapter", {"adapter_model.safetensors": lora, "adapter_config.json": {}})
    save_folder(
        ".", {"lora.safetensors": lora, "base.safetensors": {"h.0.q.weight": W["w"]}, "head.safetensors": W}
    )
    for sources in (
        "base adapter",
        "adapter base",
        "base lora.safetensors",
        "base.safetensors lora.safetensors",
    ):
        cli.refuses(f"convert {sources} -o out/", "is an adapter")
    cli("convert adapter head.safetensors -o out/")
    holds("out/adapter_model.safetensors", lora | W)
