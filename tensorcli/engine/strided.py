"""The tile, inflate and stream routes, and the choice of route for bytes that enter this process."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import zip_longest

from tensorcli.engine import tuning, workers
from tensorcli.engine.blocks import Allocate, crop, in_jobs, ordered_extents, tile_extents, windows
from tensorcli.engine.boxes import Box, boxed, c_order, cut, row_bytes, rows_of, whole_box
from tensorcli.engine.packing import packed, unpacked
from tensorcli.engine.sweep import outer_steps, sweeps
from tensorcli.engine.targets import Move, Target, Writer
from tensorcli.engine.workers import Job
from tensorcli.kernel.layout import dense
from tensorcli.storage.ranges import Extent, Member
from tensorcli.tensor import Tensor


def plan_jobs(moves: Sequence[Move]) -> tuple[list[Job], list[Job]]:
    """Jobs that share the threads, and shuffles, each of which takes them all."""
    jobs: list[Job] = []
    shuffles: list[Job] = []
    siblings: dict[object, list[Move]] = defaultdict(list)
    small: dict[Target, list[Move]] = defaultdict(list)
    members: dict[Member, list[Move]] = defaultdict(list)
    shortest_row = _shortest_row([move.tensor for move in moves])
    for move in moves:
        storage, layout = move.tensor.storage, move.tensor.layout
        if isinstance(storage, Member):
            members[storage].append(move)
        elif layout.dtype.packed:
            jobs.append(partial(_stream, move))
        elif move.tensor.nbytes <= tuning.SHORT_READ and not isinstance(storage, Extent):
            small[move.target].append(move)
        else:
            siblings[storage, outer_steps(layout)].append(Move(unpacked(move.tensor), *move[1:]))
    jobs += [partial(_inflate, member, group) for member, group in members.items()]
    if small:
        from tensorcli.engine.small import copy_small

        jobs += [partial(copy_small, group) for group in small.values()]
    tiled: dict[Target, list[Job]] = defaultdict(list)
    for group in siblings.values():
        if swept := sweeps(group, shortest_row):
            jobs += swept
            continue
        for move in group:
            if (extents := tile_extents(move.tensor)) is not None:
                tiles = in_jobs(list(cut(whole_box(move.tensor.shape), extents)), move.tensor.nbytes)
                tiled[move.target] += [partial(_copy_tiles, move, some, shortest_row) for some in tiles]
            else:
                from tensorcli.engine.shuffle import shuffle

                workers.expect(move.tensor.nbytes)  # for its second pass
                shuffles.append(partial(shuffle, move))
    return jobs + _taking_turns(list(tiled.values())), shuffles


def _taking_turns(by_file: Sequence[list[Job]]) -> list[Job]:
    """Writes to one file wait for each other, so jobs that run side by side should have different files."""
    few_at_a_time = (by_file[at : at + tuning.WORKERS] for at in range(0, len(by_file), tuning.WORKERS))
    return [job for few in few_at_a_time for turn in zip_longest(*few) for job in turn if job]


def _shortest_row(tensors: Sequence[Tensor]) -> int:
    """Rows of this many bytes are sliced out in Python. For a few rows, that beats importing numpy."""
    plain = (t.layout for t in tensors if isinstance(t.storage, Extent))
    return 1 if sum(layout.nbytes // row_bytes(layout) for layout in plain) <= tuning.FEW_ROWS else tuning.ROW


def _has_rows_of(tensor: Tensor, shortest: int) -> bool:
    return isinstance(tensor.storage, Extent) and row_bytes(tensor.layout) >= shortest


def _one_buffer() -> Allocate:
    """Blocks of one size share it, which saves clearing a new one for each."""
    return lru_cache(maxsize=1)(bytearray)


def _rows(tensor: Tensor, allocate: Allocate) -> Iterator[list[memoryview]]:
    """Its bytes in order, as slices of the windows that they were read into."""
    for _, buffer, layout in windows(tensor, allocate, c_order(tensor.shape)):
        starts, length = rows_of(layout)
        yield [buffer[start : start + length] for start in starts]


def _copy_tiles(move: Move, tiles: Sequence[Box], shortest_row: int) -> None:
    output, allocate = dense(move.tensor.dtype, move.tensor.shape), _one_buffer()
    with Writer(move.target) as writer:
        for box in tiles:
            block, place = crop(move.tensor, box), boxed(output, box)
            if place.contiguous and _has_rows_of(block, shortest_row):
                at = move.at + place.offset
                for rows in _rows(block, allocate):
                    at += writer.write(rows, at)
            else:
                from tensorcli.engine import arrays

                writer.scatter(arrays.as_buffer(arrays.read_in_c_order(block)), move.at, *rows_of(place))


def _inflate(member: Member, moves: Sequence[Move]) -> None:
    """One pass serves every part. It goes on to the end, where the CRC is checked."""
    waiting = sorted(moves, key=lambda move: -move.tensor.layout.offset)
    begun: list[Move] = []
    end = 0
    for chunk in member.chunks():
        start, end = end, end + len(chunk)
        while waiting and waiting[-1].tensor.layout.offset < end:
            begun.append(waiting.pop())
        for tensor, target, at in begun:
            lead = tensor.layout.offset - start  # negative, once its first bytes are written
            with Writer(target) as writer:
                writer.write([chunk[max(lead, 0) : lead + tensor.nbytes]], at + max(-lead, 0))
        begun = [move for move in begun if move.tensor.layout.offset + move.tensor.nbytes > end]
        workers.advance(0)


def _stream(move: Move) -> None:
    with Writer(move.target) as writer:
        at = move.at
        for chunk in staged_chunks(move.tensor):
            at += writer.write([chunk], at)


def _c_order_blocks(tensor: Tensor) -> Iterator[Tensor]:
    return (crop(tensor, box) for box in cut(whole_box(tensor.shape), ordered_extents(tensor)))


def staged_chunks(tensor: Tensor) -> Iterator[memoryview]:
    """The C-order bytes of a staged and simplified tensor. A chunk is good until the next is asked for."""
    if isinstance(tensor.storage, Member):
        yield from tensor.storage.chunks()
    elif _has_rows_of(tensor, tuning.ROW):
        allocate = _one_buffer()
        for block in _c_order_blocks(tensor):
            yield from (memoryview(b"".join(rows)) for rows in _rows(block, allocate))
    else:
        from tensorcli.engine import arrays

        blocks = map(arrays.read, _c_order_blocks(unpacked(tensor)))
        yield from packed(blocks, tensor.dtype.bits) if tensor.dtype.packed else map(arrays.as_buffer, blocks)
