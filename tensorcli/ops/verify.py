"""verify: read everything, check every CRC, and ask the format's own library too."""

from tensorcli import formats
from tensorcli.engine.reading import check_crc
from tensorcli.engine.streams import chunks
from tensorcli.engine.survey import survey
from tensorcli.errors import about
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.node import Node, View, bytes_of
from tensorcli.graph.outcome import shown_in
from tensorcli.storage.members import CheckedExtent, Member
from tensorcli.storage.sources import File


def verify(bundle: Bundle) -> int:
    """Returns the bytes read, or raises the first fault. Opening the bundle has checked its structure."""
    views = [*shown_in(bundle).values(), *bundle.origin.leftovers.values()]
    storages = dict.fromkeys(view.storage for view in views if not isinstance(view.storage, Node))
    whole = [
        bytes_of(storage.member if isinstance(storage, CheckedExtent) else storage) for storage in storages
    ]
    whole += [view for view in views if isinstance(view.storage, Node)]
    survey(lambda _, one: _read_through(*one), [(view,) for view in whole], threaded=False)
    for source in bundle.origin.sources:
        if isinstance(source, File) and (kind := formats.detect(source)) in formats.NAMES:
            with about(source.name):
                formats.named(kind).judge(source.path)
            source.check_unchanged()
    return sum(view.nbytes for view in whole)


def _read_through(view: View) -> None:
    if isinstance(view.storage, Member) and not view.nbytes:
        check_crc(view.storage)  # an empty array still has a header, and a CRC for it
    for _ in chunks([view]):
        pass
