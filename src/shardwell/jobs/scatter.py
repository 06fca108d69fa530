"""The two halves of a shuffle: a task that deals rows into ranges of keys, and a piece that reads a range sorted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shardwell.batches.ids import Hasher, hidden_names
from shardwell.batches.pace import Pace
from shardwell.batches.ranges import Dealt, KeyRanges, key_order
from shardwell.batches.streams import Batches, concat, gather_bytes
from shardwell.batches.take import take
from shardwell.engines.base import Pulse, Result
from shardwell.jobs.budget import Share
from shardwell.jobs.footprint import Footprint, MeasuredPiece
from shardwell.jobs.scan import Part, read_parts
from shardwell.jobs.spill import HeldRun, Run, SpilledRun, store
from shardwell.sources.base import Columns
from shardwell.steps.trace import Trace


@dataclass(frozen=True)
class Scatter:
    parts: Sequence[Part]
    columns: Columns
    hasher: Hasher
    ranges: KeyRanges
    share: Share
    path: str
    allowance: int = 0

    def __call__(self, pulse: Pulse) -> Result:
        rows = np.zeros(self.ranges.count, np.int64)
        sizes = np.zeros(self.ranges.count, np.int64)

        def deal(batch: pa.RecordBatch) -> Dealt:
            block = self.ranges.deal(batch, self.hasher)
            rows[:] += np.diff(block.edges)
            sizes[:] += [block.fragment(index).nbytes for index in range(self.ranges.count)]
            return block

        trace = Trace(pulse)
        batches = read_parts(self.parts, self.columns, self.share.pace(), trace)
        blocks = map(deal, gather_bytes(batches, self.share.block_bytes))
        run = store(blocks, self.path, self.ranges.count, self.allowance)
        summary = {"rows": rows.tolist(), "bytes": sizes.tolist(), "seconds": trace.seconds("shuffling")}
        return Result(summary, held=run) if isinstance(run, HeldRun) else Result(summary, [run.path])


@dataclass(eq=False)
class RangePiece(MeasuredPiece):
    """The rows of one range of keys. Reading it sorted holds all of it in memory."""

    runs: Sequence[Run]
    index: int
    low: int
    high: int
    rows: int
    stored_bytes: int
    footprint: Footprint
    hasher: Hasher | None
    """None to read the rows as they lie."""
    activity = "shuffling"
    is_portable = False

    @property
    def label(self) -> int:  # type: ignore[override]
        return self.low

    def unsorted(self) -> Part:
        return Part.whole(replace(self, hasher=None))

    def read(self, columns: Columns, start: int, stop: int, pace: Pace) -> Batches:
        if self.hasher is None:
            yield from self._fragments(columns)
            return
        batch = concat(list(self._fragments(columns)))
        order = key_order(batch, self.hasher)[start:stop]
        chunk_rows = pace.rows_for(batch.nbytes / batch.num_rows)
        for first in range(0, len(order), chunk_rows):
            yield take(batch, order[first : first + chunk_rows])

    def _fragments(self, columns: Columns) -> Batches:
        for run in self.runs:
            for fragment in run.fragments(self.index):
                if fragment.num_rows:
                    yield fragment if columns is None else fragment.select([*columns, *hidden_names(fragment.schema)])


def range_pieces(
    results: Sequence[Result], ranges: KeyRanges, hasher: Hasher, footprint: Footprint
) -> Iterator[RangePiece]:
    runs = [result.held or SpilledRun(result.files[0], ranges.count) for result in results]
    rows, sizes = (np.sum([result.summary[key] for result in results], axis=0).tolist() for key in ("rows", "bytes"))
    for index in range(ranges.count):
        if rows[index]:
            yield RangePiece(runs, index, *ranges.limits(index), rows[index], sizes[index], footprint, hasher)
