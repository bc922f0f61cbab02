"""A config gives the size of the vocabulary. It follows the embedding and the head."""

import re
from collections.abc import Iterable, Mapping

from tensorcli.bundle import Bundle
from tensorcli.kernel.layout import Shape
from tensorcli.models.config import Key, Revision, contradiction, dotted, entries
from tensorcli.text import listed, tuple_text

EMBEDDING = r"(.*\.)?(embed_tokens|wte|word_embeddings|shared|tok_embeddings)\.weight"
Resized = dict[str, tuple[Shape, Shape]]  # a tensor's old shape and its new one


def _vocabulary_sizes(revision: Revision) -> dict[Key, int]:
    found = entries(revision.config.document)
    return {key: value for key, value in found if key[-1] == "vocab_size" and type(value) is int}


def follow_vocabulary(
    revision: Revision, before: Bundle, resized: Resized, lost: Iterable[str], in_layers: set[str]
) -> set[str]:
    """It is certain if every tensor with a row for each token changed in just that way, and no other did.

    Returns those tensors.
    """
    explained: set[str] = set()
    for key, size in _vocabulary_sizes(revision).items():
        names = [
            name for name, tensor in before.tensors.items() if size in tensor.shape and name not in in_layers
        ]
        changed = [name for name in names if name in resized]
        if revision.is_set(key):
            continue
        setting = f"{dotted(key)}=N"
        if not revision.settings and (gone := [n for n in lost if n in names and re.fullmatch(EMBEDDING, n)]):
            raise contradiction(f"it has a vocabulary of {size}, but {listed(gone)} is gone")
        if not changed:
            continue
        sizes = {name: _new_size(size, *resized[name]) if name in resized else size for name in names}
        new = sizes[changed[0]]
        if not new or set(sizes.values()) != {new} or resized.keys() - names:
            shapes = (
                f"{n} is {tuple_text(resized[n][1] if n in resized else before[n].shape)}" for n in names
            )
            raise contradiction(f"{dotted(key)} is {size}, but now {listed(shapes, 3)}", setting)
        revision.follow(key, size, new)
        _check_padding_token(revision, key[:-1], range(new, size))
        explained.update(changed)
    return explained


def _new_size(size: int, old: Shape, new: Shape) -> int | None:
    """What that size became, if nothing else in the shape changed."""
    differing = [(was, now) for was, now in zip(old, new) if was != now]
    return differing[0][1] if len(old) == len(new) and [was for was, _ in differing] == [size] else None


def _check_padding_token(revision: Revision, section: Key, dropped: range) -> None:
    """torch refuses an embedding whose padding row is not in it."""
    key = (*section, "pad_token_id")
    token = dict(entries(revision.config.document)).get(key)
    if type(token) is int and token in dropped and not revision.is_set(key):
        raise contradiction(f"{dotted(key)} is {token}, and that token is gone", f"{dotted(key)}=N")


def check_vocabulary(revision: Revision, bundle: Bundle) -> None:
    """For a config whose own weights are not at hand."""
    sizes = _vocabulary_sizes(revision)
    embeddings: Mapping[str, Shape] = {n: bundle[n].shape for n in bundle if re.fullmatch(EMBEDDING, n)}
    for key, size in sizes.items():
        if (
            embeddings
            and not revision.is_set(key)
            and not any(size in shape for shape in embeddings.values())
        ):
            shapes = listed(f"{name} is {tuple_text(shape)}" for name, shape in embeddings.items())
            raise contradiction(f"{dotted(key)} is {size}, but {shapes}", f"{dotted(key)}=N")
