"""Passes that learn something of each part from its ids alone, reading only the columns that its steps look at."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from shardwell.batches.streams import Batches
from shardwell.engines.base import Pulse, Result
from shardwell.jobs.budget import Share
from shardwell.jobs.footprint import measure
from shardwell.jobs.job import Job, Work
from shardwell.jobs.scan import Part, Scan, even_runs
from shardwell.units import ceil_div

T = TypeVar("T")
_TASKS_PER_WORKER = 4


@dataclass(frozen=True)
class _Survey(Generic[T]):
    parts: Sequence[Part]
    look: Callable[[Sequence[Batches]], T]
    share: Share

    def __call__(self, pulse: Pulse) -> Result:
        pace = self.share.pace()
        return Result(held=self.look([part.read((), pace, pulse) for part in self.parts]))


def survey(job: Job, label: str, parts: Sequence[Part], look: Callable[[Sequence[Batches]], T]) -> list[T]:
    """Call `look` on runs of parts, with one lazy stream for each part."""
    if not parts:
        return []
    share = job.budget.share(measure(parts, ()))
    runs = even_runs([part.input_rows for part in parts], share.workers * _TASKS_PER_WORKER)
    work = [Work(_Survey(parts[a:b], look, share), sum(part.input_rows for part in parts[a:b])) for a, b in runs]
    findings: list[Any] = [result.held for result in job.run(label, work, share.workers)]
    return findings


def counted(job: Job, scan: Scan) -> Scan:
    if scan.is_counted:
        return scan
    unknown = [part for part in scan.parts if part.rows is None]
    counts = itertools.chain.from_iterable(survey(job, "Counting", unknown, _count_each))
    return scan.with_parts(replace(part, rows=next(counts)) if part.rows is None else part for part in scan.parts)


def settle_prefix(scan: Scan, rows: int, settle: Callable[[Scan], Scan]) -> Scan:
    """Apply `settle`, which counts, to just enough of the first parts to have `rows` rows.

    Waves double, but stop short where the rows so far promise enough. They never depend on the workers.
    """
    settled: list[Part] = []
    found = taken = 0
    while found < rows and taken < len(scan.parts):
        promised = ceil_div((rows - found) * taken, found) if found else taken
        wave = scan.parts[taken : taken + max(1, min(taken, promised))]
        result = settle(replace(scan, parts=wave))
        settled += result.parts
        found += result.rows
        taken += len(wave)
    return scan.with_parts(settled)


def _count_each(streams: Sequence[Batches]) -> list[int]:
    return [sum(batch.num_rows for batch in stream) for stream in streams]
