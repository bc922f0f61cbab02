"""hash: SHA-256 of each tensor's C-order, little-endian bytes, which is the same in every format."""

from collections.abc import Mapping

from tensorcli.engine.reductions.equality import sha256
from tensorcli.engine.survey import survey
from tensorcli.graph.tensor import Tensor


def digests(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    each = [(tensor,) for tensor in tensors.values()]
    return dict(zip(tensors, survey(lambda _, views: sha256(*views), each, threaded=False)))
