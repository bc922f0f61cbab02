"""Time and peak memory at a usual size and at ten times that. It needs 45 GiB of free disk."""

import os
import shutil
import subprocess
import sys
import tempfile

from run import TENSORCLI, timed

PATIENCE = 600  # seconds
SPARSE = "np.lib.format.open_memmap('in.npy', 'w+', 'float32', (n * 2**13, 2**15))"
TENSORS = "save_file({f'h.{i}.w': np.ones(16, 'f4') for i in range(n)}, 'in.safetensors')"
MATRIX = "np.save('in.npy', np.ones((n * 16, 64), 'f4'))"
FUSED = "np.save('in.npy', np.ones((1024, 3 * n), 'f4'))"
# What grows, its usual size, the script that makes the input, and the commands.
CASES = [
    (
        "GiB, sparse",
        4,
        SPARSE,
        ["stats in.npy", "split in.npy -n 4 --axis 1 -o out/", "view in.npy -T -o out/"],
    ),
    (
        "tensors",
        10_000,
        TENSORS,
        [
            "info in.safetensors",
            "hash in.safetensors",
            "cast in.safetensors --dtype f16 -o out/",
            "split in.safetensors -n 4 -o 'out/{{i}}.safetensors'",
        ],
    ),
    ("groups", 256, FUSED, ["split in.npy -n 3 --axis 1 --groups {n} -o out/"]),
    ("parts", 1_000, MATRIX, ["split in.npy -n {n} -o out/", "split in.npy -n {n} -o out/parts.safetensors"]),
]


def measure(make: str, command: str, n: int) -> str:
    script = f"import numpy as np; from safetensors.numpy import save_file; n = {n}; {make}"
    subprocess.run([sys.executable, "-c", script], check=True)
    os.sync()
    run = timed(f"exec {TENSORCLI} {command.format(n=n)}", PATIENCE) or sys.exit(f"failed: {command}")
    shutil.rmtree("out", ignore_errors=True)
    return f"{run.seconds:.2f} s, {run.mib} MiB"


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    print("| command | usual size | at that size | at ten times it |\n|---|---|--:|--:|")
    for unit, usual, make, commands in CASES:
        for command in commands if unit in (sys.argv[1:] or [unit]) else []:
            cells = [measure(make, command, n) for n in (usual, 10 * usual)]
            print(f"| `{command.format(n='N')}` | {usual:,} {unit} | {' | '.join(cells)} |", flush=True)
