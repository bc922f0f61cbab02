"""A tensor is a view with the methods that users call. They run a kernel or add a node."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from tensorcli.errors import Refusal
from tensorcli.graph import exporting
from tensorcli.graph.elementwise import NOT_CAST, cast
from tensorcli.graph.mosaic import as_if_written, joined
from tensorcli.graph.node import View
from tensorcli.kernel import view
from tensorcli.kernel.dtypes import DType, parse_dtype
from tensorcli.kernel.integers import Integers, integers
from tensorcli.kernel.layout import Layout, check_axis, dense, within
from tensorcli.kernel.split import split
from tensorcli.storage.extents import Extent
from tensorcli.storage.sources import Source
from tensorcli.text import tuple_text

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Tensor(View):
    __slots__ = ()

    def __repr__(self) -> str:
        _, shape, strides, offset = self.layout
        return f"Tensor({self.dtype}, {shape=}, {strides=}, {offset=}, storage={self.storage.label!r})"

    def with_layout(self, layout: Layout) -> "Tensor":
        """Any layout over the same storage, or a Refusal if it reaches outside."""
        return Tensor(self.storage, within(layout, self.storage.size))

    def view_shape(self, shape: Integers | SupportsIndex) -> "Tensor":
        """Another shape, or a Refusal if the strides forbid it."""
        return Tensor(self.storage, view.view_shape(self.layout, shape))

    def view_dtype(self, dtype: str | DType) -> "Tensor":
        """The same bits as another dtype."""
        return Tensor(self.storage, view.view_dtype(self.layout, parse_dtype(dtype)))

    def __getitem__(self, index: view.Index | tuple[view.Index, ...]) -> "Tensor":
        return Tensor(
            self.storage, view.view_slice(self.layout, index if isinstance(index, tuple) else (index,))
        )

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(self.shape[check_axis(0, len(self.shape))]))

    def permute(self, axes: Integers | None = None) -> "Tensor":
        """Reorder the axes; without `axes`, reverse them."""
        return Tensor(self.storage, view.permute(self.layout, axes))

    def split(
        self, axis: SupportsIndex = 0, *, num: SupportsIndex | None = None, sections: Integers | None = None
    ) -> list["Tensor"]:
        return [Tensor(self.storage, part) for part in split(self.layout, axis, num=num, sections=sections)]

    def contiguous(self) -> "Tensor":
        """The same values in C order. Nothing is copied until it is written."""
        return self if self.layout.contiguous else tensor_of(as_if_written(self))

    def reshape(self, shape: Integers | SupportsIndex) -> "Tensor":
        shape = integers(shape, "a size")
        try:
            return self.view_shape(shape)
        except Refusal:
            return self.contiguous().view_shape(shape)

    def cast(self, dtype: str | DType, lossy: bool = False) -> "Tensor":
        """The same values as another dtype. They are converted, and checked, when they are read."""
        return tensor_of(cast(self, parse_dtype(dtype), lossy))

    def numpy(self) -> "NDArray[Any]":
        """A read-only array. For bytes in a local file it is a map of them, and nothing is copied."""
        return exporting.load().to_numpy(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> "NDArray[Any]":
        import numpy

        return numpy.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> object:
        return exporting.load().to_dlpack(self, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU


def tensor_of(made: View) -> Tensor:
    return made if isinstance(made, Tensor) else Tensor(made.storage, made.layout)


def concatenate(parts: Sequence[Tensor], axis: SupportsIndex = 0) -> Tensor:
    """The inverse of `Tensor.split`."""
    first = parts[0]
    axis = check_axis(axis, len(first.shape))
    for number, part in enumerate(parts):
        if part.dtype.little() != first.dtype.little():
            cause = f"dtypes differ: the first is {first.dtype}, but number {number + 1} is {part.dtype}"
            castable = "opaque" not in (first.dtype.kind, part.dtype.kind)
            hint = "cast them to one dtype first" if castable else f"give them one dtype first: {NOT_CAST}"
            raise Refusal("same-dtype", cause, hint, number=number)
        if len(part.shape) != len(first.shape) or any(
            mine != theirs for at, (mine, theirs) in enumerate(zip(part.shape, first.shape)) if at != axis
        ):
            cause = (
                f"shapes may differ only on axis {axis}: the first is {tuple_text(first.shape)}, "
                f"but number {number + 1} is {tuple_text(part.shape)}"
            )
            raise Refusal("same-shape", cause, number=number)
    dtype = first.dtype if all(part.dtype == first.dtype for part in parts) else first.dtype.little()
    parts = [part for part in parts if part.shape[axis]] or [first]  # so the engine meets no empty part
    if len(parts) == 1:
        return parts[0].cast(dtype)
    if dtype.packed:  # the kernel refuses a seam inside a byte
        sizes = [part.shape[axis] for part in parts]
        split(dense(dtype, (*first.shape[:axis], sum(sizes), *first.shape[axis + 1 :])), axis, sections=sizes)
    return tensor_of(joined([cast(part, dtype) for part in parts], axis))


def tensor_at(source: Source, start: int, layout: Layout) -> Tensor:
    return Tensor(Extent(source, start, layout.nbytes), layout)
