"""stats: min, max, mean, std, zeros, NaN, inf and a histogram, in one pass."""

from collections.abc import Mapping, Sequence

from tensorcli.engine.blocks import as_it_lies
from tensorcli.engine.reductions.summary import Stats, summarize
from tensorcli.engine.survey import survey
from tensorcli.errors import about
from tensorcli.graph.elementwise import as_numbers
from tensorcli.graph.node import View
from tensorcli.graph.pushdown import pushed
from tensorcli.graph.tensor import Tensor


def stats(tensors: Mapping[str, Tensor]) -> dict[str, Stats]:
    names = list(tensors)

    def of(number: int, views: Sequence[View]) -> Stats:
        with about(None, names[number]):
            return summarize(*views)

    each = [(as_it_lies(pushed(as_numbers(tensor))),) for tensor in tensors.values()]
    return dict(zip(names, survey(of, each)))
