"""The docs' examples run, and give what they say. Blocks marked `text` need a network, and are not run."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from scripts.reference import PAGE, reference
from tensorcli import limits
from tests.support import ROOT, counting, dtype_named, holds, load, save_checkpoint, save_tensors, shell

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def samples(in_empty_folder):
    shutil.copytree(ROOT / "samples", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("page", [p for p in PAGES if p.name != "recipes.md"], ids=lambda page: page.name)
def test_examples_and_links(page):
    for block in blocks(page, "sh"):
        assert shell(block).returncode == 0, block
    for block in blocks(page, "console"):
        line, _, expected = block.removeprefix("$ ").partition("\n")
        assert shell(f"exec 2>&1; export PYTHONUTF8=1; {line}").stdout.decode() == expected
    exec("\n".join(blocks(page, "python")), {})
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_readmes_first_command_splits_a_sample():
    (arguments,) = re.findall(r"&& \.venv/bin/tensorcli (.*)", PAGES[0].read_text())
    done = shell(f"cd {ROOT}; tensorcli {arguments}")
    assert done.returncode == 0 and b"strides" in done.stdout


def test_the_reference_and_the_lists_are_current():
    assert PAGE.read_text() == reference(), "run scripts/reference.py"
    stated = (
        limits.JSON_BYTES,
        limits.NPY_HEADER_BYTES,
        limits.NESTING,
        limits.RANK,
        limits.RESHAPED_JOINS,
        limits.TENSORS,
        limits.PARTS,
        limits.SIDE_FILES,
    )
    assert all(f"| {limit.most:,}" in (ROOT / "docs/safety.md").read_text() for limit in stated)


def test_every_recipe():
    shapes = {"attn.c_attn.weight": (128, 768), "attn.c_attn.bias": (768,), "attn.c_proj.weight": (256, 128)}
    shapes |= {"mlp.c_fc.weight": (128, 512), "mlp.c_proj.weight": (512, 128), "ln_1.weight": (128,)}
    gpt2 = {f"h.0.{name}": counting(*shape) for name, shape in shapes.items()} | {
        "wte.weight": counting(11, 128)
    }
    save_checkpoint("gpt2", [gpt2])
    meta = {
        "l.0.wq.weight": counting(256, 4096),
        "l.0.wk.weight": counting(128, 4096),
        "l.0.wv.weight": counting(2),
    }
    save_tensors("meta.safetensors", meta)
    tokens, vectors, packed = (
        counting(1_050_000, dtype="uint16"),
        counting(5, 128),
        counting(4, 2, dtype="int32"),
    )
    tokens.tofile("tokens.bin")
    Path("base.fvecs").write_bytes(b"".join(np.int32(128).tobytes() + row.tobytes() for row in vectors))
    save_tensors("quantized.safetensors", {"l.qweight": packed, "l.scales": counting(2)})
    halves = (counting(9) / 7).astype(dtype_named("bfloat16"))
    save_checkpoint("bf16", [{"w": halves}, {"ids": np.arange(3)}])

    done = shell("".join(blocks(ROOT / "docs/recipes.md", "sh")))
    assert done.returncode == 0, done.stderr

    fused = gpt2["h.0.attn.c_attn.weight"]
    assert np.array_equal(load("qkv.safetensors")["h.0.attn.k_proj.weight"], fused[:, 256:512])
    assert np.array_equal(load("rank1.safetensors")["h.0.attn.c_attn.weight"][:, 128:256], fused[:, 384:512])
    assert np.array_equal(
        load("quarter3.safetensors")["h.0.attn.c_attn.weight"][:, 64:128], fused[:, 448:512]
    )
    for path in ("fused.safetensors", "merged.safetensors", "sharded", "tied.safetensors"):
        holds(path, gpt2)
    holds("untied.safetensors", {**gpt2, "lm_head.weight": gpt2["wte.weight"]})
    head = np.r_[0:128:2, 1:128:2]
    rotated = {
        "l.0.wq.weight": meta["l.0.wq.weight"][np.r_[head, head + 128]],
        "l.0.wk.weight": meta["l.0.wk.weight"][head],
    }
    holds("hf.safetensors", meta | rotated)
    holds("val.npz", {name: array[80:90] for name, array in load("xy.npz").items()})
    holds("tokens.npy", tokens[:1048576].reshape(1024, 1024))
    holds("base.npy", vectors)
    holds("unpacked.safetensors", {"l.qweight": packed.view("uint8"), "l.scales": counting(2)})
    holds("fp16", {"w": halves.astype("float16"), "ids": np.arange(3)})
    holds("half1.npy", load("emb.npy")[2:, 6:])
