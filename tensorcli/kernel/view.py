"""Another shape, dtype, slice or axis order over the same bytes."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from types import EllipsisType
from typing import SupportsIndex

from tensorcli.errors import Refusal
from tensorcli.kernel.dtypes import DType
from tensorcli.kernel.integers import Integers, integer, integers
from tensorcli.kernel.layout import Layout, Shape, c_strides, check_axis, check_shape
from tensorcli.text import tuple_text

Index = SupportsIndex | slice | EllipsisType | None


def view_shape(layout: Layout, shape: Integers | SupportsIndex) -> Layout:
    """The same elements in the same order. Axes merge or divide only inside a run."""
    return _view_shape(layout, integers(shape, "a size"))


@lru_cache(maxsize=64)  # a run over many files or layers asks the same question again and again
def _view_shape(layout: Layout, shape: Shape) -> Layout:
    shape = _resolve_shape(layout, shape)
    if layout.contiguous:
        return Layout(layout.dtype, shape, c_strides(shape), layout.offset)
    runs = layout.runs()
    run, taken = runs.pop(), 1
    strides = []
    for size in reversed(shape):
        if taken == run.size and size != 1:
            run, taken = runs.pop(), 1
        strides.append(run.stride * taken)
        taken *= size
        if run.size % taken:
            raise _cannot_merge(layout, shape, runs[-1].last_axis, run.first_axis)
    return Layout(layout.dtype, shape, tuple(reversed(strides)), layout.offset)


def _resolve_shape(layout: Layout, shape: Shape) -> Shape:
    typed = tuple_text(shape)
    if shape.count(-1) > 1 or min(shape, default=0) < -1:
        cause = f"the shape {typed} is impossible: a size is 0 or more, and at most one is -1"
        raise Refusal("shape-form", cause, shape=shape)
    known = tuple(size for size in shape if size != -1)
    check_shape(layout.dtype, tuple(map(abs, shape)))
    have, want = layout.numel, prod(known)
    if len(known) == len(shape):
        if want == have:
            return shape
        needs = f"{want:,}"
    elif want == 0:
        raise Refusal("shape-form", f"-1 beside a 0 could be any size, in {typed}", shape=shape)
    elif have % want == 0:
        return tuple(have // want if size == -1 else size for size in shape)
    else:
        needs = f"a multiple of {want:,}"
    raise Refusal(
        "element-count",
        f"the shape {tuple_text(layout.shape)} holds {have:,} elements, but {typed} needs {needs}",
        have=have,
        want=want,
    )


def _cannot_merge(layout: Layout, shape: Shape, outer: int, inner: int) -> Refusal:
    size, stride = layout.shape[inner], layout.strides[inner]
    return Refusal(
        "merge-axes",
        f"cannot view {tuple_text(layout.shape)} as {tuple_text(shape)}: axis {outer} "
        f"(stride {layout.strides[outer]}) and axis {inner} (size {size}, stride {stride}) cannot merge; "
        f"axis {outer} would need stride {size} × {stride} = {size * stride}",
        axes=(outer, inner),
        strides=(layout.strides[outer], stride),
    )


def view_dtype(layout: Layout, dtype: DType) -> Layout:
    """The same bits as another dtype. The byte offset never changes."""
    old = layout.dtype
    if old.big_endian:
        if old.kind == "opaque" or old.word_bits != dtype.word_bits:
            raise Refusal(
                "byte-order",
                f"{old} viewed as {dtype.name} would give other values than its little-endian twin",
                dtype=old,
                bits=(old.word_bits, dtype.word_bits),
            )
        dtype = dtype.big(named=old.order_named or dtype.order_named)
    if dtype.bits == old.bits:
        return layout._replace(dtype=dtype)

    change = f"cannot view {old} ({old.bits} bits) as {dtype} ({dtype.bits} bits)"
    if not layout.shape or not old.bits or not dtype.bits:
        cause = f"{change}: another width needs a last axis to resize, and items that hold bits"
        raise Refusal("dtype-rank", cause, rank=len(layout.shape))
    last = len(layout.shape) - 1
    empty = 0 in layout.shape
    if not empty and layout.shape[last] != 1 and layout.strides[last] != 1:
        raise Refusal(
            "last-stride",
            f"{change}: the last axis ({last}) has stride {layout.strides[last]}, and another width needs 1",
            stride=layout.strides[last],
        )

    def rescaled(count: int, what: str) -> int:
        if count * old.bits % dtype.bits:
            cause = f"{change}: {what} is {count}, and {count * old.bits} bits do not divide by {dtype.bits}"
            raise Refusal("divide-evenly", cause, count=count, bits=(old.bits, dtype.bits))
        return count * old.bits // dtype.bits

    shape = (*layout.shape[:last], rescaled(layout.shape[last], f"the size of the last axis ({last})"))
    if empty:
        return Layout(dtype, shape, c_strides(shape), layout.offset)
    strides = [
        stride * old.bits // dtype.bits if size == 1 else rescaled(stride, f"the stride of axis {axis}")
        for axis, (size, stride) in enumerate(zip(layout.shape[:last], layout.strides))
    ]
    if old.bits % dtype.bits and layout.offset * 8 % dtype.bits:
        cause = f"{change}: the offset of {layout.offset} bytes is not a whole number of the new items"
        raise Refusal("divide-evenly", cause, offset=layout.offset, bits=(old.bits, dtype.bits))
    return Layout(dtype, shape, (*strides, 1), layout.offset)


def view_slice(layout: Layout, index: Sequence[Index]) -> Layout:
    """numpy's basic indexing."""
    axes = enumerate(zip(layout.shape, layout.strides))
    shape, strides, skipped = [], [], 0
    for item in without_ellipsis(index, len(layout.shape)):
        if item is None:
            shape.append(1)
            strides.append(0)
            continue
        axis, (size, stride) = next(axes)
        if isinstance(item, slice):
            if item.step == 0:
                raise Refusal("slice-step", f"the slice of axis {axis} has a step of 0", axis=axis)
            kept = range(size)[item]
            shape.append(len(kept))
            strides.append(stride * kept.step if len(kept) > 1 else stride)
            skipped += stride * kept.start if kept else 0
        elif -size <= item < size:
            skipped += stride * (item % size)
        else:
            cause = f"index {item} is out of range for axis {axis}, of size {size}"
            raise Refusal("index-range", cause, index=item, axis=axis, size=size)
    check_shape(layout.dtype, tuple(shape))
    return placed(layout, tuple(shape), tuple(strides), skipped)


