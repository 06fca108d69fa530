"""Divides a Loader's memory: two windows (one served, one being read), and the work in between."""

from dataclasses import dataclass

from shardwell.batches.pace import Pace
from shardwell.jobs.budget import Budget
from shardwell.jobs.footprint import Footprint
from shardwell.units import KIB, MIB, ceil_div

_WORKING_SHARE = 0.3
_LEAST_WORKING_BYTES = 512 * KIB
_COPIES_OF_A_BATCH = 4
_CHUNKS_PER_WINDOW = 32
_CHUNK_BYTES = 8 * MIB
_USEFUL_CHUNK_BYTES = 3 * MIB
# Without a shuffle a window only reads ahead, and a small one starts sooner.
_READ_AHEAD_BYTES = 32 * MIB


@dataclass(frozen=True)
class Sizing:
    window_rows: int
    threads: int
    chunk_bytes: int
    """What one thread decodes and deals at a time."""
    block_bytes: int
    """What one thread turns into batches at a time."""
    queue_bytes: int
    """Finished batches that wait for the training loop."""
    row_bytes: float

    def pace(self) -> Pace:
        return Pace(self.chunk_bytes // 2, self.row_bytes)


def size(budget: Budget, footprint: Footprint, rows: int, batch_size: int, window: int | None, shuffle: bool) -> Sizing:
    """The window never depends on the workers, since the order depends on the window."""
    row_bytes = footprint.wide_row_bytes
    batch_rows = max(1, min(batch_size, rows))
    least_working = footprint.reader_bytes + int(_COPIES_OF_A_BATCH * batch_rows * row_bytes) + _LEAST_WORKING_BYTES
    least_window = batch_rows if window is None else min(window, ceil_div(rows, 2))
    budget.require(least_working + int(2 * least_window * row_bytes), footprint)
    working = max(least_working, int(budget.memory * _WORKING_SHARE))
    if window is None:
        window_bytes = (budget.memory - working) // 2
        window = max(batch_rows, int((window_bytes if shuffle else min(window_bytes, _READ_AHEAD_BYTES)) / row_bytes))
    working = max(least_working, min(working, budget.memory - int(min(2 * window, rows) * row_bytes)))
    queue_bytes = working // 4
    # Each thread has a twin: one decodes while the other gathers. Each holds two copies of what it works on.
    useful = footprint.reader_bytes + 4 * max(_USEFUL_CHUNK_BYTES, int(batch_rows * row_bytes))
    threads = max(1, min(budget.workers, (working - queue_bytes) // useful))
    room = max(((working - queue_bytes) // threads - footprint.reader_bytes) // 4, _LEAST_WORKING_BYTES // 8)
    chunk_bytes = min(room, max(_CHUNK_BYTES, int(window * row_bytes) // _CHUNKS_PER_WINDOW))
    block_bytes = min(chunk_bytes, max(_CHUNK_BYTES, chunk_bytes // 4), queue_bytes // (threads + 1))
    return Sizing(window, threads, chunk_bytes, block_bytes, queue_bytes, row_bytes)
