"""Prepares a dataset's plan for loading."""

import itertools
from dataclasses import dataclass

import pyarrow as pa

from shardwell.errors import ShardwellError
from shardwell.jobs.counting import counted
from shardwell.jobs.footprint import Footprint, measure
from shardwell.jobs.job import JobOptions, temporary_job
from shardwell.jobs.plan import Plan
from shardwell.jobs.resolve import pruned, resolve
from shardwell.jobs.scan import Scan
from shardwell.sources.base import Columns
from shardwell.steps.across import Shuffle
from shardwell.steps.base import Rows, Step, StreamStep, needs_of


@dataclass(frozen=True)
class Feed:
    """Rows whose number is known, and the steps that they pass on their way into a window."""

    scan: Scan
    columns: Columns
    filters: tuple[StreamStep, ...]
    """From the first step that drops an unknown number of rows."""
    schema: pa.Schema
    footprint: Footprint

    @property
    def is_counted(self) -> bool:
        return not self.filters


def refuse_barriers(plan: Plan) -> None:
    if any(isinstance(step, Shuffle) for step in plan.steps):
        raise ShardwellError(
            "a Loader cannot run shuffle(), which needs all rows before it gives the first.\n"
            "Call .write(path) on the dataset and load the result, or pass shuffle=True to the Loader."
        )


def prepare(plan: Plan, options: JobOptions) -> Feed:
    streamed = list(itertools.takewhile(lambda step: isinstance(step, StreamStep), reversed(plan.steps)))[::-1]
    tail = list(itertools.dropwhile(_is_countable, streamed))
    filters = tuple(step for step in tail if isinstance(step, StreamStep))
    columns = needs_of(filters, None)
    with temporary_job(options) as job:
        scan = counted(job, resolve(job, Plan(plan.source, plan.steps[: len(plan.steps) - len(tail)]), columns))
    for step in filters:
        scan = pruned(scan, step)
    return Feed(scan, columns, filters, plan.schema, measure(scan.parts, columns))


def _is_countable(step: Step) -> bool:
    return step.rows is not Rows.UNKNOWN
