"""What transformers and diffusers call a checkpoint's files."""

import re
from collections.abc import Iterable
from typing import NamedTuple

WEIGHTS = ".safetensors"
USUAL_STEMS = ("model", "diffusion_pytorch_model", "adapter_model")  # in the order that they are looked for
_SHARD = r"-([0-9]{1,6})-of-([0-9]{1,6})"


class Naming(NamedTuple):
    stem: str = "model"
    variant: str = ""  # such as fp16

    @property
    def _dotted(self) -> str:
        return f".{self.variant}" if self.variant else ""

    @property
    def single(self) -> str:
        return f"{self.stem}{self._dotted}{WEIGHTS}"

    @property
    def index_file(self) -> str:
        return f"{self.stem}{WEIGHTS}.index{self._dotted}.json"

    def shard(self, number: int, count: int) -> str:
        return f"{self.stem}{self._dotted}-{number:05d}-of-{count:05d}{WEIGHTS}"


def is_index(file: str) -> bool:
    return bool(re.fullmatch(r".+\.safetensors(\.[^.]+)?\.index(\.[^.]+)?\.json", file))


def is_shard(file: str) -> bool:
    return file.endswith(WEIGHTS) and bool(re.search(_SHARD, file))


def is_entry(file: str) -> bool:
    """Whether a loader could start from it."""
    return is_index(file) or (file.endswith(WEIGHTS) and not is_shard(file))


def naming_of(file: str) -> Naming:
    """Of any of a checkpoint's files. Writers have put the variant at each place where it could go."""
    before, found, after = re.sub(_SHARD, "", file).partition(WEIGHTS)
    if not before or not found:
        return Naming()
    stem, _, variant = before.partition(".")
    if stem not in USUAL_STEMS:  # a dot in any other name is just a dot
        stem, variant = before, ""
    others = [word for word in after.split(".") if word not in ("", "index", "json", WEIGHTS[1:])]
    return Naming(stem, variant or ".".join(others))


def missing_shards(files: Iterable[str]) -> list[str]:
    """The rest of each set of shards, by the count that their names give."""
    present = set(files)
    matches = (re.fullmatch(f"(.*){_SHARD}(.*)", file, re.DOTALL) for file in present if is_shard(file))
    sets: dict[tuple[str, int, str, str], set[int]] = {}
    for before, number, count, after in (match.groups() for match in matches if match):
        sets.setdefault((before, len(number), count, after), set()).add(int(number))
    return [
        f"{before}-{number:0{width}d}-of-{count}{after}"
        for (before, width, count, after), numbers in sorted(sets.items())
        for number in range(1, int(count) + (0 not in numbers))  # a few writers count from 0
        if number not in numbers
    ]
