from pathlib import Path

import numpy as np
import pytest

from tests.support import counting, holds, load, metadata_of, save_tensors

A = counting(10, 24)


@pytest.fixture(autouse=True)
def inputs(in_empty_folder):
    np.save("a.npy", A)
    save_tensors(
        "m.safetensors", {"h.0.qkv.w": A, "h.0.qkv.b": A[0], "emb": A + 1}, {"format": "pt", "head": "emb"}
    )


@pytest.mark.parametrize(
    ("how", "parts"),
    [
        ("--num 3 --dim -1", np.split(A, 3, 1)),
        ("-n 4 --uneven", np.array_split(A, 4)),
        ("--sections 2,-1,0,3", np.split(A, [2, 7, 7])),
        ("--at 2,5", np.split(A, [2, 5])),
        ("--size 4", np.split(A, [4, 8])),
        ("--ratio 1,1,1", np.split(A, [3, 6])),
        ("--ratio 0.7,0.1,0.2", np.split(A, [7, 8])),
        ("--into a,b", np.split(A, 2)),
        ("--axis 1 -n 2 --unit 8 --uneven", np.split(A, [16], 1)),
        ("--axis 1 -n 2 --groups 3", [A.reshape(10, 3, 2, 4)[:, :, i].reshape(10, 12) for i in range(2)]),
        ("--axis 1 -n 2 --groups 16,-1", [A[:, np.r_[0:8, 16:20]], A[:, np.r_[8:16, 20:24]]]),
    ],
)
def test_every_way_to_cut_and_its_inverse(how, parts, cli):
    cli(f"split a.npy {how} -o {{i}}.npy")
    assert len(list(Path().glob("?.npy"))) == len(parts) + 1
    for i, part in enumerate(parts):
        holds(f"{i}.npy", part)
    if "--axis" in how:
        cli(f"concat {{i}}.npy {how.replace('-n 2', '')} -o back.npy")
        holds("back.npy", A)


def test_parts_as_tensors_of_one_file_with_captured_names(cli):
    line = "split m.safetensors -t {p}.qkv.{s} --axis -1 --into q,k,v --as {p}.{part}.{s} -o out.safetensors"
    record = cli.json(line)
    parts = {f"h.0.{p}.{s}": x for s, a in (("b", A[0]), ("w", A)) for p, x in zip("qkv", np.split(a, 3, -1))}
    holds("out.safetensors", {**parts, "emb": A + 1})
    assert [(t["name"], t["byte_offset"]) for t in record["tensors"]] == list(zip(parts, [0, 32, 64] * 2))
    assert len({t["storage"] for t in record["tensors"]}) == 2


def test_the_rest_goes_into_every_file_and_an_alias_follows(cli):
    cli("split m.safetensors -t emb -n 2 -o {i}.safetensors")
    holds("1.safetensors", {"h.0.qkv.w": A, "h.0.qkv.b": A[0], "emb": A[5:] + 1})
    assert metadata_of("1.safetensors") == {"format": "pt", "head": "emb"}
    cli("split m.safetensors -t emb -n 2 -o one.safetensors")
    assert metadata_of("one.safetensors") == {"format": "pt", "head.0": "emb.0", "head.1": "emb.1"}
    cli("concat one.safetensors -t {name}.{part} --from 0,1 -x 'h.0*' -o back.safetensors")
    holds("back.safetensors", {"emb": A + 1})
    assert metadata_of("back.safetensors") == {"format": "pt", "head": "emb"}


def test_one_part_by_name(cli):
    cli("split a.npy --ratio 8,2 --into train,test --part test -o {part}.npy")
    holds("test.npy", A[8:])
    assert not Path("train.npy").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.npy", "say where to cut"),
        ("a.npy -n 2 --at 3", "cannot go together"),
        ("a.npy -n 3", "--uneven"),
        ("a.npy -n 2 --into a,b,c", "3 names"),
        ("a.npy --into a,a", "twice"),
        ("a.npy --at 5,2", "must rise"),
        ("a.npy -n 2 --part 2", "no part"),
        ("a.npy -n 100001 --uneven", "limit"),
        ("a.npy -n 2 --axis 1 --unit 5", "units of 5"),
        ("a.npy --at 4 --groups 2", "--num"),
        ("m.safetensors -n 2", "pair up"),
        ("m.safetensors -t '*' --size 5", "different numbers"),
        ("m.safetensors -t emb -n 2 --as same", "same name"),
        ("m.safetensors -t enb -n 2", "nearest names are emb"),
    ],
)
def test_refusals(line, cause, cli):
    cli.refuses(f"split {line} -o out.safetensors", cause)


