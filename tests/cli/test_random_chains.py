"""Random chains of every writing command, at tiny block sizes, against numpy."""

import os
from collections import Counter

import numpy as np
import pytest

from tensorcli.storage import sources
from tests.support import EVERY_ROUTE, holds, load, random_index, random_shape_of, save_tensors

NAMES = ("w.q", "w.k")


def spelt(index):
    def word(item):
        ends = (item.start, item.stop, item.step) if isinstance(item, slice) else None
        return ":".join("" if end is None else str(end) for end in ends) if ends else str(item)

    return ",".join(word(item).replace("Ellipsis", "...") for item in index)


def listed(numbers):
    return f"({','.join(map(str, numbers))})"


def view(rng, arrays, first):
    step = rng.choice(["slice", "permute", "permute", "reshape", "dtype"])
    if step == "slice":
        index = random_index(rng, first.shape)
        return f"view --slice {spelt(index)}", {name: a[index] for name, a in arrays.items()}
    if step == "permute":
        axes = rng.permutation(first.ndim)
        return f"view --permute {listed(axes)}", {name: a.transpose(axes) for name, a in arrays.items()}
    if step == "reshape" or not first.ndim:
        shape = random_shape_of(rng, first.size)  # --shape: to the next stage, its input is in C order
        return f"view --shape {listed(shape)}", {name: a.reshape(shape) for name, a in arrays.items()}
    dtype = f"int{8 * rng.choice([n for n in (1, 2, 4) if first.shape[-1] * first.itemsize % n == 0])}"
    return f"view --contiguous --dtype {dtype}", {
        n: np.ascontiguousarray(a).view(dtype) for n, a in arrays.items()
    }


def cast(rng, arrays, first):
    dtype = rng.choice(["float16", "float32", "float64", "int8", "int32"])
    info = (np.finfo if dtype[0] == "f" else np.iinfo)(dtype)
    rounded = {
        name: a.astype("f8") if dtype[0] == "f" else np.rint(a.astype("f8")) for name, a in arrays.items()
    }
    results = {name: np.asarray(np.clip(a, info.min, info.max)).astype(dtype) for name, a in rounded.items()}
    return f"cast -t * --lossy --dtype {dtype}", results


def concat(rng, arrays, first):
    """With a file, which is written here."""
    others = {name: (rng.normal(size=first.shape) * 50).astype(first.dtype) for name in arrays}
    save_tensors(path := f"other{len(os.listdir())}.safetensors", others)
    stack = not first.ndim or (first.ndim < 4 and rng.random() < 0.3)
    axis, join = int(rng.integers(first.ndim + stack)), np.stack if stack else np.concatenate
    return f"concat {path} --axis {axis}{' --stack' * stack}", {
        n: join([a, others[n]], axis) for n, a in arrays.items()
    }


def resplit(rng, arrays, first):
    """Fuse the two, and cut that in two again, on any axis and in groups."""
    if not first.ndim:
        return convert(rng, arrays, first)
    axis, fused = int(rng.integers(first.ndim)), int(rng.integers(first.ndim))
    whole = np.concatenate([arrays[name] for name in NAMES], fused)
    axis = fused if whole.shape[axis] % 2 else axis
    groups = int(rng.choice([n for n in (1, 2, 3) if whole.shape[axis] % (2 * n) == 0]))
    shares = [np.split(group, 2, axis) for group in np.split(whole, groups, axis)]
    halves = {name: np.concatenate(parts, axis) for name, parts in zip(NAMES, zip(*shares))}
    fuse = f"concat -t w.{{part}} --from q,k --axis {fused} --as w"
    return f"{fuse} then split --into q,k --axis {axis} --groups {groups}", halves


def convert(rng, arrays, first):
    return "convert --rename w.q=w.k --rename w.k=w.q", dict(
        zip(NAMES, [arrays[name] for name in NAMES[::-1]])
    )


def share(rng, arrays, first):
    return "share --tie w.k=w.q --discard then share --untie", dict.fromkeys(NAMES, arrays["w.q"])


def random_chain(rng):
    shape = rng.choice([1, 2, 3, 4, 6, 12, 24], rng.integers(1, 4))
    arrays = {name: (rng.normal(size=shape) * 300).astype("f4") for name in NAMES}
    save = rng.choice(
        [save_tensors, save_tensors, save_tensors, lambda path, a: np.savez_compressed(path, **a)]
    )
    save(source := "in.safetensors" if save is save_tensors else "in.npz", arrays)
    stages, touched = [f"convert {source}"], sum(array.nbytes for array in arrays.values())
    for _ in range(rng.integers(1, 6)):
        first = arrays["w.q"]
        if 0 < first.size < 4000:
            command = rng.choice([view, view, view, cast, cast, concat, resplit, convert, share])
            stage, arrays = command(rng, arrays, first)
            stages.append(stage)
            touched += 2 * first.nbytes * (command is concat)
    return stages, arrays, touched


@pytest.fixture
def traffic(monkeypatch):
    """The bytes that the engine reads from files, and from or for scratch space."""
    counts, real = Counter(), sources.LocalSource.read_runs

    def read_runs(source, offsets, length, into):
        counts["read"] += len(offsets) * length
        real(source, offsets, length, into)

    def descriptor(scratch):
        counts[scratch] = scratch.size
        return held(scratch)

    held = sources.Scratch.descriptor
    monkeypatch.setattr(sources.LocalSource, "read_runs", read_runs)
    monkeypatch.setattr(sources.Scratch, "descriptor", descriptor)
    return counts


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_chains(cli, shrink, routes, traffic, monkeypatch, tmp_path):
    monkeypatch.setattr(
        sources.Source, "gap", 0
    )  # or a tiny file is one gap, and any read may take all of it
    for seed in range(int(os.environ.get("CHAINS", 300))):
        rng = np.random.default_rng(seed)
        os.chdir(tmp_path)
        os.mkdir(str(seed))
        os.chdir(str(seed))
        shrink(int(rng.choice([2, 8, 32])))
        stages, arrays, touched = random_chain(rng)
        first, output = arrays["w.q"], rng.choice(["out.safetensors", "out.npz", "{i}.safetensors"])
        parts = {output.format(i=0): arrays}
        if "{i}" in output:
            axis, num = (int(rng.integers(first.ndim)), 3) if first.ndim else (0, 0)
            stages += [f"split -n 3 --uneven --axis {axis}", "convert --meta a=b"] if num else []
            pieces = {name: np.array_split(a, 3, axis) if num else [a] for name, a in arrays.items()}
            parts = {f"{i}.safetensors": {n: each[i] for n, each in pieces.items()} for i in range(num or 1)}
            output = output if num else "0.safetensors"
        line = f"{' then '.join(stages)} -o {output}"
        forecast = cli.json(f"{line} --dry-run")["bytes"]
        traffic.clear()
        cli(line)
        for path, expected in parts.items():
            holds(path, expected)

        read, spilled = traffic.pop("read", 0), sum(traffic.values())
        written = sum(array.nbytes for path in parts for array in load(path).values())
        headers = 1024 * len(os.listdir())
        assert spilled == forecast["spilled"], line
        assert read <= 4 * (touched + written) + headers, line
        assert spilled <= 4 * (touched + written), line
        turned = "--permute" in line and ("--shape" in line or "--dtype int" in line or "--groups" in line)
        assert not spilled or turned or "npz" in line, line
    assert routes.keys() == EVERY_ROUTE
