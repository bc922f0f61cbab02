"""stats: min, max, mean, std, zeros, NaN, inf and a histogram, in one pass."""

from collections.abc import Mapping

from tensorcli.engine import workers
from tensorcli.engine.inputs import reading
from tensorcli.engine.summary import Stats, summarize
from tensorcli.errors import about
from tensorcli.tensor import Tensor


def stats(tensors: Mapping[str, Tensor]) -> dict[str, Stats]:
    def of(name: str) -> Stats:
        with about(None, name):
            return summarize(tensors[name])

    sizes = [tensor.nbytes for tensor in tensors.values()]
    workers.expect(sum(sizes))
    with reading(tensors.values()) as checks:
        workers.run(checks, sum(sizes))
        return dict(zip(tensors, workers.spread_by_size(of, list(tensors), sizes)))
