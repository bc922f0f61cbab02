import shlex
from typing import Annotated

from typer import Option

from tensorcli.cli.options import Inputs, Picking, Printing, Writing
from tensorcli.cli.results import Result, destination_of, finish
from tensorcli.cli.sources import open_all
from tensorcli.errors import Refusal
from tensorcli.kernel.dtypes import parse_dtype
from tensorcli.ops.cast import cast
from tensorcli.ops.selection import picks_for, untouched


def command(
    inputs: Inputs,
    dtype: Annotated[str, Option("--dtype", metavar="DTYPE", help="The new dtype; '>f4' is big-endian.")],
    picking: Picking,
    writing: Writing,
    printing: Printing,
    lossy: Annotated[bool, Option("--lossy", help="Round, clamp or zero values that do not fit.")] = False,
) -> None:
    """Convert values to another dtype (view --dtype keeps the bits).

    Floats round to nearest even. Any other change of value is refused without --lossy, and so is a tensor
    that would lose a quarter of its norm to underflow. In a file of several tensors, a cast to a float
    leaves integer, bool and float8 tensors alone unless -t picks them. Quantised weights and their scales
    stay as they are. A model's config.json gets the new dtype.

    \b
    Examples:
      tensorcli cast model/ --dtype float16 -o model-fp16/
      tensorcli cast labels.npy --dtype uint8 --in-place
    """
    destination, target = destination_of(writing, printing), parse_dtype(dtype)
    bundles = open_all(inputs, as_stored=writing.as_stored)
    results = [
        Result([untouched(bundle) if pick is None else cast(bundle, target, pick, lossy)])
        for bundle, pick in zip(bundles, picks_for(bundles, picking.pick))
    ]
    try:
        finish(results, destination, writing, printing)
    except Refusal as error:
        several = any(b.origin.path == error.file and len(b.tensors) > 1 for b in bundles)
        if several and error.tensor is not None and error.rule in ("exact-cast", "underflow"):
            error.hint += f"; --skip {shlex.quote(error.tensor)} leaves it as it is"
        raise
