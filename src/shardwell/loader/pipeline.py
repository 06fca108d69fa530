"""From windows to batches: threads read the next window while others cut this one into blocks of batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from shardwell.batches.streams import concat
from shardwell.loader.feed import Feed
from shardwell.loader.order import Order, Range
from shardwell.loader.prefetch import Prefetcher
from shardwell.loader.sizing import Sizing
from shardwell.loader.window import Window, WindowReader

Finish = Callable[[pa.RecordBatch, Sequence[int]], Iterable[Any]]
"""Makes batches of a block's rows, given their edges."""
Block = Future[Iterable[Any]]
# Strings become Python objects, which weigh more than their bytes.
_MOST_BATCHES_PER_BLOCK = 256


class Pipeline:
    def __init__(self, feed: Feed, order: Order, sizing: Sizing, finish: Finish) -> None:
        self._feed, self._order, self._sizing, self._finish = feed, order, sizing, finish

    def batches(self, ranges: Sequence[Range], sizes: Iterator[int]) -> Iterator[Any]:
        """The rows at `ranges`, in batches of `sizes`. If the rows run out first, the last batch is short."""
        prefetcher: Prefetcher[Block] = Prefetcher(
            lambda: self._blocks(ranges, sizes, prefetcher.check), self._sizing.queue_bytes
        )
        for block in prefetcher:
            yield from block.result()

    def _blocks(
        self, ranges: Sequence[Range], sizes: Iterator[int], pulse: Callable[[int], None]
    ) -> Iterator[tuple[Block, int]]:
        carried: list[pa.RecordBatch] = []
        size = next(sizes, 0)
        with _pool(self._sizing.threads) as pool:
            pending: list[Block] = []
            for window, start, stop in self._windows(ranges, pulse):
                block_rows = int(self._sizing.block_bytes / window.padded_row_bytes)
                while size:
                    first = -sum(batch.num_rows for batch in carried)
                    edges = [first]
                    while size and edges[-1] + size <= stop - start and len(edges) <= _MOST_BATCHES_PER_BLOCK:
                        if len(edges) > 1 and edges[-1] + size > block_rows:
                            break
                        edges.append(edges[-1] + size)
                        size = next(sizes, 0)
                    if len(edges) == 1:
                        break
                    block = pool.submit(self._make, carried, window, start, [edge - first for edge in edges])
                    carried, start = [], start + edges[-1]
                    pending = [each for each in pending if not each.done()] + [block]
                    yield block, int((edges[-1] - first) * window.padded_row_bytes)
                if size and start < stop:
                    carried.append(window.gather(start, stop))
                wait(pending)  # They hold this window, whose memory the one after next is about to take.
                del window
            if carried:
                rows = concat(carried)
                yield (last := pool.submit(self._finish, rows, [0, rows.num_rows])), 0
                wait([last])

    def _make(self, carried: list[pa.RecordBatch], window: Window, start: int, edges: list[int]) -> Iterable[Any]:
        stop = start + edges[-1] - sum(batch.num_rows for batch in carried)
        return self._finish(concat([*carried, window.gather(start, stop)]), edges)

    def _windows(self, ranges: Sequence[Range], pulse: Callable[[int], None]) -> Iterator[tuple[Window, int, int]]:
        """Each window, with the run of its rows that is wanted."""
        reader = WindowReader(self._feed, self._order, self._sizing, pulse)
        visits = self._order.visits(ranges)
        with _pool(self._sizing.threads) as pool:
            visit = next(visits, None)
            reading = reader.start(pool, visit.window_start, visit.window_stop) if visit else []
            while visit:
                ready = [reader.finish(reading)]
                start = visit.start - visit.window_start
                stop = visit.stop - visit.window_start if self._feed.is_counted else ready[0].rows
                visit = next(visits, None)
                reading = reader.start(pool, visit.window_start, visit.window_stop) if visit else []
                yield ready.pop(), start, stop


@contextmanager
def _pool(threads: int) -> Iterator[Executor]:
    pool = ThreadPoolExecutor(threads, thread_name_prefix="shardwell-loader")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
