"""Headerless data: one tensor's bytes, and nothing else."""

from tensorcli.errors import TensorError
from tensorcli.formats.base import Format, Request, Segment
from tensorcli.formats.impostors import explain
from tensorcli.graph.bundle import Bundle, Origin
from tensorcli.graph.node import bytes_of
from tensorcli.graph.tensor import Tensor, tensor_at
from tensorcli.kernel.dtypes import DType
from tensorcli.kernel.layout import dense
from tensorcli.storage.extents import Extent
from tensorcli.storage.locations import stem_of
from tensorcli.storage.sources import Source


def read(source: Source) -> Bundle:
    """Without a dtype, all that can be done is to say what the file looks like."""
    raise explain(source)


def read_as(source: Source, dtype: DType, offset: int | None, detected: str | None) -> Bundle:
    if detected and offset is None:
        cause = f"it is a {detected} file, and --raw would read its header as data"
        raise TensorError(cause, "leave out --raw, or say where the data starts with --offset BYTES")
    start = offset or 0
    if not 0 <= start <= source.size:
        raise TensorError(f"the offset {start:,} is outside the file, which has {source.size:,} bytes")
    count, spare_bits = divmod((source.size - start) * 8, dtype.bits)
    if spare_bits:
        raise TensorError(
            f"{source.size - start:,} bytes are not a whole number of {dtype} items: "
            f"{spare_bits / 8:g} bytes are left over",
            "check the dtype, or skip a header with --offset BYTES",
        )
    stem = stem_of(source.name)
    origin = Origin(source.name, "raw", stem, (source,), {"before": bytes_of(Extent(source, 0, start))})
    return Bundle({stem: tensor_at(source, start, dense(dtype, (count,)))}, origin=origin)


def encode(bundle: Bundle, request: Request) -> list[Segment]:
    return [*(bundle.origin.leftovers.values() if request.in_place else ()), *bundle.tensors.values()]


def stored_dtype(tensor: Tensor, bundle: Bundle) -> DType:
    """Nothing in the file says its byte order, so it is big-endian only if the user named that order."""
    return tensor.dtype if tensor.dtype.order_named else tensor.dtype.little()


FORMAT = Format("raw", read, encode, stored_dtype, one_tensor=True, states_its_length=False)
