"""A window in memory, from which any run of its sorted rows can be gathered.

It is never joined or sorted as a whole, which would take a second copy: each chunk is dealt by key as it is decoded.
"""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwell.batches.ids import Hasher
from shardwell.batches.ranges import Dealt, KeyRanges, key_order
from shardwell.batches.streams import Batches, Cursor, concat, gather_bytes
from shardwell.batches.take import take
from shardwell.engines.base import Pulse
from shardwell.jobs.scan import even_runs
from shardwell.loader.feed import Feed
from shardwell.loader.order import Order
from shardwell.loader.padding import padded_row_bytes
from shardwell.loader.sizing import Sizing
from shardwell.steps.base import apply_steps
from shardwell.units import ceil_div

_MOST_RANGES = 4096
_RANGES_PER_BLOCK = 16


@dataclass(frozen=True)
class Chunk:
    dealt: Dealt
    padded_row_bytes: float


class Window:
    def __init__(self, chunks: Sequence[Chunk], hasher: Hasher | None) -> None:
        self._chunks = [chunk.dealt for chunk in chunks]
        self._hasher = hasher
        sizes = [chunk.batch.num_rows for chunk in self._chunks]
        self.rows = sum(sizes)
        self.padded_row_bytes = max((chunk.padded_row_bytes for chunk in chunks), default=1)
        # Where each range of keys begins, or without keys, each chunk.
        self._edges = np.sum([each.edges for each in self._chunks], axis=0) if hasher else np.cumsum([0, *sizes])

    def gather(self, start: int, stop: int) -> pa.RecordBatch:
        first, last = (np.searchsorted(self._edges, [start, stop - 1], side="right") - 1).tolist()
        start, stop = start - self._edges[first], stop - self._edges[first]
        if self._hasher is None:
            cursor = Cursor(chunk.batch for chunk in self._chunks[first : last + 1])
            cursor.skip(start)
            return concat(list(cursor.read(stop - start)))
        rows = concat([chunk.fragment(first, last + 1 - first) for chunk in self._chunks])
        return take(rows, key_order(rows, self._hasher)[start:stop])


class WindowReader:
    """Reads one window at a time. A piece that a window cuts stays open for the next, so it is decoded once."""

    def __init__(self, feed: Feed, order: Order, sizing: Sizing, pulse: Pulse) -> None:
        self._feed, self._order, self._sizing, self._pulse = feed, order, sizing, pulse
        self._open: dict[tuple[int, int], Cursor] = {}

    def start(self, pool: Executor, start: int, stop: int) -> list[Future[list[Chunk]]]:
        sizing = self._sizing
        slices = list(self._order.scan.locate(start, stop))
        self._open = {key: cursor for key, cursor in self._open.items() if key == slices[0][:2]}
        size = int((stop - start) * sizing.row_bytes)
        ranges = KeyRanges(min(_MOST_RANGES, ceil_div(_RANGES_PER_BLOCK * size, sizing.block_bytes)))
        runs = even_runs([last - first for _, first, last in slices], ceil_div(size, sizing.chunk_bytes))
        return [pool.submit(self._decode, slices[first:last], ranges) for first, last in runs]

    def finish(self, started: list[Future[list[Chunk]]]) -> Window:
        return Window([chunk for future in started for chunk in future.result()], self._order.hasher)

    def _decode(self, slices: Sequence[tuple[int, int, int]], ranges: KeyRanges) -> list[Chunk]:
        hasher = self._order.hasher
        batches = gather_bytes(apply_steps(self._feed.filters, self._read(slices)), self._sizing.chunk_bytes)
        dealt = (ranges.deal(batch, hasher) if hasher else Dealt.whole(batch) for batch in batches)
        return [Chunk(each, padded_row_bytes(each.batch)) for each in dealt]

    def _read(self, slices: Sequence[tuple[int, int, int]]) -> Batches:
        pace = self._sizing.pace()
        for index, first, last in slices:
            part = self._order.scan.parts[index]
            cursor = self._open.pop((index, first), None) or Cursor(
                part.cut(first, part.most_rows).read(self._feed.columns, pace, self._pulse)
            )
            yield from cursor.read(last - first)
            if last < part.most_rows:
                self._open[index, last] = cursor
