from typing import Annotated

from typer import Option

from tensorcli.cli.options import Inputs, Picking, Printing, Writing
from tensorcli.cli.results import Result, destination_of, finish
from tensorcli.cli.sources import open_all
from tensorcli.kernel.dtypes import parse_dtype
from tensorcli.ops.cast import cast
from tensorcli.ops.selection import picks_for, untouched


def command(
    inputs: Inputs,
    dtype: Annotated[str, Option("--dtype", metavar="DTYPE", help="The new dtype; '>f4' is big-endian.")],
    picking: Picking,
    writing: Writing,
    printing: Printing,
    lossy: Annotated[bool, Option("--lossy", help="Round and clamp values that do not fit.")] = False,
) -> None:
    """Convert values to another dtype (view --dtype keeps the bits).

    Floats round to nearest even. Any other change of value is refused without --lossy. In a file of
    several tensors, a cast to a float leaves integer, bool and float8 tensors alone unless -t picks them.
    Quantised weights and their scales stay as they are. A model's config.json gets the new dtype.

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
    finish(results, destination, writing, printing)
