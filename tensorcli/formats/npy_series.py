"""Several arrays end to end, as repeated calls of np.save write them.

np.load gives only the first. So a series is written only where one was read: in place, or down a pipe.
"""

from tensorcli.formats import SERIES, npy
from tensorcli.formats.base import Request, Segment
from tensorcli.graph.bundle import Bundle


def encode(bundle: Bundle, request: Request) -> list[Segment]:
    """An array's place is all that is kept of its name, so STEM.0, STEM.1, ... go in that order."""
    numbers = {name: name.removeprefix(f"{bundle.origin.stem}.") for name in bundle.tensors}
    if all(number.isdecimal() for number in numbers.values()):
        in_order = sorted(numbers, key=lambda name: int(numbers[name]))
        bundle = bundle.with_tensors({name: bundle[name] for name in in_order}, {})
    return npy.encode(bundle, request)


FORMAT = npy.FORMAT._replace(name=SERIES, encode=encode, one_tensor=False, states_its_length=False)