def _plain(item: SupportsIndex | slice | None) -> int | slice | None:
    if isinstance(item, slice):
        ends = (item.start, item.stop, item.step)
        return slice(*[None if end is None else integer(end, "each number in a slice") for end in ends])
    return None if item is None else integer(item, "an index")


def without_ellipsis(index: Sequence[Index], rank: int) -> list[int | slice | None]:
    items = [_plain(item) for item in index if not isinstance(item, EllipsisType)]
    if len(index) - len(items) > 1:
        raise Refusal("slice-form", "an index holds at most one '...'")
    used = sum(item is not None for item in items)
    if used > rank:
        cause = f"too many indices: {used}, for a {rank}-d tensor"
        raise Refusal("slice-form", cause, indices=used, rank=rank)
    at = index.index(...) if len(items) < len(index) else len(items)
    return [*items[:at], *[slice(None)] * (rank - used), *items[at:]]


def permute(layout: Layout, axes: Integers | None = None) -> Layout:
    """Reorder the axes; without `axes`, reverse them."""
    rank = len(layout.shape)
    axes = range(rank)[::-1] if axes is None else integers(axes, "an axis")
    order = [check_axis(axis, rank) for axis in axes]
    if sorted(order) != list(range(rank)):
        cause = f"{tuple_text(axes)} must name each of the tensor's {rank} axes once"
        raise Refusal("permutation", cause, axes=axes, rank=rank)
    return placed(layout, tuple(layout.shape[a] for a in order), tuple(layout.strides[a] for a in order))


def placed(layout: Layout, shape: Shape, strides: Shape, skipped: int = 0) -> Layout:
    """A layout that starts `skipped` elements after this one, provided that it splits no byte."""
    view = Layout(layout.dtype, shape, strides, layout.offset + skipped * layout.dtype.bits // 8)
    if layout.dtype.packed and 0 not in shape:
        view.check_whole_bytes(skipped)
        view.as_bytes()
    return view
