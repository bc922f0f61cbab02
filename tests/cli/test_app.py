import re
import subprocess
import sys

import numpy as np
import pytest

import tensorcli
from tensorcli.cli.app import COMMANDS
from tests.support import counting, holds, save_tensors, shell


@pytest.mark.parametrize(
    "line",
    [
        "info m.safetensors --json",
        "split a.npy --num 4 -o {i}.npy",
        "split a.npy --num 2 --axis 1 -o {i}.npy",
        "view a.npy --shape -1 --dtype uint16 -o out.npy",
        "view m.safetensors --slice 1: -o out.safetensors",
        "hash m.safetensors --json",
    ],
)
def test_headers_and_byte_copies_import_neither_numpy_nor_rich(line):
    np.save("a.npy", counting(2048, 1024))
    save_tensors("m.safetensors", {"w": counting(4, 4)})
    command = [sys.executable, "-X", "importtime", "-m", "tensorcli", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "typer" in imported and not imported & {"numpy", "rich", "ml_dtypes", "fsspec", "distributed"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_examples_and_the_shared_options(command, cli):
    text = cli(f"{command} --help")
    assert f"tensorcli {command} " in text.partition("Examples:")[2]
    assert all(
        option in text for option in ("--json", "--quiet", "--raw", "--exclude", "--skip", "--files-from")
    )
    extra = {"split": "-n 1", "cast": "--dtype f32", "diff": "a.npy"}.get(command, "")
    np.save("a.npy", counting(2))
    for option in ("-t", "-x", "--skip"):
        cli(f"{command} a.npy {extra} {option} nothing", status=2)
        assert "no tensor matches 'nothing'" in cli.err + cli.out


def test_version_and_completion(cli):
    assert cli("--version") == f"tensorcli {tensorcli.__version__}\n"
    done = shell(
        "COMP_WORDS='tensorcli split --sec' COMP_CWORD=2 _TENSORCLI_COMPLETE=complete_bash tensorcli"
    )
    assert done.stdout == b"--sections\n"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("view a.npy --shape 2 3", "2,3"),
        ("view a.npy --shape 2 -1", "2,3"),
        ("splat a.npy", "split"),
        ("view a.npy --shap 2", "--shape"),
        ("info b.npy", "b.npy: no such file"),
        ("info", "no SOURCE"),
        ("info a.npy --get shap", "shape"),
    ],
)
def test_slips_get_advice(line, advice, cli):
    np.save("a.npy", counting(6))
    cli.refuses(line, advice)


def test_quiet_is_silent(cli):
    np.save("a.npy", counting(6))
    assert (cli("convert a.npy -q -o b.npz"), cli.err) == ("", "")
    holds("b.npz", {"a": counting(6)})


def test_every_public_name_resolves():
    assert all(getattr(tensorcli, name).__name__ == name for name in tensorcli.__all__)


def test_closed_standard_streams():
    np.save("a.npy", counting(6))
    assert shell("tensorcli diff a.npy a.npy 2>&-; tensorcli convert a.npy -o b.npy >&- <&-").returncode == 0
    holds("b.npy", counting(6))
    assert shell("tensorcli convert a.npy -o - >&-").returncode == 2
    assert shell("tensorcli view /dev/fd/3 --slice :1 --in-place 3<a.npy").returncode == 2
    holds("a.npy", counting(6))


def test_an_option_given_twice_is_not_half_ignored(cli):
    np.save("a.npy", np.zeros((4, 2), "f4"))
    cli.refuses("split a.npy --at 1 --at 3 -o '{i}.npy'", "--at takes one value", "1, 3")
    cli.refuses("convert a.npy -o x.npy --output=y.npy", "x.npy, y.npy")
    cli("view a.npy -T -T -q -q --format npy --format npy -o x")
    assert cli("info a.npy --get shape --get path --get dtype") == "4 2\ta.npy\tfloat32\n"


def test_accents_in_the_c_locale():
    np.savez("é.npz", ü=counting(2), other=counting(3))
    done = shell(
        "echo é.npz | LC_ALL=C PYTHONUTF8=0 tensorcli convert --files-from - -t ü -o '{stem}{name}.npy'"
    )
    assert done.returncode == 0, done.stderr
    holds("éü.npy", counting(2))


@pytest.mark.parametrize("use", ["from tensorcli.__main__ import main; main()", "tensorcli.open"])
def test_windows_is_told_what_it_needs(use):
    program = f"import sys, tensorcli; sys.platform = 'win32'; sys.modules['fcntl'] = None; {use}"
    done = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True, text=True)
    assert done.returncode and "inside WSL" in done.stderr.splitlines()[0 if "main" in use else -1]
