"""A web server gives no listing, so a model's files have to be asked for by name."""

import re

from tensorcli.models.config import CONFIG, read_config, read_document
from tensorcli.models.folder import MARKERS
from tensorcli.models.pipelines import PIPELINE, named_in
from tensorcli.storage.locations import Folder

_USUAL = """
    generation_config.json processor_config.json video_preprocessor_config.json audio_tokenizer_config.json
    quantize_config.json hf_quant_config.json scheduler_config.json
    sentence_bert_config.json config_sentence_transformers.json model.safetensors pytorch_model.bin
    special_tokens_map.json added_tokens.json vocab.json vocab.txt merges.txt normalizer.json tekken.json
    spiece.model spm.model sentencepiece.bpe.model chat_template.jinja chat_template.json
    README.md LICENSE LICENSE.txt LICENSE.md LICENCE NOTICE NOTICE.txt USE_POLICY.md
"""


def names_in(folder: Folder) -> list[str]:
    """Its listing, or its files of the usual names, and the subfolders and code that its configs name."""
    if folder.listable:
        return folder.names()
    named = [f"{name}/" for name in named_in(read_config(folder, PIPELINE))]
    if folder.has("modules.json") and isinstance(modules := read_document(folder.open("modules.json")), list):
        named += [f"{module.get('path') or '.'}/" for module in modules if isinstance(module, dict)]
    for config in (CONFIG, "tokenizer_config.json"):
        classes = str(read_config(folder, config).document.get("auto_map"))
        named += filter(folder.has, (f"{module}.py" for module in re.findall(r"'(\w+)\.\w+'", classes)))
    plain = [name for name in dict.fromkeys(named) if re.fullmatch(r"\w[\w.-]*/?", name)]
    return folder.names([*MARKERS, PIPELINE, *_USUAL.split()]) + plain
