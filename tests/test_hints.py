"""A hint works when it is followed. Each case is refused, and then does what the message says, in bash."""

import ast
import gzip
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tensorcli.cli.app import COMMANDS
from tests.support import ROOT, counting, holds, save_checkpoint, save_folder, save_tensors, shell

A = counting(4, 6)


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    np.save("a.npy", A)
    np.save("big.npy", A.astype(">f4"))
    np.save("short.npy", A[:3])
    np.savez("m.npz", w=A, tiny=A * 1e-12, row=A[0])
    np.savez("words.npz", w=A, words=np.array(["ab"]))
    np.savez("n.npz", w=A + 1, other=A)
    np.savez("pickled.npz", w=A, **{"my config": np.array([{}])})
    save_tensors("m.safetensors", {"w": A, "v": A + 1})
    Path("my a.npy.gz").write_bytes(gzip.compress(Path("a.npy").read_bytes()))
    Path("series.npy").write_bytes(Path("a.npy").read_bytes() * 2)
    save_checkpoint("no index", [{"a": A}, {"b": A}])
    os.unlink("no index/model.safetensors.index.json")
    layers = {f"layers.{n}.w": A for n in range(3)}
    save_folder("model", {"model.safetensors": layers, "config.json": {"num_hidden_layers": 3}})
    save_folder("other", {"model.safetensors": layers, "config.json": {}, "tokenizer.json": {}})


def hint_of(line, cli):
    cli(line, status=2)
    return cli.err.partition("hint: ")[2]


def succeeds(line):
    done = shell(line)
    assert done.returncode == 0, f"{line}: {done.stderr.decode()}"


# What is refused; what comes before the command in the hint; what must work afterwards.
COMMAND_HINTS = [
    ("info 'my a.npy.gz'", "in a pipe: ", ":"),
    ("info 'no index'", "join them: ", "tensorcli info joined -t b"),
    ("info 'my copy/v.tview'", "run: ", "tensorcli info 'my copy/v.tview'"),
    ("concat series.npy a.npy", "pipe them in: ", ":"),
    ("convert m.npz n.npz", "other.npz: ", "tensorcli convert m.npz other.npz -t other"),
    (
        "convert m.safetensors m.safetensors",
        "safetensors: ",
        "tensorcli convert m.safetensors other.safetensors",
    ),
    ("view a.npy -T --shape -1 -o 'my o.npy'", "\n", "test -f 'my o.npy'"),
]


@pytest.mark.parametrize(("line", "before", "afterwards"), COMMAND_HINTS, ids=range(len(COMMAND_HINTS)))
def test_a_command_in_a_hint_runs_as_it_is(line, before, afterwards, cli):
    cli("convert a.npy -o mine/a.npy")
    cli("share mine/a.npy -o mine/v.tview")
    shutil.copytree("mine", "my copy")
    os.utime("my copy/a.npy", ns=(1, 1))
    _, found, command = hint_of(line, cli).partition(before)
    assert found
    succeeds(f"{command}\n{afterwards}")


