"""An epoch is one global sequence: pieces in a seeded order, cut into windows, each window sorted by a seeded key.

It is a pure function of the data, the seed, the epoch and the window, so a place in it is a number.
"""

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from shardwell.batches.ids import Hasher
from shardwell.jobs.scan import Scan, equal_edges
from shardwell.units import ceil_div

Range = tuple[int, int]


class Visit(NamedTuple):
    """A window, and which of its sorted rows are wanted. All four are positions in the epoch."""

    window_start: int
    window_stop: int
    start: int
    stop: int


@dataclass(frozen=True)
class Order:
    scan: Scan
    window_edges: list[int]
    hasher: Hasher | None
    """None keeps each window as it is."""

    @classmethod
    def of(cls, scan: Scan, window_rows: int, seed: int | None, epoch: int) -> Self:
        """Windows are of one size, so that the last does not mix a handful of rows."""
        edges = equal_edges(0, scan.rows, max(1, ceil_div(scan.rows, window_rows)))
        if seed is None:
            return cls(scan, edges, None)
        keys = Hasher.of("loader pieces", seed, epoch)(np.array([part.piece.label for part in scan.parts], np.uint64))
        shuffled = scan.with_parts(scan.parts[index] for index in np.argsort(keys))
        return cls(shuffled, edges, Hasher.of("loader rows", seed, epoch))

    def visits(self, ranges: Iterable[Range]) -> Iterator[Visit]:
        for start, stop in ranges:
            while start < stop:
                index = bisect.bisect_right(self.window_edges, start)
                end = min(stop, self.window_edges[index])
                window = (self.window_edges[index - 1], self.window_edges[index]) if self.hasher else (start, end)
                yield Visit(*window, start, end)
                start = end
