"""Cuts windows into blocks: runs of whole batches that one thread gathers at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from shardwell.batches.streams import concat
from shardwell.loader.order import Visit
from shardwell.loader.window import Window

# Strings become Python objects, which weigh more than their bytes.
_MOST_BATCHES = 256


@dataclass(frozen=True)
class Block:
    window: Window | None
    window_start: int
    start: int
    stop: int
    """These two are rows of the window."""
    carried: list[pa.RecordBatch]
    """The first rows of a batch that began in an earlier window."""
    edges: list[int]
    """Of its batches, from the first carried row."""

    def gather(self) -> pa.RecordBatch:
        return concat([*self.carried, *([self.window.gather(self.start, self.stop)] if self.window else [])])

    def detached(self) -> "Block":
        """The same rows, without holding on to the window."""
        return replace(self, window=None, carried=[self.gather()])


class BatchCutter:
    """For rows that are counted: every batch has its size, across windows too."""

    def __init__(self, sizes: Iterator[int]) -> None:
        self._sizes = sizes
        self._size = next(sizes, 0)
        self._carried: list[pa.RecordBatch] = []

    def blocks(self, window: Window, visit: Visit, block_rows: int) -> Iterator[Block]:
        start, stop = visit.start - visit.window_start, visit.stop - visit.window_start
        while True:
            held = sum(batch.num_rows for batch in self._carried)
            edges = [0]
            while self._size and edges[-1] + self._size <= held + stop - start:
                if len(edges) > 1 and (edges[-1] + self._size > block_rows or len(edges) > _MOST_BATCHES):
                    break
                edges.append(edges[-1] + self._size)
                self._size = next(self._sizes, 0)
            if len(edges) == 1:
                break
            yield Block(window, visit.window_start, start, start + edges[-1] - held, self._carried, edges)
            self._carried, start = [], start + edges[-1] - held
        if start < stop:
            self._carried.append(window.gather(start, stop))


class RunCutter:
    """For rows that steps will drop: plain runs, which the consumer cuts into batches afterwards."""

    def __init__(self, run_rows: int | None, first_offset: int) -> None:
        self._run_rows, self._offset = run_rows, first_offset

    def blocks(self, window: Window, visit: Visit, block_rows: int) -> Iterator[Block]:
        first, stop = visit.start - visit.window_start, visit.stop - visit.window_start
        # Ranks share a window in the proportions of their positions, however many of its rows were filtered out.
        first, stop = (edge * window.rows // (visit.window_stop - visit.window_start) for edge in (first, stop))
        step, first, self._offset = self._run_rows or max(1, block_rows), max(first, self._offset), 0
        for start in range(first, stop, step):
            end = min(start + step, stop)
            yield Block(window, visit.window_start, start, end, [], [0, end - start])
