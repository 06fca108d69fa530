"""Where the training loop's waiting goes."""

import time
from typing import Any


class Stats:
    """Written by the consumer's thread alone."""

    def __init__(self) -> None:
        self.batches = self.rows = self.rows_rejected = 0
        self._seconds: dict[str, float] = {}
        self._stage: str | None = None
        self._since = 0.0

    def enter(self, stage: str | None) -> None:
        """From now on, time is charged to waiting for `stage`, or with "" to the training loop, or to nothing."""
        now = time.perf_counter()
        if self._stage is not None:
            self._seconds[self._stage] = self._seconds.get(self._stage, 0) + now - self._since
        self._stage, self._since = stage, now

    def report(self) -> dict[str, Any]:
        waits = {stage: seconds for stage, seconds in sorted(self._seconds.items(), key=lambda each: -each[1]) if stage}
        seconds, waited = sum(self._seconds.values()), sum(waits.values())
        return {
            "batches": self.batches,
            "rows": self.rows,
            "rows_rejected": self.rows_rejected,
            "seconds": seconds,
            "rows_per_second": self.rows / seconds if seconds else 0.0,
            "wait_seconds": waited,
            "wait_share": waited / seconds if seconds else 0.0,
            "wait_seconds_by_stage": waits,
            "bottleneck": next(iter(waits), None),
        }
