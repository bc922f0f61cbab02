"""Past a limit, the refusal comes under a cap on CPU time and memory. Below, memory stays flat."""

import json
import os
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import COMMAND, entry, holds, safetensors_bytes, shell


def npy(header):
    return b"\x93NUMPY\x02\x00" + len(header).to_bytes(4, "little") + header.encode()


def zip_that_claims(size):
    with zipfile.ZipFile("z", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr(
            "a.npy", npy("{'descr': '|u1', 'fortran_order': False, 'shape': (1,)}") + bytes(1 << 20)
        )
        archive.infolist()[0].file_size = size
    return Path("z").read_bytes()


CASES = {
    "json header": (lambda: (100_000_001).to_bytes(8, "little") + b'{"', "limit is 100,000,000"),
    "npy header": (lambda: b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "limit is 524,288"),
    "json nesting": (lambda: safetensors_bytes(b'{"a":' + b"[" * 10**6), "nested too deeply"),
    "descr nesting": (lambda: npy("{'descr': " + "[('a', " * 40 + "'u1'" + ")]" * 40 + "}"), "limit is 32"),
    "npy nesting": (lambda: npy("[" * 10**5), "nested too deeply"),
    "rank": (lambda: safetensors_bytes({"a": entry("U8", [1] * 10**5, 0, 1)}), "limit is 64"),
    "size": (lambda: safetensors_bytes({"a": entry("U8", [2**62] * 60, 0, 1)}), "bytes in a tensor"),
    "tensors": (
        lambda: safetensors_bytes(b'{"a":{' + b'"data_offsets":0,' * 1_000_001),
        "limit is 1,000,000",
    ),
    "lod levels": (lambda: struct.pack("<IQ", 0, 2**60) + bytes(99), "limit is 32"),
    "inflated": (lambda: zip_that_claims(2**40 + 1), "once inflated"),
    "understated": (lambda: zip_that_claims(1000), "more than the size"),
}


@pytest.mark.parametrize("case", CASES)
def test_input_past_a_limit(case):
    make, cause = CASES[case]
    Path("x.pdtensor").write_bytes(make())
    done = shell(f"ulimit -t 5; {'ulimit -v 400000;' * (sys.platform == 'linux')} tensorcli hash x.pdtensor")
    assert done.returncode == 2 and cause in done.stderr.decode()


@pytest.mark.parametrize("how", ["--size 1", "--num 1000000000 --uneven"])
def test_too_many_parts(how):
    np.save("a.npy", np.zeros((10**12, 0)))
    done = shell(f"ulimit -t 5; tensorcli split a.npy {how}")
    assert done.returncode == 2 and b"limit is 100,000" in done.stderr


FAR = 5 << 30


@pytest.mark.parametrize("name", ["a.npy", "a.safetensors", "a.pdtensor", "a.npz", "a.bin --raw uint8"])
def test_offsets_past_4_gib(name, cli):
    """In sparse files. The zip's big member is never read, so it needs no true CRC."""
    header = {
        "a.npy": npy(f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({FAR + 3},)}}"),
        "a.safetensors": safetensors_bytes({"a": entry("U8", [FAR + 3], 0, FAR + 3)}),
        "a.pdtensor": bytes(16) + struct.pack("<i", 8) + bytes([8, 20, 16, 0x83, 0x80, 0x80, 0x80, 0x14]),
    }.get(name, b"")
    with open(name.split()[0], "wb") as file:
        file.write(header)
        file.seek(FAR, os.SEEK_CUR)
        if name == "a.npz":
            np.savez(file, a=np.uint8([1, 2, 3]))
            file.seek(0)
            file.write(b"PK\x03\x04")
        else:
            file.write(b"\1\2\3")
    assert cli.json(f"view {name} --slice -3: -o v.tview")["tensors"][0]["file_offset"] >= FAR
    cli("convert v.tview -o out.npy")
    holds("out.npy", np.uint8([1, 2, 3]))


PEAK = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print([status, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)])
"""


@pytest.mark.parametrize(
    ("line", "most"),
    [
        ("view a.npy -T -o out.npy", 256),
        ("split a.npy --axis 1 -n 256 -o {i}.npy", 128),
        ("cast a.npy --dtype int8 -o -", 128),
        ("stats a.npy", 128),
        ("diff a.npy b.tview --atol 1", 128),
    ],
)
def test_peak_memory_is_less_than_the_input(line, most, cli):
    np.lib.format.open_memmap("a.npy", "w+", "float32", (9216, 9216))
    cli("view a.npy --dtype int32 --slice ::-1 -o b.tview")
    status, mib = json.loads(subprocess.check_output([sys.executable, "-c", PEAK, *COMMAND, *line.split()]))
    assert status == 0 and mib <= most
    for path in Path().glob("*.npy"):
        path.unlink()


@pytest.mark.parametrize("workers", [2, 4])
def test_peak_memory_of_transposes_of_many_sizes(workers, cli):
    header, end = {}, 0
    for number, shape in enumerate(np.random.default_rng(0).integers(1500, 5500, (40, 2)).tolist()):
        header[str(number)] = entry("F32", shape, end, end := end + 4 * shape[0] * shape[1])
    Path("a.safetensors").write_bytes(start := safetensors_bytes(header))
    os.truncate("a.safetensors", len(start) + end)
    cli("view a.safetensors -T -o v.tview")
    program = (
        f"import os, tensorcli.__main__ as m; os.sched_getaffinity = lambda _: range({workers}); m.main()"
    )
    for line in ("convert v.tview -o o.safetensors", "diff o.safetensors v.tview"):
        command = [sys.executable, "-c", PEAK, sys.executable, "-c", program, *line.split()]
        status, mib = json.loads(subprocess.check_output(command))
        assert status == 0 and mib <= 200  # the promise is 256, for any number of them
    os.unlink("o.safetensors")
