import pytest

from tensorcli import Refusal, share_buffer, share_data
from tensorcli.graph.tensor import tensor_at
from tensorcli.kernel.dtypes import DTYPES
from tensorcli.kernel.layout import dense
from tensorcli.storage.sources import Memory


def tensor(dtype, *shape):
    layout = dense(DTYPES[dtype], shape)
    return tensor_at(Memory(bytes(layout.nbytes)), 0, layout)


def test_share_data_keeps_storage_and_layout():
    view = tensor("bfloat16", 4, 6)[1:, ::2]
    shared = share_data(view)
    assert shared is not view and shared.storage is view.storage and shared.layout == view.layout


def test_an_output_takes_storage_offset_and_dtype_and_keeps_its_shape_unless_flagged():
    giver, taker = tensor("float32", 4, 6)[2:], tensor("int8", 5, 2)
    kept, flagged, skipped, absent = share_buffer(
        [giver, giver, None, giver], [taker, taker, taker, None], [False, True, False, False]
    )
    assert kept.storage is giver.storage and kept.layout == (DTYPES["float32"], (5, 2), (2, 1), 48)
    assert flagged.layout == giver.layout
    assert skipped is taker and absent is None


@pytest.mark.parametrize(
    ("inputs", "outputs", "flags", "rule"),
    [
        ([tensor("int8", 4)], [], [], "list-lengths"),
        ([tensor("int8", 4)], [tensor("int8", 4)], [True, True], "list-lengths"),
        ([tensor("int8", 4)[::2]], [tensor("int8", 2)], [], "contiguous"),
        ([tensor("int8", 4)], [tensor("int8", 5)], [], "fit"),
    ],
)
def test_refusals(inputs, outputs, flags, rule):
    with pytest.raises(Refusal) as caught:
        share_buffer(inputs, outputs, flags)
    assert caught.value.rule == rule
