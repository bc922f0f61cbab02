"""A tensor is a layout over a storage. Its methods run the kernels, and read nothing."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, count
from typing import TYPE_CHECKING, Any, SupportsIndex

from tensorcli.errors import Refusal
from tensorcli.kernel import view
from tensorcli.kernel.dtypes import UINT8, DType, parse_dtype
from tensorcli.kernel.integers import Integers, integers
from tensorcli.kernel.layout import Layout, Shape, check_axis, dense, within
from tensorcli.kernel.split import split
from tensorcli.storage.ranges import Extent, Storage, place_of
from tensorcli.storage.sources import Source
from tensorcli.text import tuple_text

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NOT_CAST = "strings, dates and records are converted in numpy, with astype"


class Tensor:
    __slots__ = ("layout", "nbytes", "storage")

    def __init__(self, storage: Storage, layout: Layout) -> None:
        self.storage = storage
        self.layout = layout
        self.nbytes = layout.nbytes

    def __repr__(self) -> str:
        _, shape, strides, offset = self.layout
        return f"Tensor({self.dtype}, {shape=}, {strides=}, {offset=}, storage={self.storage.label!r})"

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def file_offset(self) -> int | None:
        """Where its first element is in its file, if it is there as such."""
        return self.storage.start + self.layout.offset if isinstance(self.storage, Extent) else None

    @property
    def whole(self) -> bool:
        """Whether its bytes, in C order, are exactly its storage."""
        return self.layout.offset == 0 and self.nbytes == self.storage.size and self.layout.contiguous

    @property
    def unbroken(self) -> bool:
        """Whether its bytes, in C order, are one plain run of a source."""
        return type(self.storage) is Extent and self.layout.contiguous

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
        return self if self.layout.contiguous else Computed((self,), self.dtype).tensor()

    def reshape(self, shape: Integers | SupportsIndex) -> "Tensor":
        shape = integers(shape, "a size")
        try:
            return self.view_shape(shape)
        except Refusal:
            return self.contiguous().view_shape(shape)

    def cast(self, dtype: str | DType, lossy: bool = False) -> "Tensor":
        """The same values as another dtype. They are converted, and checked, when they are read."""
        dtype = parse_dtype(dtype)
        if dtype == self.dtype:
            return self
        if dtype.big_endian and dtype.as_found() == self.dtype.as_found():
            return Tensor(self.storage, self.layout._replace(dtype=dtype))
        if "opaque" in (dtype.kind, self.dtype.kind) and dtype != self.dtype.little():
            cause = f"{self.dtype} items are not numbers, so they cannot be cast to {dtype}"
            raw = self.dtype.name.startswith("V")
            raise Refusal("numbers", cause, "view --dtype gives their bits a dtype" if raw else _NOT_CAST)
        return Computed((self,), dtype, lossy=lossy).tensor()

    def numpy(self) -> "NDArray[Any]":
        """A read-only array. For bytes in a local file it is a map of them, and nothing is copied."""
        from tensorcli.engine.export import to_numpy

        return to_numpy(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> "NDArray[Any]":
        import numpy

        return numpy.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> object:
        from tensorcli.engine.export import to_dlpack

        return to_dlpack(self, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU


class Computed(Storage):
    """Bytes that are nowhere yet: the C order of `parts`, joined along `axis`, as `dtype`.

    It is all that --contiguous, concat and cast produce. The engine makes the bytes as it writes them.
    """

    __slots__ = ("axis", "edges", "layout", "lossy", "number", "origin", "parts")
    _numbers = count(1)

    def __init__(self, parts: Sequence[Tensor], dtype: DType, axis: int = 0, lossy: bool = False) -> None:
        self.parts = parts
        self.axis = axis
        self.lossy = lossy
        self.origin: tuple[str | None, str | None] = (None, None)  # the file and tensor to name in an error
        shape = parts[0].shape
        self.edges: Sequence[
            int
        ] = ()  # where parts meet on that axis, and its two ends, if there are several
        if len(parts) > 1:
            self.edges = list(accumulate((part.shape[axis] for part in parts), initial=0))
            shape = (*shape[:axis], self.edges[-1], *shape[axis + 1 :])
        self.layout = dense(dtype, shape)
        self.size = self.layout.nbytes
        self.number = next(self._numbers)

    @property
    def label(self) -> str:
        return f"computed:{self.number}"

    @property
    def converts(self) -> bool:
        return self.parts[0].dtype != self.layout.dtype

    @property
    def end_to_end(self) -> bool:
        """Whether its bytes are just those of its parts, one after another."""
        return not self.converts and all(size == 1 for size in self.layout.shape[: self.axis])

    def tensor(self) -> Tensor:
        return Tensor(self, self.layout)

    def of(self, parts: Sequence[Tensor], dtype: DType | None = None) -> "Computed":
        """The same computation on other parts."""
        twin = Computed(parts, dtype or self.layout.dtype, self.axis, self.lossy)
        twin.origin = self.origin
        return twin


def concatenate(parts: Sequence[Tensor], axis: SupportsIndex = 0) -> Tensor:
    """The inverse of `Tensor.split`."""
    first = parts[0]
    axis = check_axis(axis, len(first.shape))
    for number, part in enumerate(parts):
        if part.dtype.little() != first.dtype.little():
            cause = f"dtypes differ: the first is {first.dtype}, but number {number + 1} is {part.dtype}"
            castable = "opaque" not in (first.dtype.kind, part.dtype.kind)
            hint = "cast them to one dtype first" if castable else f"give them one dtype first: {_NOT_CAST}"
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
    joined = Computed([part.cast(dtype) for part in parts], dtype, axis).tensor()
    if dtype.packed:
        joined.split(axis, sections=[part.shape[axis] for part in parts])  # refuses a seam inside a byte
    return joined


def tensor_at(source: Source, start: int, layout: Layout) -> Tensor:
    return Tensor(Extent(source, start, layout.nbytes), layout)


def bytes_of(storage: Storage) -> Tensor:
    return Tensor(storage, dense(UINT8, (storage.size,)))


def leaves(tensor: Tensor) -> Sequence[Tensor]:
    """The tensors that it is made from, which lie over real bytes."""
    if isinstance(tensor.storage, Computed):
        return [leaf for part in tensor.storage.parts for leaf in leaves(part)]
    return (tensor,)


def same_tensor(a: Tensor, b: Tensor) -> bool:
    """One layout over the same bytes, though their file may have been opened twice."""
    return a.layout == b.layout and place_of(a.storage) == place_of(b.storage)
