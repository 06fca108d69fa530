"""The actions that bring rows, or their number, back to the caller."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardwell.batches.ids import visible_names
from shardwell.batches.restore import Categories, NarrowIndexError, Restorer
from shardwell.engines.base import Pulse, Result
from shardwell.jobs.budget import Share
from shardwell.jobs.counting import counted
from shardwell.jobs.functions import units_of
from shardwell.jobs.job import Job, JobOptions, Work, temporary_job
from shardwell.jobs.plan import Plan
from shardwell.jobs.resolve import resolve
from shardwell.jobs.scan import Part, even_runs, read_parts
from shardwell.jobs.surveying import surveyed
from shardwell.jobs.units import Program
from shardwell.steps.across import Sample
from shardwell.steps.base import Rows
from shardwell.steps.functions.step import FunctionStep
from shardwell.steps.trace import Trace

_TASKS_PER_WORKER = 4
_ROWS_AT_A_TIME = 1024


def count(job: Job, plan: Plan) -> int:
    plan = surveyed(job, plan)
    if not plan.steps:
        return sum(piece.rows for piece in plan.source.pieces)
    last, before = plan.steps[-1], Plan(plan.source, plan.steps[:-1])
    if last.rows is Rows.KEPT:
        return count(job, before)
    if isinstance(last, Sample) and last.by == "rows":
        return min(last.size, count(job, before))
    return counted(job, resolve(job, plan, ())).rows


@dataclass(frozen=True)
class _Collect:
    parts: Sequence[Part]
    share: Share

    def __call__(self, pulse: Pulse) -> Result:
        return Result(held=list(read_parts(self.parts, None, self.share.pace(), Trace(pulse))))


def collect(job: Job, plan: Plan) -> pa.Table:
    plan = surveyed(job, plan)
    scan = resolve(job, plan)
    share = job.budget.share(scan.parts)
    runs = even_runs([part.input_rows for part in scan.parts], share.workers * _TASKS_PER_WORKER)
    work = [Work(_Collect(scan.parts[a:b], share), sum(part.input_rows for part in scan.parts[a:b])) for a, b in runs]
    batches = [batch for result in job.run("Reading", work, share.workers) for batch in result.held]
    return restore_table(batches, scan.schema, plan.source.categories)


def restore_table(batches: list[pa.RecordBatch], schema: pa.Schema, categories: Categories) -> pa.Table:
    while True:
        try:
            return pa.Table.from_batches(map(Restorer(schema, categories, cumulative=True), batches), schema)
        except NarrowIndexError as error:
            schema = error.widen(schema)


def iterate_rows(plan: Plan) -> Iterator[dict[str, Any]]:
    """Functions at the plan's end run here, as rows are asked for."""
    head, tail = plan.split_tail()
    native = list(itertools.takewhile(lambda step: not isinstance(step, FunctionStep), tail))
    functions = tail[len(native) :]
    with temporary_job(JobOptions()) as job:
        plan = surveyed(job, plan)
        scan = resolve(job, Plan(plan.source, (*head.steps, *native)))
        share = job.budget.share(scan.parts)
        trace = Trace(places=plan.places)
        if functions:
            program = Program(functions, trace.places, share, None)
            batches = (each for unit in units_of(counted(job, scan), functions) for each in program.run(unit, trace))
        else:
            batches = (each for each in read_parts(scan.parts, None, share.pace()))
        for batch in batches:
            trace.rejected.clear()
            for start in range(0, batch.num_rows, _ROWS_AT_A_TIME):
                yield from batch.slice(start, _ROWS_AT_A_TIME).select(visible_names(batch.schema)).to_pylist()
        job.rows_rejected += trace.rejections.total()
