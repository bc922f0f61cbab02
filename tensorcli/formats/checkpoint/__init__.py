"""A checkpoint, as Hugging Face lays it out: safetensors shards and their index, or one such file alone.

The config and the rest of the folder are the business of `models`.
"""

from tensorcli.formats import CHECKPOINT, safetensors
from tensorcli.formats.checkpoint.reading import read
from tensorcli.formats.checkpoint.writing import encode

__all__ = ["FORMAT", "read"]
FORMAT = safetensors.FORMAT._replace(
    name=CHECKPOINT, read=read, encode=encode, folder=True, may_be_a_shard=False
)
