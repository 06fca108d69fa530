"""Turns a plan into a scan, by running the steps that need to see across pieces."""

import itertools

from shardwell.jobs import choosing
from shardwell.jobs.job import Job
from shardwell.jobs.plan import Plan
from shardwell.jobs.scan import Part, Scan
from shardwell.jobs.shuffle import shuffle
from shardwell.sources.base import Columns
from shardwell.steps.across import Limit, Sample, Shuffle
from shardwell.steps.base import Step, StreamStep, needs_of
from shardwell.steps.filter import Filter
from shardwell.steps.select import Select


def resolve(job: Job, plan: Plan, columns: Columns = None) -> Scan:
    """`columns` are all that will be read from the scan."""
    scan = Scan(tuple(map(Part.whole, plan.source.pieces)), plan.source.schema)
    steps = list(plan.steps)
    while steps:
        step = steps.pop(0)
        if isinstance(step, Shuffle):
            if (window := _pop_limit(steps)) is not None:
                # Only the rows that will be kept need to move.
                scan = choosing.keep_ranks(job, scan, step.hasher, window.start, window.stop)
            scan = shuffle(job, scan, step.hasher, needs_of(steps, columns), name=f"shuffle{len(steps)}")
        elif isinstance(step, Limit):
            scan = choosing.limit(job, scan, step.start, step.stop)
        elif isinstance(step, Sample) and step.by == "pieces" and not scan.shuffled:
            scan = choosing.sample_pieces(job, scan, step.size, step.hasher)
        elif isinstance(step, Sample):
            scan = choosing.keep_ranks(job, scan, step.hasher, 0, step.size)
        else:
            assert isinstance(step, StreamStep)
            scan = pruned(scan, step).then(step)
    return scan


def pruned(scan: Scan, step: Step) -> Scan:
    """Without the parts of which `step` would keep nothing."""
    if not isinstance(step, Filter):
        return scan
    return scan.with_parts(itertools.compress(scan.parts, step.may_match([part.piece for part in scan.parts])))


def _pop_limit(steps: list[Step]) -> Limit | None:
    """Takes out a limit that follows at once, or after nothing but a choice of columns."""
    for index, step in enumerate(steps):
        if isinstance(step, Limit):
            del steps[index]
            return step
        if not isinstance(step, Select):
            break
    return None
