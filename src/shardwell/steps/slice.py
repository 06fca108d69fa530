"""Keeps a run of one piece's rows."""

from dataclasses import dataclass
from typing import Any

from shardwell.batches.streams import Batches, slice_rows
from shardwell.steps.base import Rows, StreamStep
from shardwell.steps.trace import Trace


@dataclass(frozen=True)
class Slice(StreamStep):
    start: int
    stop: int
    name = "slice"
    rows = Rows.COUNTABLE

    def apply(self, batches: Batches, trace: Trace) -> Batches:
        return slice_rows(batches, self.start, self.stop)

    def settings(self) -> dict[str, Any]:
        return {"start": self.start, "stop": self.stop}
