"""Pipes and many inputs, in real processes."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import counting, holds, on_terminal, shell

A = counting(600, 800)


@pytest.fixture(autouse=True)
def source(in_empty_folder):
    np.save("a.npy", A)


def test_every_writing_command_in_one_pipeline():
    done = shell(
        "cat a.npy | tensorcli view - -T -o - | tensorcli convert - --format npz --compress -o - "
        "| tensorcli split - --into l,r --format safetensors -o - "
        "| tensorcli share - --tie twin=stdin.l -o - "
        "| tensorcli concat - -x twin -t '{n}.{part}' --from r,l -o - "
        "| tensorcli cast - --dtype int32 --format npy -o - > out.npy"
    )
    assert done.returncode == 0, done.stderr
    holds("out.npy", np.roll(A.T, 400, 0).astype("int32"))


def test_every_reading_command_and_process_substitution():
    looks = "; ".join(
        f"cat a.npy | tensorcli {c} -" for c in ("info", "show", "stats", "hash", "verify", "diff a.npy")
    )
    done = shell(f"{looks}; tensorcli concat <(cat a.npy) <(cat a.npy) -o >(cat > out.npy); wait $!")
    assert done.returncode == 0, done.stderr
    holds("out.npy", np.concatenate([A, A]))


def test_a_truncated_pipe_sends_nothing_on():
    done = shell("head -c 100000 a.npy | tensorcli view - -o -")
    assert (done.returncode, done.stdout) == (2, b"") and b"truncated" in done.stderr


@pytest.mark.parametrize("outlet", ["| cat >", ">", ">>"])
def test_a_long_pipe_is_passed_on_exactly(outlet):
    long = np.arange(5_000_003, dtype="u4")
    np.save("long.npy", long)
    done = shell(f"cat long.npy | tensorcli view - --slice 5: -o - {outlet} out.npy")
    assert done.returncode == 0, done.stderr
    holds("out.npy", long[5:])
    assert np.load("out.npy", mmap_mode="r").offset + long[5:].nbytes == os.path.getsize("out.npy")


def test_a_pipe_that_does_not_block_gets_every_byte():
    np.save("long.npy", long := np.arange(2_000_000, dtype="u4"))
    unblock = f"{sys.executable} -c 'import os; os.set_blocking(1, False)'"
    done = shell(f"cat long.npy | ({unblock}; tensorcli view - -o -) | (sleep 0.5; cat > out.npy)")
    assert done.returncode == 0, done.stderr
    holds("out.npy", long)


def test_bytes_that_wait_in_a_pipe_do_not_change_with_their_file():
    np.save("short.npy", short := np.arange(2000, dtype="u4"))
    write = "tensorcli view short.npy -o -; dd if=/dev/zero of=short.npy conv=notrunc count=16; touch done"
    done = shell(f"({write}) | (until [ -e done ]; do sleep 0.02; done; cat > out.npy)")
    assert done.returncode == 0, done.stderr
    holds("out.npy", short)


@pytest.mark.parametrize(
    "line", ["convert a.npy -o -", "convert <(cat a.npy) -o -", "split a.npy -n 600 --json"]
)
def test_a_closed_pipe_ends_quietly(line):
    done = shell(f"tensorcli {line} | head -c 1")
    assert (done.returncode, done.stderr) == (141, b"")


def test_stdout_may_be_neither_the_input_nor_a_terminal():
    assert shell("tensorcli view a.npy -T -o - >> a.npy").returncode == 2
    assert os.path.getsize("a.npy") == 128 + A.nbytes
    assert "terminal" in on_terminal(["convert", "a.npy", "-o", "-"])


def test_more_inputs_and_outputs_than_may_be_open():
    os.mkdir("in")
    for i in range(600):
        np.save(f"in/{i} x.npy", A[i, :4])
    Path("list.txt").write_bytes(
        "\ufeff".encode() + "".join(f"in/{i} x.npy \r\n\r\n" for i in range(600)).encode()
    )
    done = shell(
        "ulimit -n 128; tensorcli view --files-from list.txt --slice ::-1 -o 'out/{stem}.npy';"
        "tensorcli concat 'out/{i} x.npy' --stack --axis 1 -o all.npy;"
        "tensorcli split a.npy --axis 1 -n 400 -o 'parts/{i}.npy'"
    )
    assert done.returncode == 0, done.stderr
    holds("all.npy", A[:, 3::-1].T)
    holds("parts/399.npy", A[:, 798:])
