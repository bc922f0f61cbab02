import ctypes
import os
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import tensorcli as tc
from tests.support import counting, dtype_named, fingerprint, holds, save_tensors, shell


def test_an_array_is_a_read_only_map_of_the_file():
    np.save("a.npy", counting(6, 8))
    array = np.asarray(tc.open("a.npy")["a"][::-2, 1:5])
    assert np.array_equal(array, counting(6, 8)[::-2, 1:5])
    assert array.strides == (-64, 4)
    assert not array.flags.writeable and not array.flags.owndata


def test_ml_dtypes_and_0d():
    arrays = {"w": counting(2, 3).astype(dtype_named("bfloat16")), "s": np.array(3, "int8")}
    save_tensors("a.safetensors", arrays)
    bundle = tc.open("a.safetensors")
    assert fingerprint({name: bundle[name].numpy() for name in bundle}) == fingerprint(arrays)


def test_dlpack_keeps_strides_and_cannot_write_to_the_file():
    np.save("a.npy", counting(6, 8))
    taken = np.from_dlpack(tc.open("a.npy")["a"][1:, ::2])
    assert np.array_equal(taken, counting(6, 8)[1:, ::2]) and taken.strides == (32, 8)
    if taken.flags.writeable:
        taken[...] = -1
    holds("a.npy", counting(6, 8))


def test_a_tensor_of_a_rewritten_file_is_refused():
    np.save("a.npy", counting(6))
    tensor = tc.open("a.npy")["a"]
    np.save("a.npy", counting(7))
    with pytest.raises(tc.TensorError, match="changed"):
        tensor.numpy()


def test_any_number_of_arrays_live_within_a_few_descriptors():
    save_tensors("a.safetensors", {f"w{n}": np.full(20_000, n, "f4") for n in range(300)})
    program = """
import tensorcli as tc
model = tc.open("a.safetensors")
tensors = [model[f"w{n}"] for n in range(300)]
arrays = [(n, t.numpy(), t[:5].numpy(), t.cast("float64").numpy()) for n, t in enumerate(tensors)]
assert all((array == n).all() for n, *each in arrays for array in each)
"""
    Path("p.py").write_text(program)
    done = shell(f"ulimit -n 64; {sys.executable} p.py")
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_file_larger_than_memory_is_mapped_for_as_long_as_a_view_lives():
    count = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    np.lib.format.open_memmap("huge.npy", "w+", "uint8", (count,))[-1] = 7
    tail = tc.open("huge.npy")["huge"].numpy()[-2:]
    assert tail.tolist() == [0, 7] and "huge.npy" in Path("/proc/self/maps").read_text()
    del tail
    assert os.path.abspath("huge.npy") not in Path("/proc/self/maps").read_text()


def test_a_write_to_one_array_reaches_no_other():
    np.save("a.npy", counting(1 << 16))
    tensor = tc.open("a.npy")["a"]
    first = tensor.numpy()
    ctypes.memset(first.ctypes.data, 1, first.nbytes)  # as torch.from_numpy(first) allows
    assert np.array_equal(tensor.numpy(), counting(1 << 16))
    holds("a.npy", counting(1 << 16))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_member_is_checked_once_however_many_rows_are_taken(save, monkeypatch):
    save("a.npz", x=counting(50, 1000))
    tensor, checked, crc32 = tc.open("a.npz")["x"], [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda data, crc: checked.append(len(data)) or crc32(data, crc))
    assert np.array_equal([row.numpy() for row in tensor], counting(50, 1000))
    assert tensor.nbytes <= sum(checked) < 2 * tensor.nbytes
