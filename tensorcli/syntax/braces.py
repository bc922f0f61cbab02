"""Numbers in braces, as in h.{0..11}.bias and 'day{1..3,7}.npy'."""

from collections.abc import Collection
from itertools import groupby


def spelling(digits: int) -> str:
    """A regex for them."""
    span = rf"[0-9]{{1,{digits}}}(?:\.\.[0-9]{{1,{digits}}})?"
    return rf"\{{{span}(?:,{span})*\}}"


def parse(text: str) -> list[range]:
    ends = (span.split("..") for span in text[1:-1].split(","))
    return [range(int(end[0]), int(end[-1]) + 1) for end in ends]


def spelt(numbers: Collection[int]) -> str:
    """One number needs no braces."""
    runs = [
        [n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    ]
    text = ",".join(f"{run[0]}..{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return text if len(numbers) == 1 else f"{{{text}}}"
