"""Each job: the command, the same through the Python API, and the scripts that a skilled user would write."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Job(NamedTuple):
    inputs: str
    command: str
    api: str
    rivals: list[str]
    # For a job that prints: from our --json record to what the scripts print.
    answer: Callable[[Any], object] | None = None
    sized: bool = True  # False if its input is the same at every size
    cold: bool = False
    capped: bool = False  # it may use a quarter as much memory as its input, page cache included
    xfs: bool = False
    goal: float | None = None  # its own speed-up at 1 GiB, if it has one
    most_mib: int = 128


def loaded_or_mapped(source: str, script: str) -> list[str]:
    return [f"a = np.load('{source}', mmap_mode={mode!r})\n{script}" for mode in ("r", None)]


def with_torch(source: str, steps: str) -> str:
    tensor = f"torch.from_numpy(np.load('{source}', mmap_mode='c'))"
    return f"import torch; np.save('out/0.npy', {tensor}.{steps}.numpy())"


def view(source: str, steps: str, ours: str, theirs: str | None = None) -> Job:
    return Job(
        source,
        f"view {source} {steps} -o out/0.npy",
        f"(a,) = tc.open('{source}').tensors.values(); tc.save({ours}, 'out/0.npy')",
        loaded_or_mapped(source, f"np.save('out/0.npy', np.ascontiguousarray({theirs or ours}))"),
    )


def permute(source: str, axes: tuple[int, ...] = (1, 0)) -> Job:
    job = view(source, f"--permute '{axes}'", f"a.permute({axes})", f"a.transpose{axes}")
    return job._replace(rivals=[with_torch(source, f"permute{axes}.contiguous()"), *job.rivals], most_mib=256)


def split(source: str, num: int, axis: int) -> Job:
    save = (
        f"for i, p in enumerate(np.array_split(a, {num}, {axis})):\n"
        f" np.save(f'out/{{i}}.npy', np.ascontiguousarray(p))"
    )
    return Job(
        source,
        f"split {source} --num {num} --uneven --axis {axis} -o 'out/{{i}}.npy'",
        f"p = tc.split(tc.open('{source}'), tc.Cut({num}), tc.Rule({axis}, uneven=True))\n"
        "tc.save(p.as_bundles(), 'out/{i}.npy')",
        loaded_or_mapped(source, save)
        if source.endswith("npy")
        else [f"a = np.load('{source}')['x']\n{save}"],
    )


def concat(folder: str, axis: int) -> Job:
    parts = f"(f'{folder}/{{i}}.npy' for i in range(4))"
    return Job(
        folder,
        f"concat '{folder}/{{i}}.npy' --axis {axis} -o out/0.npy",
        f"tc.save(tc.concat(list(map(tc.open, {parts})), tc.Rule({axis})), 'out/0.npy')",
        [f"np.save('out/0.npy', np.concatenate([np.load(p, mmap_mode='r') for p in {parts}], {axis}))"],
    )


def cast(source: str, dtype: str) -> Job:
    return Job(
        source,
        f"cast {source} --dtype {dtype} -o out/0.npy",
        f"tc.save(tc.cast(tc.open('{source}'), '{dtype}'), 'out/0.npy')",
        [with_torch(source, "half()")] * (dtype == "float16")
        + loaded_or_mapped(
            source,
            "import ml_dtypes\n" * (dtype == "bfloat16") + f"np.save('out/0.npy', a.astype('{dtype}'))",
        ),
    )


def cast_checkpoint(source: str) -> Job:
    return Job(
        source,
        f"cast {source} --dtype float16 -o out/0.safetensors",
        f"tc.save(tc.cast(tc.open('{source}'), 'float16'), 'out/0.safetensors')",
        [
            f"import ml_dtypes\n{LIBRARY}t = load_file('{source}')\n"
            "save_file({k: v.astype('f2') for k, v in t.items()}, 'out/0.safetensors')",
            f"import safetensors.torch as st\nt = st.load_file('{source}')\n"
            "st.save_file({k: v.half() for k, v in t.items()}, 'out/0.safetensors')",
        ],
    )


def convert(source: str, output: str, *rivals: str) -> Job:
    return Job(
        source, f"convert {source} -o {output}", f"tc.save(tc.open('{source}'), '{output}')", list(rivals)
    )


SIDE_FILES = (
    "import glob, json, shutil\nshards = sorted(glob.glob('model/*.safetensors'))\n"
    "shutil.copy('model/tokenizer.json', 'out/')\n"
    "json.dump(json.load(open('model/config.json')) | {'dtype': 'float16'}, open('out/config.json', 'w'))\n"
)
LIBRARY = "from safetensors import safe_open\nfrom safetensors.numpy import load_file, save_file\n"
FUSE = """m = load_file('qkv.safetensors'); layers = [k[:-2] for k in m if k.endswith('.q')]
fused = {{f'model.{{p}}.qkv': {join}([m.pop(f'{{p}}.{{x}}') for x in 'qkv']).{cast} for p in layers}}
save_file(fused, 'out/0.safetensors')"""
RESHARD = """f = safe_open('m.safetensors', 'np', backend=%r); keys = f.offset_keys(); n = len(keys) // 4
for i in range(4): save_file({k: f.get_tensor(k) for k in keys[i*n:i*n+n]}, f'out/{i}.safetensors')"""
HEADER = (
    "import json\nf = open(%r, 'rb'); n = int.from_bytes(f.read(8), 'little'); h = json.loads(f.read(n))\n"
)
DIGESTS = """import hashlib, mmap
m = memoryview(mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ))[8 + n:]
d = [hashlib.sha256(m[slice(*t['data_offsets'])]).hexdigest() for t in h.values()]
"""
GROUPS = "print([[k for k, y in zip(h, d) if y == x] for x in dict.fromkeys(d) if d.count(x) > 1])"
STATS = """s = a.min(), a.max(), a.mean(), a.std()
s += a.size - np.count_nonzero(a), np.count_nonzero(np.isnan(a)), np.count_nonzero(np.isinf(a))
print([round(float(x), 2) for x in s])"""
PIPE = """import shutil, sys
npy, i, o = np.lib.format, sys.stdin.buffer, sys.stdout.buffer
npy.read_magic(i); shape, _, dtype = npy.read_array_header_1_0(i)
npy.write_array_header_1_0(o, dict(descr=dtype.str, fortran_order=False, shape=(int(np.prod(shape)),)))
shutil.copyfileobj(i, o)"""
PADDLE = """import struct
def varint(n): return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)
d = b'\\x08\\x05' + b''.join(b'\\x10' + varint(n) for n in a.shape)
f = open('out/0.pdtensor', 'wb'); f.write(bytes(16) + struct.pack('<i', len(d)) + d); a.tofile(f)"""
NO_NUMPY = "# no numpy\n"
RESHAPE = view(
    "a.npy", "--shape -1 --dtype uint16", "a.view_shape([-1]).view_dtype('u2')", "a.reshape(-1).view('u2')"
)

JOBS = {
    "view": RESHAPE._replace(goal=1.3),
    "view-cloned-on-xfs": RESHAPE._replace(xfs=True, goal=4.5),
    "view-to-tview": RESHAPE._replace(
        command=RESHAPE.command.replace("0.npy", "0.tview"),
        api=RESHAPE.api.replace("0.npy", "0.tview"),
        goal=4.5,
    ),
    "view-in-place": RESHAPE._replace(
        command="view out/0.npy --shape -1 --dtype uint16 --in-place",
        api="steps = [tc.Step('shape', '-1'), tc.Step('dtype', 'u2')]\n"
        "tc.save(tc.view(tc.open('out/0.npy'), steps), None)",
        goal=4.5,
    ),
    "split-rows": split("a.npy", 4, 0)._replace(goal=2),
    "split-columns": split("a.npy", 4, 1)._replace(goal=2),
    "split-1000-columns": split("a.npy", 1000, 1),
    "transpose": permute("a.npy")._replace(goal=4),
    "every-other-row": view("a.npy", "--slice ::2", "a[::2]"),
    "every-second-element": view("a.npy", "--slice :,::2", "a[:, ::2]"),
    "reversed-axis": view("a.npy", "--slice :,::-1", "a[:, ::-1]"),
    "cast-bfloat16": cast("a.npy", "bfloat16")._replace(goal=1.1),
    "cast-float16": cast("a.npy", "float16"),
    "pipe": Job(
        "a.npy",
        "cat a.npy | view - --shape -1 -o - | cat > out/0.npy",
        "tc.save(tc.view(tc.open('-', stream=True), [tc.Step('shape', '-1')]), '-')",
        [PIPE],
    ),
    "npy-to-pdtensor": convert("a.npy", "out/0.pdtensor", *loaded_or_mapped("a.npy", PADDLE)),
    "cold-split-columns": split("a.npy", 4, 1)._replace(cold=True),
    "cold-transpose": permute("a.npy")._replace(cold=True),
    "capped-transpose": permute("a.npy")._replace(cold=True, capped=True),
    "stats": Job(
        "a.npy",
        "stats a.npy --json",
        "s = tc.stats(tc.open('a.npy').tensors)['a']; print([round(float(x), 2) for x in s[1:8]])",
        loaded_or_mapped("a.npy", STATS),
        lambda r: [
            round(float(r["tensors"][0][key]), 2)
            for key in ("min", "max", "mean", "std", "zeros", "nan", "inf")
        ],
    ),
    "diff": Job(
        "a.npy twin.npy",
        "diff a.npy twin.npy --json",
        "print(tc.diff(tc.open('a.npy'), tc.open('twin.npy')).equal)",
        [
            "a, b = (np.load(p, mmap_mode='r') for p in ('a.npy', 'twin.npy'))\n" + script
            for script in ("print(np.array_equal(a, b))", "print(np.array_equal(a, b, equal_nan=True))")
        ],
        lambda record: record["equal"],
    ),
    "cast-float16-tiny-values": cast("gradients.npy", "float16"),
    "split-narrow-columns": split("narrow.npy", 4, 1),
    "rows-of-3": view("four.npy", "--slice :,:3", "a[:, :3]"),
    "nchw-to-nhwc": permute("nchw.npy", (0, 2, 3, 1)),
    "nhwc-to-nchw": permute("nhwc.npy", (0, 3, 1, 2)),
    "permute-5d": permute("five.npy", (3, 0, 4, 2, 1)),
    **{f"transpose-{kind}-{n}B": permute(f"{kind}{n}.npy") for kind in ("odd", "tall") for n in (1, 2, 8)},
    "fortran-split": split("fortran.npy", 4, 0)._replace(most_mib=256),
    "big-endian": cast("big.npy", "float32"),
    "concat-rows": concat("rows", 0),
    "concat-columns": concat("columns", 1),
    "raw-to-npy": Job(
        "a.bin",
        "convert a.bin --raw float32 -o out/0.npy",
        "tc.save(tc.open('a.bin', raw='float32'), 'out/0.npy')",
        [f"np.save('out/0.npy', np.{read}('a.bin', 'float32'))" for read in ("fromfile", "memmap")],
    ),
    "reshard": Job(
        "m.safetensors",
        "convert m.safetensors --max-shard-size QUARTER -o out/",
        "tc.save(tc.open('m.safetensors'), 'out/', max_shard_size=QUARTER)",
        [LIBRARY + RESHARD % backend for backend in ("mmap", "pread")],
        goal=2.5,
    ),
    "safetensors-to-npz": convert(
        "m.safetensors", "out/0.npz", LIBRARY + "np.savez('out/0.npz', **load_file('m.safetensors'))"
    ),
    "hash": Job(
        "m.safetensors",
        "hash m.safetensors --json",
        "print(list(tc.digests(tc.open('m.safetensors').tensors).values()))",
        [NO_NUMPY + HEADER % "m.safetensors" + DIGESTS + "print(d)"],
        lambda record: [tensor["sha256"] for tensor in record["tensors"]],
    ),
    "share-report": Job(
        "twins.safetensors",
        "share twins.safetensors --json",
        "print(tc.sharing(tc.open('twins.safetensors')).identical)",
        [NO_NUMPY + HEADER % "twins.safetensors" + DIGESTS + GROUPS],
        lambda record: record["identical"],
    ),
    "verify": Job(
        "m.safetensors",
        "verify m.safetensors --json",
        "print(tc.verify(tc.open('m.safetensors')) > 0)",
        [
            LIBRARY
            + "f = safe_open('m.safetensors', 'np'); print(all(f.get_tensor(k).size for k in f.keys()))"
        ],
        lambda record: record["ok"],
    ),
    "cast-checkpoint": cast_checkpoint("bf16.safetensors"),
    "chain": Job(
        "qkv.safetensors",
        "concat qkv.safetensors -t '{p}.{part}' --from q,k,v --as '{p}.qkv' "
        "then convert --rename '*=model.*' then cast --dtype float16 -o out/0.safetensors",
        "m = tc.fuse(tc.open('qkv.safetensors'), 'qkv', tc.Pick('{p}.{part}'), '{p}.qkv')\n"
        "tc.save(tc.cast(tc.rename(m, [('*', 'model.*')]), 'float16'), 'out/0.safetensors')",
        [
            f"import ml_dtypes\n{LIBRARY}" + FUSE.format(join="np.concatenate", cast="astype('f2')"),
            "import torch\nfrom safetensors.torch import load_file, save_file\n"
            + FUSE.format(join="torch.cat", cast="half()"),
        ],
        goal=5,
    ),
    "four-ranks-to-two": Job(
        "columns",
        "concat 'columns/{i}.npy' --axis 1 then split --num 2 --axis 1 -o 'out/{i}.npy'",
        "m = tc.concat([tc.open(f'columns/{i}.npy') for i in range(4)], tc.Rule(1))\n"
        "tc.save(tc.split(m, tc.Cut(2), tc.Rule(1)).as_bundles(), 'out/{i}.npy')",
        [
            "t = [np.load(f'columns/{i}.npy', mmap_mode='r') for i in range(4)]\n"
            "for i in range(2): np.save(f'out/{i}.npy', np.concatenate(t[2 * i : 2 * i + 2], 1))"
        ],
    ),
    "cast-then-split": Job(
        "a.npy",
        "cast a.npy --dtype float16 then split --num 8 --axis 1 -o 'out/{i}.npy'",
        "p = tc.split(tc.cast(tc.open('a.npy'), 'float16'), tc.Cut(8), tc.Rule(1))\n"
        "tc.save(p.as_bundles(), 'out/{i}.npy')",
        loaded_or_mapped(
            "a.npy", "for i, p in enumerate(np.split(a, 8, 1)): np.save(f'out/{i}.npy', p.astype('f2'))"
        ),
    ),
    "cast-model": Job(
        "model",
        "cast model --dtype float16 -o out/",
        "tc.save(tc.cast(tc.open('model'), 'float16'), 'out/')",
        [
            f"{LIBRARY}{SIDE_FILES}"
            "t = {k: v.astype('f2') for p in shards for k, v in load_file(p).items()}\n"
            "save_file(t, 'out/model.safetensors')",
            f"import safetensors.torch as st\n{SIDE_FILES}"
            "t = {k: v.half() for p in shards for k, v in st.load_file(p).items()}\n"
            "st.save_file(t, 'out/model.safetensors')",
        ],
    ),
    "split-quantised": Job(
        "int8.safetensors",
        "split int8.safetensors -t '*.weight' --num 2 -o 'out/{i}.safetensors'",
        "p = tc.split(tc.open('int8.safetensors'), tc.Cut(2), pick=tc.Pick('*.weight'))\n"
        "tc.save(p.as_bundles(), 'out/{i}.safetensors')",
        [
            f"{LIBRARY}t = load_file('int8.safetensors')\nfor i in range(2):\n"
            " save_file({k: np.split(v, 2)[i] for k, v in t.items()}, f'out/{i}.safetensors')"
        ],
    ),
    "merge-shards": convert(
        "shards",
        "out/0.safetensors",
        LIBRARY
        + "import glob\nt = {k: v for p in sorted(glob.glob('shards/*s')) for k, v in load_file(p).items()}\n"
        "save_file(t, 'out/0.safetensors')",
    ),
    "npz-to-safetensors": convert(
        "m.npz", "out/0.safetensors", LIBRARY + "save_file(dict(np.load('m.npz')), 'out/0.safetensors')"
    ),
    "compressed-npz-in-100": split("packed.npz", 100, 0),
    "50000-tensors": Job(
        "tiny.safetensors",
        "convert tiny.safetensors --rename 'h.{x}=layers.{x}' -o out/0.safetensors",
        "tc.save(tc.rename(tc.open('tiny.safetensors'), [('h.{x}', 'layers.{x}')]), 'out/0.safetensors')",
        [
            LIBRARY + "t = load_file('tiny.safetensors')\n"
            "save_file({'layers' + k[1:]: v for k, v in t.items()}, 'out/0.safetensors')"
        ],
        sized=False,
    ),
    "cast-50000-tensors": cast_checkpoint("tiny.safetensors")._replace(sized=False),
    "10000-files": Job(
        "files",
        "view 'files/{i}.npy' --shape -1 -o 'out/{stem}.npy'",
        "steps = [tc.Step('shape', '-1')]\n"
        "tc.save([tc.view(tc.open(f'files/{i}.npy'), steps) for i in range(10000)], 'out/{stem}.npy')",
        ["for i in range(10000): np.save(f'out/{i}.npy', np.load(f'files/{i}.npy').reshape(-1))"],
        sized=False,
    ),
    "info-100000-tensors": Job(
        "many.safetensors",
        "info many.safetensors --json",
        "print(len(tc.open('many.safetensors')))",
        [
            NO_NUMPY
            + HEADER % "many.safetensors"
            + "open('/dev/null', 'w').write(json.dumps(h)); print(len(h))"
        ],
        lambda record: len(record["tensors"]),
        sized=False,
    ),
    "show-json-16MiB": Job(
        "16MiB.npy",
        "show 16MiB.npy --json",
        "import json\nfor n, row in enumerate(tc.open('16MiB.npy')['16MiB'].numpy()):\n"
        " print(', ' if n else '[', json.dumps(row.tolist()), sep='', end='')\nprint(']')",
        ["import json; print(json.dumps(np.load('16MiB.npy').tolist()))"],
        lambda record: record["tensors"][0]["values"],
        sized=False,
    ),
    "show-100GiB": Job(
        "sparse.npy",
        "show sparse.npy --slice -2:,-2: --json",
        "print(tc.open('sparse.npy')['sparse'][-2:, -2:].numpy().tolist())",
        ["print(np.load('sparse.npy', mmap_mode='r')[-2:, -2:].tolist())"],
        lambda record: record["tensors"][0]["values"],
        sized=False,
    ),
}
