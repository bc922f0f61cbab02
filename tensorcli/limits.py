"""The stated limits (docs/safety.md). Each is far above what real files hold, and is checked early."""

from typing import NamedTuple

from tensorcli.errors import Refusal


class Limit(NamedTuple):
    most: int
    unit: str

    def check(self, amount: int) -> None:
        if amount > self.most:
            told = f"{amount:,}" if amount < 10**24 else "more than 10^24"
            raise Refusal("limit", f"{told} {self.unit}: the limit is {self.most:,}", most=self.most)


JSON_BYTES = Limit(100_000_000, "bytes of JSON header")  # safetensors' own limit
NPY_HEADER_BYTES = Limit(512 * 1024, "bytes of .npy header")
NESTING = Limit(32, "levels of nesting")
RESHAPED_JOINS = Limit(32, "joins or copies inside one another, each reshaped across its rows")
RANK = Limit(64, "axes")  # numpy's own limit
TENSOR_BYTES = Limit(2**62, "bytes in a tensor")
TENSORS = Limit(1_000_000, "tensors")
PARTS = Limit(100_000, "parts")
SIDE_FILES = Limit(100_000, "other files in a model folder")
INFLATED_BYTES = Limit(2**40, "bytes once inflated")