def test_no_hint_with_a_command_is_left_out():
    """A new one belongs in the list above. The one with `curl` is run among the tests of URLs."""
    found = []
    for path in sorted((ROOT / "tensorcli").rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
        found += [
            path.stem
            for text in texts
            if re.search(rf"tensorcli ({'|'.join(COMMANDS)})\b|^tensorcli$", str(text))
        ]
    found.remove("app")  # the program's name, for typer
    assert sorted(found) == ["concat", "convert", "finding", "impostors", "protocols", "tview", "view"]


# What is refused; the options in the hint; the line with those for {}, if they are not just added to it.
OPTION_HINTS = [
    ("split a.npy -n 3", "--uneven", None),
    ("split m.npz -n 2", r"-t '\*'", None),
    ("split a.npy short.npy --ratio 1,1", "--each", None),
    ("split a.npy --ratio 0.8", r"--ratio \S+", "split a.npy {}"),
    ("cast m.npz --dtype float16 -o o.npz", "--lossy", None),
    ("cast m.npz --dtype float16 -o o.npz", r"--skip \S+", None),
    ("cast m.npz::tiny --dtype float16 -o o.npz", "bfloat16", "cast m.npz::tiny --dtype {} -o o.npz"),
    ("convert pickled.npz -o o.npz", "-x .*", None),
    ("convert m.npz -o o.npy", r"-o '\S+'", "convert m.npz {}"),
    ("convert a.npy -o big.npy", "--force", None),
    ("view big.npy --dtype uint8", "cast --dtype .*", "{} big.npy -o - | tensorcli view - --dtype uint8"),
    ("view a.npy --slice 0,0 --dtype uint8", "--shape 1", "view a.npy --slice 0,0 {} --dtype uint8"),
    ("view a.npy -T --dtype uint8", "--contiguous", "view a.npy -T {} --dtype uint8"),
    ("cast a.npy --dtype float8_e5m2 -o o.npy", r"\.safetensors", "cast a.npy --dtype float8_e5m2 -o o{}"),
    (
        "convert words.npz -o o.safetensors",
        "view .*",
        "{} words.npz -o o.safetensors; tensorcli diff o.safetensors::w a.npy",
    ),
    ("share m.safetensors --tie v=w", "--discard", None),
    ("share m.safetensors --dedupe", r"-t '\*'", None),
    ("convert model -x 'layers.1.*' -o out/", "--no-side-files", None),
    ("convert model -o other/ -f", r"--side-files \S+", None),
]


@pytest.mark.parametrize(("line", "option", "then"), OPTION_HINTS, ids=range(len(OPTION_HINTS)))
def test_an_option_in_a_hint_does_the_job(line, option, then, cli):
    typed = re.search(option, hint_of(line, cli))[0]
    succeeds(f"tensorcli {then.format(typed) if then else f'{line} {typed}'}")


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("p{}.npy", range(12)),
        ("d{}.npy", range(1, 13)),
        ("e_{}_of_12.npy", range(12)),
        ("run 2/e_{}_of_12.v1.npy", range(1, 13)),
        ("r{}/x16.npy", range(11)),
        ("step{}.npy", [500, 1000, 1001, 20000]),
    ],
)
def test_the_hint_for_a_globs_order_names_the_same_files(name, numbers, cli):
    for number in numbers:
        Path(name.format(number)).parent.mkdir(exist_ok=True)
        np.save(name.format(number), np.array([number]))
    globbed = shlex.join(sorted(map(name.format, numbers)))
    source = re.search("write ('.*?')", hint_of(f"concat {globbed}", cli))[1]
    succeeds(f"tensorcli concat {source} -o all.npy")
    holds("all.npy", np.array(numbers))


@pytest.mark.parametrize(("name", "numbers"), [("d{}.npy", range(1, 12)), ("d{:03d}.npy", [0, 1, 7, 120])])
def test_the_hint_for_a_gap_names_the_files_that_are_there(name, numbers, cli):
    for number in numbers:
        np.save(name.format(number), np.array([number]))
    source = re.search("write ('.*?')", hint_of("concat d{i}.npy", cli))[1]
    succeeds(f"tensorcli concat {source} -o all.npy")
    holds("all.npy", np.array(numbers))


def test_what_cannot_work_is_not_suggested(cli):
    np.savez("s.npz", short=np.array(["a"]), long=np.array(["abc"]), record=np.zeros(2, [("x", ">i4")]))
    assert "cast them" not in hint_of("concat s.npz::short s.npz::long", cli)
    assert "view --dtype" not in hint_of("cast s.npz::short --dtype float32", cli)
    assert "cast" not in hint_of("view s.npz::record --dtype uint8", cli)
    assert "--skip" not in hint_of("cast m.npz::tiny --dtype float16 -o o.npy", cli)
