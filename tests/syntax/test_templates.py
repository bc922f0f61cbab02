import numpy as np
import pytest

from tests.support import counting, holds, metadata_of, save_tensors

A = counting(2, 2)


@pytest.fixture(autouse=True)
def model(in_empty_folder):
    save_tensors("m.safetensors", {"l.11.w": A, "l.12.w": A + 1, "b": A})


@pytest.mark.parametrize(
    "line",
    [
        "convert --rename 'l.{n}.w=l.{n-4}.w'",
        "convert --rename 'l.{n}.w=l.{ n }.w'",
        "convert --rename 'l.11.w=l.{0..3}.w'",
        "convert --rename 'b={n'",
        "convert --rename 'b=*.b'",
        "convert --rename 'l.11.*=*.*'",
        "convert --rename 'l.11.?=k.?'",
        "convert --rename 'l.11.*=\\1'",
        "convert --rename 'l.11.*=$1'",
        "share --tie '{p}.head=b'",
        "split -t b -n 1 --as '{}'",
        "split -t 'l.11.*' -n 2 --as '*.{i}'",
        "concat -t 'l.{part}.w' --from 11,12 --as '{0}.w'",
        "concat -t 'l.{part}.?' --from 11,12",
    ],
)
def test_what_looks_like_a_template_is_not_written_as_a_tensors_name(line, cli):
    cli.refuses(f"{line} m.safetensors -o o.safetensors", "stands for nothing")


@pytest.mark.parametrize(
    "path",
    ["p{}.npz", "p{0}.npz", "p{i+1}.npz", "p{i.npz", "p%02d.npz", "p*.npz", "p$i/", "r%s/x.npz", "p?.npz"],
)
def test_nor_as_a_files(path, cli):
    cli.refuses(f"split m.safetensors -n 2 -o '{path}'", "stands for nothing", "{i}")


def test_doubled_braces_and_a_names_own_marks_are_text(cli):
    np.savez("a.npz", **{"x{1}*": A})
    cli("convert a.npz --rename 'x{1}*={name}.{{2}}*' -o '{{my%20data}}.npz'")
    holds("{my%20data}.npz", {"x{1}*.{2}*": A})


def test_a_tie_takes_a_pattern_as_a_rename_does(cli):
    cli("share m.safetensors --tie '{p}.v={p}.w' --tie 'k.*=l.*.w' -o o.safetensors")
    ties = {"l.11.v": "l.11.w", "l.12.v": "l.12.w", "k.11": "l.11.w", "k.12": "l.12.w"}
    assert metadata_of("o.safetensors") == ties


def test_a_rename_that_never_fires(cli):
    cli.refuses(
        "convert m.safetensors --rename 'l.*=*' --rename 'l.11.w=x' -o o.npz", "'l.11.w=x' would do nothing"
    )
    cli("convert m.safetensors --rename 'l.11.w=x' --rename 'l.*=*' -o o.npz")
    holds("o.npz", {"x": A, "12.w": A + 1, "b": A})


def test_a_width_pads_a_captured_number(cli):
    cli("convert m.safetensors --rename 'l.{n}.w={n:03d}' -o o.npz")
    holds("o.npz", {"011": A, "012": A + 1, "b": A})
    cli.refuses("convert m.safetensors --rename 'l.11.{n}={n:03d}'", "no number")
    cli.refuses("convert m.safetensors --rename b=", "empty")
