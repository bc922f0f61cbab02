"""The users' own loaders judge the folders that we write. Each test skips if its library is absent."""

import json
from pathlib import Path

import pytest

from tests.support import files_in

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
TOKENS = torch.arange(12).reshape(2, 6)


def llama(folder, dtype=torch.float32, **saving):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "vocab_size": 99}
    config = transformers.LlamaConfig(num_hidden_layers=4, **sizes)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    model.save_pretrained(folder, **saving)
    return model


def loaded(folder, **options):
    """With no weight missing, unexpected or of another shape."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, **options
    )
    assert not any(report.values()), report
    return model.eval()


def test_sentence_transformers_gives_identical_embeddings(cli):
    library = pytest.importorskip("sentence_transformers")
    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "tensor", "is", "layout"]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained("bert")
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained("bert")
    # None of these is what the library falls back to.
    stages = [
        modules.Transformer("bert"),
        modules.Pooling(16, "max"),
        modules.Dense(16, 8),
        modules.Normalize(),
    ]
    original, texts = library.SentenceTransformer(modules=stages, device="cpu"), ["a tensor", "is a layout"]
    original.save("in", create_model_card=False)
    for source in ("in", "in/model.safetensors"):
        cli(f"convert {source} --max-shard-size 20KB -o out/ -f")
        assert (
            library.SentenceTransformer("out", device="cpu").encode(texts) == original.encode(texts)
        ).all()


@pytest.mark.parametrize(("where", "folder"), [("-o out/", "out"), ("--in-place", "in")])
def test_a_cast_model_loads_in_the_new_dtype(where, folder, cli):
    model = llama("in", torch.bfloat16, max_shard_size="30KB")
    cli(f"cast in --dtype float16 {where}")
    cast = loaded(folder)
    assert cast.dtype == torch.float16
    assert all(
        torch.equal(weight.half(), cast.get_parameter(name)) for name, weight in model.named_parameters()
    )


@pytest.mark.parametrize("size", ["20KB", "1GB"])
def test_a_resharded_variant_loads_as_that_variant(size, cli):
    model = llama("in", variant="fp32", max_shard_size="60KB")
    cli(f"convert in --max-shard-size {size} -o out/")
    assert torch.equal(loaded("out", variant="fp32")(TOKENS).logits, model(TOKENS).logits)


def test_fewer_layers_and_a_smaller_vocabulary(cli):
    model = llama("in", max_shard_size="30KB")
    cli("convert in -x 'model.layers.{2..3}.*' --in-place")
    cli("view in -t '*embed_tokens*' -t lm_head.weight --slice :50 -o out/")
    model.model.layers = model.model.layers[:2]
    assert torch.allclose(loaded("out")(TOKENS).logits, model(TOKENS).logits[..., :50], atol=1e-6)
    index = json.loads(Path("in/model.safetensors.index.json").read_text())
    assert index["metadata"]["total_parameters"] == loaded("in").num_parameters()


def test_peft_loads_a_cast_adapter(cli):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(llama("base"), config).eval()
    tuned.save_pretrained("adapter")
    cli.refuses("convert base adapter -o out/", "is an adapter")
    cli("cast adapter/adapter_model.safetensors --dtype float64 -o out/")
    assert torch.equal(
        peft.PeftModel.from_pretrained(loaded("base"), "out")(TOKENS).logits, tuned(TOKENS).logits
    )


def test_diffusers_loads_a_resharded_pipeline_variant(cli):
    diffusers = pytest.importorskip("diffusers")
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    unet = diffusers.UNet2DModel(sample_size=4, norm_num_groups=4, **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler(77)).save_pretrained("in", variant="fp16")
    cli("cast in --dtype float16 --max-shard-size 10KB -o out/")
    assert "unet/diffusion_pytorch_model.safetensors.index.fp16.json" in files_in("out")
    pipeline = diffusers.DiffusionPipeline.from_pretrained("out", variant="fp16")
    assert pipeline.scheduler.config.num_train_timesteps == 77
    assert all(
        torch.equal(w.half(), pipeline.unet.get_parameter(n).half()) for n, w in unet.named_parameters()
    )