RULES = '[[rule]]\ntensors = "*.qkv.*"\naxis = -1\ngroups = 3\nunit = 2\n'


@pytest.mark.parametrize("saved", [RULES, "\ufeff" + RULES.replace("\n", "\r\n"), f"# é\n\n{RULES}".rstrip()])
def test_rules_shard_what_they_match_and_replicate_the_rest(saved, cli):
    Path("tp.toml").write_bytes(saved.encode())
    cli("split m.safetensors -n 2 --rules tp.toml -o {i}.safetensors")
    columns = np.r_[4:8, 12:16, 20:24]
    holds("1.safetensors", {"h.0.qkv.w": A[:, columns], "h.0.qkv.b": A[0, columns], "emb": A + 1})
    cli("concat {i}.safetensors --rules tp.toml -o back.safetensors")
    holds("back.safetensors", load("m.safetensors"))
    assert metadata_of("back.safetensors") == metadata_of("m.safetensors")


@pytest.mark.parametrize(("axis", "tied"), [(0, True), (1, False)])
def test_a_tie_survives_rules_that_cut_both_names_alike(axis, tied, cli):
    Path("tp.toml").write_text(f'rule = [{{tensors = "emb", axis = 0}}, {{tensors = "head", axis = {axis}}}]')
    cli("split m.safetensors -n 2 --rules tp.toml -o {i}.safetensors")
    assert ("head" in metadata_of("0.safetensors")) == tied
    assert tied or np.array_equal(load("0.safetensors")["head"], A[:, :12] + 1)
    cli("concat {i}.safetensors --rules tp.toml -o back.safetensors")
    cli("diff back.safetensors m.safetensors")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (RULES.encode("utf-16"), "UTF-8"),
        (RULES.replace('"', "\u201d").encode(), "line 2, column 11): 'tensors = \\u201d"),
        (RULES.replace("[[rule]]", "[rule]").encode(), "[[rule]]"),
        (RULES.replace("tensors", "tensor").encode(), "did you mean tensors"),
        (RULES.replace("-1", '"-1"').encode(), "axis must be a whole number"),
        (RULES.replace("axis = -1", "").encode(), "lacks axis"),
        (RULES.replace("qkv", "mlp").encode(), "no tensor matches"),
        (RULES.encode() * 2, "two rules"),
        (b"", "nothing"),
    ],
)
def test_bad_rules_name_their_cause(saved, cause, cli):
    Path("tp.toml").write_bytes(saved)
    cli.refuses("split m.safetensors -n 2 --rules tp.toml -o {i}.safetensors", cause)


def test_a_rules_words_name_an_alias_too(cli):
    save_tensors("t.safetensors", {"enc.w": A}, {"dec.w": "enc.w"})
    Path("tp.toml").write_text('rule = [{tensors = "{p}.w", axis = 0}]')
    cli("split t.safetensors -n 2 --rules tp.toml --as {p}.{part} -o out.safetensors")
    assert metadata_of("out.safetensors") == {"dec.0": "enc.0", "dec.1": "enc.1"}


def test_files_split_by_ratio_stay_in_step(cli):
    np.save("x.npy", counting(10, 2))
    np.savez("y.npz", y=counting(9), vocabulary=counting(10))
    line = "--ratio 80,20 -o '{stem}{i}.npy'"
    cli.refuses(f"split x.npy y.npz::y {line}", "x.npy has 10", "y.npz has 9", "--each")
    cli.refuses(f"split x.npy y.npz -t '[xy]' {line}", "y.npz::y has 9")
    cli(f"split x.npy y.npz::vocabulary {line}")
    cli(f"split x.npy y.npz::y {line} --each -f")
    holds("y1.npy", counting(9)[7:])


@pytest.mark.parametrize(
    ("typed", "mended"),
    [("0.8", "0.8,0.2"), ("80", "80,20"), ("80%,10%", "80%,10%,10%"), (".7,.2", ".7,.2,0.1")],
)
def test_a_ratio_that_leaves_a_part_unsaid(typed, mended, cli):
    np.save("x.npy", counting(10))
    cli.refuses(f"split x.npy --ratio {typed} -o '{{i}}.npy'", f"--ratio {mended}\n")
    cli("split x.npy --ratio 0.33,0.33,0.33 -o '{i}.npy'")
