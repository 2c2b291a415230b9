"""How `softmax_rows.cu` shares rows among threads and blocks: a pure function of sizes."""

from typing import NamedTuple

from .device import Device
from .program import ceil_power_of_two, divide_up

#: A block of teams that are each a part of a warp.
_WARP_TEAM_THREADS = 128
_BLOCK_THREADS = 256
_MOST_THREADS = 512
#: What a thread would like to have in flight, and the most that its registers hold.
_WANTED_BYTES, _MOST_BYTES, _MOST_PACKS = 64, 128, 16
#: Chunks that a thread keeps in shared memory, besides the one in its registers.
_STASHED_CHUNKS = 1
#: The largest cluster that every GPU with clusters runs.
_MOST_CLUSTER = 8
#: The least share of a thread that is worth a barrier over the grid.
_LEAST_SPLIT_BYTES = 32


class Problem(NamedTuple):
    #: Groups of rows, one for each lane, and the packs along each.
    lane_rows: int
    packs: int
    pack_bytes: int
    lanes: int
    #: Whether the data is needed again once the row is summed.
    normalizes: bool
    #: How many the whole device runs at once.
    resident_threads: int
    clusters: bool
    #: The single elements, before and after the packs, that each need a member.
    edges: int = 0


class Sharing(NamedTuple):
    members: int
    threads: int
    #: "ALONE", "IN_CLUSTER" or "IN_GRID".
    join: str
    parts: int
    part_packs: int
    #: Of a chunk.
    packs: int
    chunks: int
    stashed_chunks: int


def share(device: Device, problem: Problem) -> Sharing:
    lanes, packs = problem.lanes, problem.packs
    wanted, most = (min(size // problem.pack_bytes, _MOST_PACKS) for size in (_WANTED_BYTES, _MOST_BYTES))
    # Neighbouring threads should read a whole sector together, and write two.
    together = 64 if problem.normalizes else 32
    least_members = min(ceil_power_of_two(packs), divide_up(together, lanes * problem.pack_bytes))
    members = min(
        max(ceil_power_of_two(divide_up(packs, wanted)), least_members, problem.edges), _BLOCK_THREADS // lanes
    )
    if members * lanes > 32 and packs <= most * 32 // lanes:
        members = 32 // lanes
    join, parts = "ALONE", 1

    if members * lanes == _BLOCK_THREADS:
        row_blocks = divide_up(problem.lane_rows, lanes)
        resident = problem.resident_threads // _BLOCK_THREADS
        useful = packs * problem.pack_bytes // (members * _LEAST_SPLIT_BYTES)
        to_fill = max(min(resident // row_blocks, useful), 1)
        to_hold = divide_up(packs, members * most * (1 + _STASHED_CHUNKS)) if problem.normalizes else 1
        widening = _MOST_THREADS // _BLOCK_THREADS
        most_parts = _MOST_CLUSTER if problem.clusters else 1
        if to_fill > most_parts or to_hold > most_parts * widening:
            # As many rows in each round as fit on chip, with the rounds about equally full.
            # With many lanes, joining the parts in each round would cost more than a second read.
            rounds = divide_up(row_blocks, max(resident // (to_hold if lanes == 1 else 1), 1))
            join, parts = "IN_GRID", max(min(resident // divide_up(row_blocks, rounds), useful), 1)
        else:
            if to_hold > most_parts:
                members, to_hold = members * widening, divide_up(to_hold, widening)
            parts = ceil_power_of_two(max(to_hold, to_fill))
            join = "IN_CLUSTER" if parts > 1 else "ALONE"

    # Parts start on whole cache lines.
    part_packs = divide_up(packs, parts * 8) * 8 if parts > 1 else packs
    chunks = max(divide_up(part_packs, members * most), 1)
    chunk_packs = max(divide_up(part_packs, members * chunks), 1)
    threads = members * lanes if members * lanes > 32 else _WARP_TEAM_THREADS
    # One block alone must fit, whatever else the kernel keeps in shared memory.
    room = (device.shared_bytes - (33 << 10)) // (threads * chunk_packs * problem.pack_bytes)
    stashed = min(chunks - 1, _STASHED_CHUNKS, room) if problem.normalizes else 0
    return Sharing(members, threads, join, parts, part_packs, chunk_packs, chunks, stashed)
