import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import counting, fingerprint, holds, shell

BATCHES = [counting(n % 3 + 1, 4) + n for n in range(12)]


def saved(arrays):
    file = io.BytesIO()
    for array in arrays:
        np.save(file, array)
    return file.getvalue()


def check_series(data, expected):
    file = io.BytesIO(data)
    assert [fingerprint(np.load(file)) for _ in expected] == [fingerprint(array) for array in expected]
    assert not file.read()


@pytest.fixture(autouse=True)
def series(in_empty_folder):
    Path("s.npy").write_bytes(saved(BATCHES))


def test_each_array_is_a_tensor(cli):
    cli("convert s.npy -o o.npz")
    holds("o.npz", {f"s.{n}": array for n, array in enumerate(BATCHES)})
    cli("convert s.npy -o out/")
    holds("out/s.11.npy", BATCHES[11])
    cli("view s.npy -t s.5 -T -o s.tview")
    cli("convert s.tview::s.5 -o t.npy")
    holds("t.npy", BATCHES[5].T)
    cli("share s.npy --link -o twin.npy")
    cli("diff s.npy twin.npy")
    cli.refuses("cast s.npy --dtype float16 -o o.npy", "there are 12", "concat")


def test_concat_of_the_one_input_joins_them(cli):
    assert shell("cat s.npy s.npy | tensorcli concat - -o o.npy").returncode == 0
    holds("o.npy", np.concatenate(BATCHES * 2))
    cli("concat s.npy -t 's.{0,3,9}' --stack -o picked.npy")
    holds("picked.npy", np.stack([BATCHES[n] for n in (0, 3, 9)]))
    cli.refuses("concat s.npy --axis 1 -o x.npy", "s.npy::s.1", "shapes")
    cli("concat s.npy --in-place")
    check_series(Path("s.npy").read_bytes(), [np.concatenate(BATCHES)])


def test_a_series_stays_one_in_a_pipe_and_in_place(cli):
    done = shell("cat s.npy | tensorcli cast - --dtype float16 -o - | tensorcli view - -T -o -")
    check_series(done.stdout, [array.astype("f2").T for array in BATCHES])
    cli("view s.npy -t s.0 --shape -1 -x s.11 --in-place")
    check_series(Path("s.npy").read_bytes(), [BATCHES[0].ravel(), *BATCHES[1:11]])


def test_the_gate_and_diff_see_the_last_array(cli):
    Path("t.npy").write_bytes(saved([*BATCHES[:-1], BATCHES[-1] * np.nan]))
    cli("stats t.npy --fail-on nan", status=1)
    assert [each["name"] for each in cli.json("diff s.npy t.npy", status=1)["differences"]] == ["s.11"]


@pytest.mark.parametrize("kept", [1, 9, 50, 130])
def test_a_last_array_that_is_cut_short_is_damage(kept, cli):
    whole = saved(BATCHES[:2])
    Path("s.npy").write_bytes(whole + saved(BATCHES[2:])[:kept])
    cli.refuses("concat s.npy -o o.npy", "'s.2'", "truncated", f"first {len(whole)} bytes")


def test_a_pickle_among_them_blocks_only_itself(cli):
    Path("s.npy").write_bytes(saved([BATCHES[0], np.array([{"a": b".\x93NUMPY"}]), BATCHES[1]]))
    cli.refuses("convert s.npy -o o.npz", "pickle", "-x s.1")
    cli("convert s.npy -x s.1 --in-place")
    check_series(Path("s.npy").read_bytes(), BATCHES[:2])
    Path("s.npy").write_bytes(saved([BATCHES[0], np.array([bytes(9 << 20)], object)]))
    cli.refuses("convert s.npy -x s.1 -o o.npy", "pickle", "first 144 bytes")


def test_an_array_keeps_its_place_through_a_tie_and_takes_another_by_its_name(cli):
    cli("share s.npy --tie s.0=s.3 --discard --in-place")
    cli("convert s.npy --rename s.1=s.2 --rename s.2=s.1 --in-place")
    check_series(Path("s.npy").read_bytes(), [BATCHES[n] for n in (3, 2, 1, *range(3, 12))])


def test_the_gate_does_not_pass_bytes_that_were_not_read(cli):
    Path("gap.npy").write_bytes(b"\n".join([saved(BATCHES[:1]), saved([np.array([np.nan])])]))
    with zipfile.ZipFile("z.npz", "w") as archive:
        archive.write("s.npy")
    for name in ("gap.npy", "z.npz"):
        cli(f"stats {name} --fail-on nan", status=2)
        cli(f"stats {name} --fail-on nan -t '*'")


@pytest.mark.parametrize("last", [{"y": BATCHES[1]}, {}])
def test_archives_end_to_end_are_not_taken_for_the_last(last, cli):
    np.savez("a.npz", x=BATCHES[0])
    np.savez("b.npz", **last)
    Path("both.npz").write_bytes(Path("a.npz").read_bytes() + Path("b.npz").read_bytes())
    cli.refuses("convert both.npz -o o.npz", "several archives")
