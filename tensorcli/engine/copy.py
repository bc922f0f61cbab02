"""The one primitive: put tensors, in C order, at offsets of files. Each move takes the cheapest route.

route    for                                    how
range    unbroken bytes of a local file         clone, else copy in the kernel where that is faster
sweep    strided parts of one storage           read each band once, and serve every part from it
tile     any other layout                       blocks shaped so that reads and writes are both long
shuffle  a transpose too large for one tile     two passes of long reads and writes
small    casts and joins of a few kilobytes     no planning; neighbours are converted in one call
inflate  unbroken parts of a compressed member  one pass serves them all
stream   values packed into bytes               in order
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from operator import attrgetter

from tensorcli.engine import ranges, workers
from tensorcli.engine.inputs import crc_checked
from tensorcli.engine.targets import Move, Target
from tensorcli.engine.workers import Job
from tensorcli.storage.ranges import Extent
from tensorcli.tensor import Computed, Tensor, bytes_of


def copy(moves: Iterable[Move], alongside: Sequence[Job] = ()) -> int:
    """Copy staged moves, and return how many bytes were cloned. `alongside` is other work for the threads."""
    by_target: dict[Target, list[Move]] = defaultdict(list)
    for move in moves:
        by_target[move.target].append(move)
    jobs: list[Job] = [*alongside]
    others: list[Move] = []
    nbytes = cloned = 0
    for target, group in by_target.items():
        left, shared = ranges.clone_or_reserve(target, group)
        cloned += shared
        nbytes += sum(move.tensor.nbytes for move in left)
        unbroken: list[Move] = []
        for move in left:
            (unbroken if ranges.suits_the_kernel(move, len(by_target)) else others).append(move)
        if unbroken:
            # Writes to one file take turns, so all the ranges of a file are one job.
            jobs.append(partial(ranges.copy_ranges, target, unbroken))
    shuffles: list[Job] = []
    if others:
        from tensorcli.engine import strided

        more, shuffles = strided.plan_jobs(others)
        jobs += more
    workers.expect(nbytes)
    workers.run(jobs, nbytes)
    for shuffle in shuffles:
        shuffle()
    return cloned


def moves_of(placed: Iterable[tuple[Tensor, int]], target: Target) -> list[Move]:
    """Take apart what is joined end to end, and join what is end to end in both source and target."""
    moves: list[Move] = []
    run, run_at = None, 0  # a range that the next tensor may lengthen
    for whole, at in placed:
        for tensor in (whole,) if whole.unbroken and whole.nbytes else _end_to_end(whole):
            storage, nbytes = tensor.storage, tensor.nbytes
            if not isinstance(storage, Extent) or not tensor.layout.contiguous:
                moves.append(Move(tensor, target, at))
            else:
                start = storage.start + tensor.layout.offset
                if run and run.source is storage.source and start - run.start == at - run_at == run.size:
                    run.size += nbytes
                else:
                    if run:
                        moves.append(Move(bytes_of(run), target, run_at))
                    run, run_at = Extent(storage.source, start, nbytes), at
            at += nbytes
    if run:
        moves.append(Move(bytes_of(run), target, run_at))
    return sorted(moves, key=attrgetter("at"))


def moves_in_order(tensors: Sequence[Tensor]) -> list[Move]:
    """For tensors that go end to end, and to no file."""
    starts = accumulate((tensor.nbytes for tensor in tensors), initial=0)
    return moves_of(zip(tensors, starts), Target("", ""))


def _end_to_end(tensor: Tensor) -> Iterator[Tensor]:
    tensor = simplified(tensor)
    storage = tensor.storage
    if isinstance(storage, Computed) and tensor.whole and storage.end_to_end:
        for part in storage.parts:
            yield from _end_to_end(part)
    elif tensor.nbytes:
        yield tensor


def simplified(tensor: Tensor) -> Tensor:
    """The same bytes in the same order, in the form that is cheapest to copy."""
    tensor = crc_checked(tensor)
    storage, layout = tensor.storage, tensor.layout
    if isinstance(storage, Computed):
        if not tensor.whole:
            return tensor
        if len(storage.parts) == 1 and not storage.converts:
            return simplified(storage.parts[0])
        return tensor if layout is storage.layout else storage.tensor()
    if layout.contiguous:
        return tensor
    return Tensor(storage, (layout.as_bytes() if layout.dtype.packed else layout).merged())
