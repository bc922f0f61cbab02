"""Pipes, with no scratch space to fall back on unless a test gives it."""

import contextlib
import io
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import tensorcli as tc
from tensorcli import opening
from tensorcli.formats import npy
from tensorcli.outputs import in_order
from tensorcli.storage import pipes
from tests.support import counting, holds, load, random_index, save_tensors, shell

A = counting(60, 48)


@pytest.fixture
def piped(monkeypatch, shrink):
    """Gives the path of a pipe that sends those bytes. Anything over 2,000 of them streams."""
    shrink(16)
    for module in (pipes, opening, npy):
        monkeypatch.setattr(module, "IN_MEMORY", 2000)
    monkeypatch.setattr(in_order, "HELD_BACK", 100)
    monkeypatch.setenv("TMPDIR", "/nonexistent")
    np.save("a.npy", A)
    outlets = []

    def pipe(data):
        def send():
            with contextlib.suppress(BrokenPipeError), open(inlet, "wb") as file:
                file.write(Path(data).read_bytes() if isinstance(data, str) else data)

        outlet, inlet = os.pipe()
        outlets.append(outlet)
        threading.Thread(target=send, daemon=True).start()
        return f"/dev/fd/{outlet}"

    yield pipe
    for outlet in outlets:
        os.close(outlet)


@contextlib.contextmanager
def stream_to(name):
    with open(name, "wb") as file:
        yield f"/dev/fd/{file.fileno()}"


FORWARD = [
    ("view {}", A),
    ("view {} --slice 3:50:2,1::5", A[3:50:2, 1::5]),
    ("cast {} --dtype f16 then view --slice 10:", A[10:].astype("f2")),
    ("concat a.npy {} a.npy", np.concatenate([A, A, A])),
    ("concat a.npy {} --axis 1", np.concatenate([A, A], 1)),
    ("view {} --shape 30,2,48 --slice :,1", A[1::2]),
]


@pytest.mark.parametrize(("line", "expected"), FORWARD, ids=range(len(FORWARD)))
def test_what_reads_forward_needs_no_scratch_space(line, expected, piped, cli):
    cli(f"{line.format(piped('a.npy'))} -o file.npy")
    holds("file.npy", expected)
    with stream_to("sent.npy") as stream:
        cli(f"{line.format(piped('a.npy'))} -o {stream}")
    holds("sent.npy", expected)
    cli(f"{line.format(piped('a.npy'))} -o file.npz")
    assert np.array_equal(*load("file.npz").values(), expected)
    cli(f"{line.format(piped('a.npy'))} then diff file.npy")
    for look, field in (("hash", "sha256"), ("stats", "zeros")):
        ours, files = cli.json(f"{line.format(piped('a.npy'))} then {look}"), cli.json(f"{look} file.npy")
        assert ours["tensors"][0][field] == files["tensors"][0][field]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_split_streams(axis, piped, cli):
    cli(f"cast {piped('a.npy')} --dtype f64 then split -n 4 --axis {axis} -o {{i}}.npy")
    for i, part in enumerate(np.split(A.astype("f8"), 4, axis)):
        holds(f"{i}.npy", part)


def test_a_split_of_long_rows_streams(piped, cli, monkeypatch):
    monkeypatch.setattr("tensorcli.engine.tuning.LONG_WRITE", 100)
    np.save("wide.npy", wide := counting(9, 160))
    cli(f"split {piped('wide.npy')} -n 2 --axis 1 -o {{i}}.npy")
    holds("1.npy", wide[:, 80:])


def test_of_many_tensors_only_those_that_are_read_backwards_are_kept(piped, cli):
    arrays = {"z": A, "small": A[:5, :9], "a": -A, "ids": np.arange(900)}
    save_tensors("m.safetensors", arrays)
    line = "view {} -t small -T then cast --dtype f16 -o {}"
    expected = {name: a.astype("f2") for name, a in arrays.items()} | {"ids": arrays["ids"]}
    expected["small"] = expected["small"].T
    cli(line.format(piped("m.safetensors"), "file.safetensors"))
    with stream_to("sent.safetensors") as stream:
        cli(line.format(piped("m.safetensors"), stream))
    holds("file.safetensors", expected)
    assert Path("sent.safetensors").read_bytes() == Path("file.safetensors").read_bytes()
    cli(f"diff m.safetensors {piped('m.safetensors')}")
    cli(f"verify {piped('m.safetensors')}")
    cli.refuses(f"view {piped('m.safetensors')} -t z -T -o x.safetensors", "scratch space")


