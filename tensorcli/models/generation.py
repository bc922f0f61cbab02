"""generation_config.json repeats some of the config's tokens, and may name layers by their numbers."""

from tensorcli.models.config import Revision, read_config
from tensorcli.storage.locations import Folder

GENERATION = "generation_config.json"


def generation_revision(folder: Folder, main: Revision) -> Revision | None:
    """How it must change, given how the config does."""
    tokens = {key[-1]: value for key, value in main.settings.items() if key[-1].endswith("_token_id")}
    if not tokens and main.decoder_layers is None:
        return None
    config = read_config(folder, GENERATION)
    revision = Revision(config, {})
    for name in tokens.keys() & config.document.keys():
        revision.follow((name,), config.document[name], tokens[name])
    heads = config.document.get("alignment_heads")  # Whisper's, for timestamps: [layer, head]
    if main.decoder_layers is not None and isinstance(heads, list):
        pairs = [pair for pair in heads if isinstance(pair, list) and len(pair) == 2]
        moved = [
            [new, head] for new, old in main.decoder_layers.items() for layer, head in pairs if layer == old
        ]
        revision.follow(("alignment_heads",), heads, moved)
    return revision
