"""The option that gets round a refusal. The kernel and the engine state their rules, and know no options."""

import shlex

from tensorcli.errors import Refusal, TensorError
from tensorcli.kernel.dtypes import DType

_BY_RULE = {
    "element-count": "a view keeps every element; to drop some, put a --slice first",
    "merge-axes": "--reshape copies where --shape cannot",
    "dtype-rank": "add an axis first, with --shape 1",
    "last-stride": "put --contiguous before --dtype",
    "untyped": "view --dtype gives their bits a dtype",
    "exact-cast": "--lossy rounds and clamps such values: this one would become {nearest}",
    "underflow": "--lossy casts it all the same",
    "float64-range": "cast --dtype float64 --lossy clamps such values",
    "pipe-goes-on": "add --spool, which reads all of a pipe first",
    "pipe-passed": "add --spool, which reads all of a pipe first",
}


def add_hint(error: TensorError, among_others: bool) -> None:
    """`among_others`: the tensor at fault is one of several in its file."""
    if isinstance(error, Refusal):
        skippable = among_others and error.tensor is not None and error.rule in ("exact-cast", "underflow")
        skip = f"--skip {shlex.quote(error.tensor or '')} leaves it as it is" if skippable else ""
        error.hint = "; ".join(filter(None, (_option_for(error), error.hint, skip)))


def _option_for(refusal: Refusal) -> str:
    rule, numbers = refusal.rule, refusal.numbers
    if rule == "divide-evenly" and "num" in numbers:
        return "--uneven spreads the remainder over the first parts"
    if rule == "underflow" and numbers["partly"]:
        return f"--spool has the rest of the pipe's tensor counted too; {_BY_RULE[rule]}"
    if rule == "byte-order" and isinstance(dtype := numbers["dtype"], DType) and dtype.kind != "opaque":
        return f"swap its bytes first, with cast --dtype {dtype.name}"
    return _BY_RULE.get(rule, "").format(**numbers)