def test_whatever_reads_backwards_is_still_right(piped, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    rng, array = np.random.default_rng(0), counting(12, 10, 14)
    save_tensors("m.safetensors", {"x": array, "y": -array})
    for number in range(60):
        bundle, axes = tc.open(piped("m.safetensors"), stream=True), rng.permutation(3).tolist()
        wanted = {f"{n}": (rng.choice(["x", "y"]), random_index(rng, (10, 10, 10))) for n in range(3)}
        turned = {name: rng.random() < 0.3 for name in wanted}
        views = {n: (bundle[k].permute(axes) if turned[n] else bundle[k])[i] for n, (k, i) in wanted.items()}
        values = {"x": array, "y": -array}
        expected = {
            n: (values[k].transpose(axes) if turned[n] else values[k])[i] for n, (k, i) in wanted.items()
        }
        path = f"{number}.{['safetensors', 'npz'][number % 2]}"
        with stream_to(path) as stream:
            tc.save(views, stream if number % 3 else path, format=path.partition(".")[2], force=True)
        holds(path, expected)
    cli(f"share {piped('m.safetensors')} --tie y=x --discard then share --untie -o both.npz")
    holds("both.npz", {"x": array, "y": array})
    cli(f"concat m.safetensors {piped('m.safetensors')} -t x -o checked.npz")
    holds("checked.npz", {"x": np.concatenate([array, array]), "y": -array})


@pytest.mark.parametrize("options", ["", "--slice 2:4", "--all", "--json"])
def test_show_keeps_only_the_corners(options, piped, cli):
    from_pipe = cli(f"show {piped('a.npy')} {options}")
    assert from_pipe[-150:] == cli(f"show a.npy {options}")[-150:]


def test_a_difference_in_a_pipe_is_found_with_its_values(piped, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # for the file, which is transposed
    np.save("f.npy", np.asfortranarray(np.where(A == 100, -1, A)))
    (found,) = cli.json(f"diff f.npy {piped('a.npy')}", status=1)["differences"]
    assert (found["index"], found["values"]) == ([2, 4], [-1, 100])


@pytest.mark.parametrize("fault", ["short", "long", "value", "underflow"])
def test_a_run_that_fails_late_leaves_nothing_that_can_be_read(fault, piped, cli):
    np.save("bad.npy", {"value": np.where(A.max() == A, 1e9, A), "underflow": A * 1e-12}.get(fault, A))
    data = Path("bad.npy").read_bytes()
    data = {"short": data[:-1], "long": data * 2}.get(fault, data)
    phrase = {"short": "truncated", "long": "--spool", "value": "--lossy", "underflow": "norm"}[fault]
    line = "cast {} --dtype f16 then view --slice {} -o {}"
    rows = ":2" if fault in ("short", "long") else ":"  # the fault is in what is left out
    cli.refuses(line.format(piped(data), rows, "out.npy"), "stage 1 (cast)", phrase)
    with stream_to("sent.npy") as stream:
        cli(line.format(piped(data), rows, stream), status=2)
    with pytest.raises((ValueError, EOFError)):
        np.load("sent.npy")
    assert os.path.getsize("sent.npy") > 0


@pytest.mark.parametrize("format", ["raw", "npz"])
def test_a_format_that_does_not_state_its_length_is_checked_first(format, piped, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with stream_to("sent") as stream:
        cli(f"view {piped(Path('a.npy').read_bytes()[:-1])} --format {format} -o {stream}", status=2)
    assert os.path.getsize("sent") == 0


def test_long_arrays_in_a_series_need_spool_except_to_be_joined(piped, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    twice = Path("a.npy").read_bytes() * 2
    cli.refuses(f"convert {piped(twice)} -o out.npz", "more arrays", "--spool")
    cli.refuses(f"stats {piped(twice)} --fail-on nan", "more arrays")
    assert len(cli.json(f"info {piped(twice)}")["tensors"]) == 1 and "first array" in cli.err
    cli(f"convert {piped(twice)} --spool -o out.npz")
    holds("out.npz", {"stdin.0": A, "stdin.1": A})
    cli(f"concat {piped(twice)} -o out.npy")
    holds("out.npy", np.concatenate([A, A]))
    np.save(short := io.BytesIO(), A[0])
    assert len(cli.json(f"info {piped(short.getvalue() * 50)}")["tensors"]) == 50


def test_a_faint_part_of_a_pipe_says_how_to_have_the_whole_judged(piped, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    np.save("faint.npy", np.where(A < 96, A * 1e-12, A).astype("f4"))
    line = "cast {} --dtype f16 then view --slice :2 -o out.npy"
    cli.refuses(line.format(piped("faint.npy")), "the values read of it", "--spool")
    cli(line.format(piped("faint.npy") + " --spool"))
    assert "(1000,)" in cli(f"view {piped(bytes(1000))} --raw uint8 --slice :2")


def test_the_api_keeps_a_pipe_unless_it_is_told_to_stream(piped, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    kept, streamed = tc.open(piped("a.npy")), tc.open(piped("a.npy"), stream=True)
    assert tc.digests(kept) == tc.digests(streamed) == tc.digests(kept)
    with pytest.raises(tc.Refusal, match="have passed"):
        tc.digests(streamed)


def test_endless_pipes():
    np.save("a.npy", counting(4))
    with open("header", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 4)}
        )
    done = shell(
        """
        ulimit -f 64
        tensorcli info - --get shape < <(cat header /dev/zero)
        tensorcli info - --get shape < <(cat a.npy /dev/zero)
        tensorcli show - --slice 1 < <(cat header /dev/zero) | tail -1
        tensorcli show - --raw uint8 --slice :3 < <(cat /dev/zero) | tail -1
        tensorcli view - --raw uint8 --slice :5 -o five.npy < <(yes)
        head -c 40000000 /dev/zero | tensorcli info - --raw f32 --get shape
        ! tensorcli info - < <(cat /dev/zero)
        """
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.decode().splitlines() == [f"{10**12} 4", "4", "[0. 0. 0. 0.]", "[0 0 0]", "10000000"]
    assert np.load("five.npy").tobytes() == b"y\ny\ny"


def test_real_pipes_at_real_sizes():
    np.save("big.npy", big := counting(4200, 1024))
    done = shell(
        """
        export TMPDIR=/nonexistent
        cat big.npy | tensorcli convert - -o - | tensorcli cast - --dtype f64 -o - | cat > wide.npy
        tensorcli view - -T -o turned.npy < big.npy
        mkfifo one two
        (cat big.npy > one; cat big.npy > two) &
        TMPDIR=. tensorcli diff one two
        """
    )
    assert done.returncode == 0, done.stderr
    holds("wide.npy", big.astype("f8"))
    holds("turned.npy", big.T)
