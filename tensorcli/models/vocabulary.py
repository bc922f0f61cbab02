"""A config gives the size of the vocabulary. It follows the embedding and the head."""

import re
from collections.abc import Iterable, Mapping

from tensorcli.graph.bundle import Bundle
from tensorcli.kernel.layout import Shape
from tensorcli.models.config import Key, Revision, contradiction, dotted, entries
from tensorcli.text import listed, tuple_text

EMBEDDING = r"(.*\.)?(embed_tokens|wte|word_embeddings|shared|tok_embeddings)\.weight"
HEAD = r"(.*\.)?(lm_head|proj_out|predictions\.decoder|embed_tokens)\.weight"
Resized = dict[str, tuple[Shape, Shape]]  # a tensor's old shape and its new one


def _vocabulary_sizes(revision: Revision) -> dict[Key, int]:
    found = entries(revision.config.document)
    return {key: value for key, value in found if key[-1] == "vocab_size" and type(value) is int}


def follow_vocabulary(
    revision: Revision, before: Bundle, resized: Resized, lost: Iterable[str], unrelated: set[str]
) -> set[str]:
    """It is certain if every tensor with a row for each token changed in just that way, and no other did.

    Returns those tensors. In the `unrelated` ones, that size is a coincidence or follows by itself.
    """
    explained: set[str] = set()
    for key, size in _vocabulary_sizes(revision).items():
        names = [
            name for name, tensor in before.tensors.items() if size in tensor.shape and name not in unrelated
        ]
        if not revision.settings and (gone := [n for n in lost if n in names and re.fullmatch(EMBEDDING, n)]):
            raise contradiction(f"it has a vocabulary of {size}, but {listed(gone)} is gone")
        if resized.keys().isdisjoint(names):
            continue
        shapes = {name: resized.get(name, (before[name].shape,) * 2) for name in names if name not in lost}
        sizes = {name: _new_size(size, *pair) if name in resized else size for name, pair in shapes.items()}
        now = listed((f"{name} is {tuple_text(new)}" for name, (_, new) in shapes.items()), 3)
        cause, setting = f"{dotted(key)} is {size}, but now {now}", f"{dotted(key)}=N"
        if len({sizes[name] for name in sizes if re.fullmatch(f"{EMBEDDING}|{HEAD}", name)}) > 1:
            error = contradiction(cause, setting, "change the embedding and the head alike")
            revision.dispute(error, revision.is_set(key))
        new, *others = set(sizes.values())
        if revision.is_set(key):
            new = chosen if type(chosen := revision.settings.get(key)) is int else size
        elif not new or others or resized.keys() - names:
            raise contradiction(cause, setting)
        revision.follow(key, size, new)
        _check_tokens(revision, range(new, size))
        explained.update(resized.keys() & names)
    return explained


def _new_size(size: int, old: Shape, new: Shape) -> int | None:
    """What that size became, if nothing else in the shape changed."""
    differing = [(was, now) for was, now in zip(old, new) if was != now]
    return differing[0][1] if len(old) == len(new) and [was for was, _ in differing] == [size] else None


def _check_tokens(revision: Revision, dropped: range) -> None:
    gone = [
        key
        for key, value in entries(revision.config.document)
        if key[-1].endswith(("_token_id", "_token_index")) and not revision.is_set(key)
        if any(
            type(token) is int and token in dropped for token in (value if type(value) is list else [value])
        )
    ]
    if gone:
        settings = " --config ".join(f"{dotted(key)}=N" for key in gone)
        raise contradiction(f"the tokens that it names in {listed(map(dotted, gone))} are gone", settings)


def check_vocabulary(revision: Revision, bundle: Bundle) -> None:
    """Where the weights that the config was written for are not at hand."""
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
