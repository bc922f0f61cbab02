import os

import numpy as np
import pytest

from tests.support import counting, holds, save_tensors

A = counting(2, 3)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_join_and_stack_whatever_the_format_order_or_name(axis, cli):
    np.save("a.npy", A.astype(">f4"))
    np.savez_compressed("b.npz", other=np.asfortranarray(A + 1))
    cli(f"concat a.npy b.npz --axis {axis} -o joined.npy")
    holds("joined.npy", np.concatenate([A, A + 1], axis))
    cli(f"concat a.npy b.npz --axis {axis} --stack -o stacked.npy")
    holds("stacked.npy", np.stack([A, A + 1], axis))


def test_numeric_order_gaps_and_a_globs_order(cli):
    for i in range(11):
        np.save(f"p{i}.npy", np.array([i]))
    cli("concat p{i}.npy -o all.npy")
    holds("all.npy", np.arange(11))
    cli.refuses("concat p1.npy p10.npy p2.npy -o x.npy", "'p{1..2,10}.npy'")
    cli.refuses("concat p10.npy p1.npy p2.npy -o x.npy", "'p{1..2,10}.npy'")
    cli("concat p2.npy p1.npy -o chosen.npy")
    holds("chosen.npy", np.array([2, 1]))
    os.unlink("p4.npy")
    cli.refuses("concat p{i}.npy -o x.npy", "number 4 is missing")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"w": A.astype("f8"), "n": A}, "b.safetensors: tensor 'w': dtypes differ"),
        ({"w": A.T, "n": A}, "(3, 2)"),
        ({"w": A, "n": A + 1}, "must be identical"),
        ({"w": A, "n": A, "extra": A}, "extra"),
    ],
)
def test_inputs_that_do_not_fit(other, cause, cli):
    save_tensors("a.safetensors", {"w": A, "n": A})
    save_tensors("b.safetensors", other)
    cli.refuses("concat a.safetensors b.safetensors -t w -o out.safetensors", cause)


def test_joining_inside_one_file(cli):
    arrays = {f"h.{n}.{part}_proj.w": A + 10 * n + at for n in range(2) for at, part in enumerate("qkv")}
    save_tensors("m.safetensors", {**arrays, "h.0.o_proj.w": A})
    cli("concat m.safetensors -t '*.{part}_proj.w' --from q,k,v -o out.safetensors")
    fused = {f"h.{n}.qkv_proj.w": np.concatenate([A + 10 * n + at for at in range(3)]) for n in range(2)}
    holds("out.safetensors", {**fused, "h.0.o_proj.w": A})
    line = "concat m.safetensors -t {p}.{part}_proj.w --from q,k,v -o x.safetensors"
    cli.refuses(f"{line} -x h.1.k_proj.w", "part k is missing")
    cli.refuses(f"{line} --as fused", "same name")
