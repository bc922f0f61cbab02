"""The inflate route: one pass over a compressed member serves all of its unbroken parts."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorcli.engine import workers
from tensorcli.engine.moves import Move, Writer
from tensorcli.storage.members import Member


class Inflation(NamedTuple):
    member: Member
    moves: Sequence[Move]

    def bytes_read(self) -> int:
        return self.member.stored.size

    def run(self) -> None:
        """It goes on to the end, where the CRC is checked."""
        waiting = sorted(self.moves, key=lambda move: -move.view.layout.offset)
        begun: list[Move] = []
        end = 0
        for chunk in self.member.chunks():
            start, end = end, end + len(chunk)
            while waiting and waiting[-1].view.layout.offset < end:
                begun.append(waiting.pop())
            for view, target, at in begun:
                lead = view.layout.offset - start  # negative, once its first bytes are written
                with Writer(target) as writer:
                    writer.write([chunk[max(lead, 0) : lead + view.nbytes]], at + max(-lead, 0))
            begun = [move for move in begun if move.view.layout.offset + move.view.nbytes > end]
            workers.advance(0)
