from typing import Annotated

from typer import Option

from tensorcli.cli.options import Picking
from tensorcli.cli.stage import Report, Stage
from tensorcli.kernel.dtypes import parse_dtype
from tensorcli.ops.cast import cast
from tensorcli.ops.selection import picks_for, untouched


def command(
    stage: Stage,
    dtype: Annotated[str, Option("--dtype", metavar="DTYPE", help="The new dtype; '>f4' is big-endian.")],
    picking: Picking,
    lossy: Annotated[bool, Option("--lossy", help="Round, clamp or zero values that do not fit.")] = False,
) -> list[Report]:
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
    target, bundles = parse_dtype(dtype), stage.bundles()
    return [
        Report([untouched(bundle) if pick is None else cast(bundle, target, pick, lossy, stage.label)])
        for bundle, pick in zip(bundles, picks_for(bundles, picking.pick))
    ]
