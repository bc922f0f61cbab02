"""A layout is a function from index to address: offset + sum(index * strides) * item size."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple, SupportsIndex

from tensorcli import limits
from tensorcli.errors import Refusal
from tensorcli.kernel.dtypes import UINT8, DType, parse_dtype
from tensorcli.kernel.integers import integer, integers
from tensorcli.text import tuple_text

Shape = tuple[int, ...]


class Run(NamedTuple):
    """Neighbouring axes that step through memory as one axis would."""

    size: int
    stride: int
    first_axis: int
    last_axis: int


class Layout(NamedTuple):
    dtype: DType
    shape: Shape
    strides: Shape  # in elements
    offset: int = 0  # in bytes

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.bits // 8

    @property
    def contiguous(self) -> bool:
        """Whether the elements lie end to end in C order."""
        return _contiguous(self.shape, self.strides)

    def alike(self, other: "Layout") -> bool:
        """The same but for the offset."""
        return (self.dtype, self.shape, self.strides) == (other.dtype, other.shape, other.strides)

    def runs(self) -> list[Run]:
        return merge_axes(self.shape, self.strides)

    def merged(self) -> "Layout":
        """The same elements in the same order, on as few axes as can be, and at least one."""
        runs = self.runs() or [Run(1, 1, 0, 0)]
        shape, strides = tuple([run.size for run in runs]), tuple([run.stride for run in runs])
        return Layout(self.dtype, shape, strides, self.offset)

    def span(self) -> tuple[int, int]:
        """The first byte that it touches, and the one past the last."""
        if 0 in self.shape:
            return self.offset, self.offset
        low = high = 0
        for size, stride in zip(self.shape, self.strides):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        bits = self.dtype.bits
        return self.offset + low * bits // 8, self.offset - (-(high + 1) * bits // 8)

    def as_bytes(self) -> "Layout":
        """The same bytes in the same order as uint8. Packed values must not be parted from their bytes."""
        if self.contiguous:
            self.check_whole_bytes(self.numel)
            return Layout(UINT8, (self.nbytes,), (1,), self.offset)
        runs = self.runs()
        row = runs.pop().size if runs[-1].stride == 1 else 1
        self.check_whole_bytes(row, *(run.stride for run in runs))
        bits = self.dtype.bits
        shape = (*[run.size for run in runs], row * bits // 8)
        return Layout(UINT8, shape, (*[run.stride * bits // 8 for run in runs], 1), self.offset)

    def check_whole_bytes(self, *counts: int) -> None:
        for count in counts:
            if count * self.dtype.bits % 8:
                raise Refusal(
                    "whole-bytes",
                    f"{self.dtype} packs {self.dtype.bits}-bit values, and a run or step of {count} "
                    "falls inside a byte",
                    "cut between bytes, or cast to a wider dtype first",
                    values=count,
                    bits=self.dtype.bits,
                )


def merge_axes(shape: Shape, strides: Shape) -> list[Run]:
    """The one primitive under contiguity, view_shape and copying. Size-1 axes take no part."""
    runs: list[Run] = []
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        if size == 1:
            continue
        if runs and runs[-1].stride == size * stride:
            runs[-1] = Run(runs[-1].size * size, stride, runs[-1].first_axis, axis)
        else:
            runs.append(Run(size, stride, axis, axis))
    return runs


@lru_cache(maxsize=1024)
def _contiguous(shape: Shape, strides: Shape) -> bool:
    return 0 in shape or [run.stride for run in merge_axes(shape, strides)] in ([], [1])


def c_strides(shape: Sequence[int]) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))


@lru_cache(maxsize=1024)
def dense(dtype: DType, shape: Shape, fortran: bool = False) -> Layout:
    """A fresh layout with no gaps. Cached, so a model's many tensors of one shape share one object."""
    check_shape(dtype, shape)
    layout = Layout(dtype, shape, c_strides(shape[::-1])[::-1] if fortran else c_strides(shape))
    layout.check_whole_bytes(layout.numel)
    return layout


def check_shape(dtype: DType, shape: Shape) -> None:
    limits.RANK.check(len(shape))
    if any(size < 0 for size in shape):
        raise Refusal("negative-size", f"the shape {tuple_text(shape)} has a negative size", shape=shape)
    limits.TENSOR_BYTES.check(prod(max(size, 1) for size in shape) * max(dtype.bits // 8, 1))


def within(layout: Layout, nbytes: int) -> Layout:
    """A layout that no kernel made, once it is known to be sound and to lie in a storage of that size."""
    shape, strides = integers(layout.shape, "a size"), integers(layout.strides, "a stride")
    layout = Layout(parse_dtype(layout.dtype), shape, strides, integer(layout.offset, "an offset"))
    check_shape(layout.dtype, shape)
    if len(strides) != len(shape):
        cause = f"the shape {tuple_text(shape)} needs a stride for each axis, not {tuple_text(strides)}"
        raise Refusal("stride-count", cause, shape=shape, strides=strides)
    low, high = layout.span()
    if layout.numel and not 0 <= low <= high <= nbytes:
        cause = (
            f"the layout spans bytes {low:,} to {high:,}, so it lies outside its storage of {nbytes:,} bytes"
        )
        raise Refusal("bounds", cause, span=(low, high), size=nbytes)
    layout.as_bytes()  # refuses packed values that are parted from their bytes
    if layout.nbytes > nbytes:  # zero strides make a few bytes stand for any number
        limits.INFLATED_BYTES.check(layout.nbytes)
    return layout


def check_axis(axis: SupportsIndex, rank: int) -> int:
    """The axis counted from the front."""
    axis = integer(axis, "an axis")
    if not -rank <= axis < rank:
        held = f"has axes {-rank} to {rank - 1}" if rank else "has no axes"
        cause = f"axis {axis} is out of range: a {rank}-d tensor {held}"
        raise Refusal("axis-range", cause, axis=axis, rank=rank)
    return axis % rank
