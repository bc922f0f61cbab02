import json

import pytest

import tensorcli as tc
from tests.support import config_of, counting, files_in, holds, load, save_folder

UNET, TEXT = {"conv": counting(4, 4), "bias": counting(4)}, {"embed": counting(3, 2)}
PIPELINE = {
    "model_index.json": {
        "_class_name": "P",
        "unet": ["d", "U"],
        "text": ["t", "T"],
        "scheduler": ["d", "S"],
        "gone": [None],
    },
    "unet/config.json": {},
    "unet/diffusion_pytorch_model.safetensors": UNET,
    "text/config.json": {"dtype": "float32"},
    "text/model.safetensors": TEXT,
    "scheduler/scheduler_config.json": {},
}
COPIES = {
    "all-in-one.safetensors": UNET,
    "unet/diffusion_pytorch_model.bin": "",
    "text/model.fp16.safetensors": TEXT,
}


@pytest.fixture(autouse=True)
def pipeline(in_empty_folder):
    save_folder("p", PIPELINE | COPIES)


def halved(arrays):
    return {name: array.astype("f2") for name, array in arrays.items()}


@pytest.mark.parametrize(
    ("where", "folder"), [("-o out/", "out"), ("-o out/{stem}/", "out/p"), ("--in-place", "p")]
)
def test_each_component_is_cast_and_the_rest_comes_along(where, folder, cli):
    cli(f"cast p --dtype f16 {where}")
    holds(f"{folder}/unet/diffusion_pytorch_model.safetensors", halved(UNET))
    holds(f"{folder}/text", halved(TEXT))
    assert config_of(f"{folder}/text") == {"dtype": "float16"}
    if folder != "p":
        assert files_in(folder) == PIPELINE.keys() and cli.err.count("left behind") == 1
        assert all(name in cli.err for name in COPIES)


def test_a_pattern_need_match_in_one_component(cli):
    cli("cast p -t conv --dtype f16 -o cast/")
    holds("cast/text", TEXT)
    assert load("cast/unet/diffusion_pytorch_model.safetensors")["conv"].dtype == "f2"
    cli("view p --skip embed --slice ::-1 -o viewed/")
    holds("viewed/text", TEXT)
    cli("convert p --rename embed=e -o renamed/")
    holds("renamed/text", {"e": TEXT["embed"]})
    cli.refuses("cast p -t nothing --dtype f16 -o out/", "no tensor matches")


def test_looking(cli):
    assert [json.loads(line)["path"] for line in cli("info p --json").splitlines()] == ["p/unet", "p/text"]
    assert "p/text" in cli("verify p")
    cli("convert p --max-shard-size 64 -o same/")
    cli("diff p same")
    cli("view p -t embed --slice ::-1 -o other/")
    assert cli("diff p other", status=1).startswith("text:")
    cli("diff p other -t conv")
    cli.refuses("diff p p/unet", "p/unet")


def test_what_needs_one_component(cli):
    cli.refuses("convert p --config a=1 -o out/", "p/unet")
    cli.refuses("convert p -o one.safetensors", "{stem}")
    cli("convert p -o {stem}.safetensors")
    holds("text.safetensors", TEXT)


def test_the_api():
    with pytest.raises(tc.TensorError, match="pipeline"):
        tc.open("p")
    tc.save([tc.cast(component, "f16") for component in tc.open_components("p")], "out/")
    assert files_in("out") == PIPELINE.keys()
    holds("out/text", halved(TEXT))
