"""The `write` action."""

import logging
import os
import time
from dataclasses import dataclass

from shardwell.batches.restore import NarrowIndexError
from shardwell.formats.base import Format, Target
from shardwell.formats.manifest import Manifest
from shardwell.jobs.counting import counted
from shardwell.jobs.footprint import measure
from shardwell.jobs.identity import identify
from shardwell.jobs.job import Job, Settings
from shardwell.jobs.output import Draft, check_destination, claim
from shardwell.jobs.plan import Plan
from shardwell.jobs.resolve import resolve
from shardwell.jobs.shards import ShardSet, write_shards
from shardwell.terminal import printable
from shardwell.units import MIB, ceil_div

_SENSIBLE_SHARD_BYTES = 256 * MIB
_log = logging.getLogger("shardwell")


@dataclass(frozen=True)
class Destination:
    folder: str
    shards: int | None
    format: Format
    overwrite: bool


def write(plan: Plan, destination: Destination, settings: Settings) -> None:
    folder = destination.folder
    check_destination(folder, plan.source)
    destination.format.check(plan.schema)
    identity = identify(plan, {"shards": destination.shards, "format": destination.format.name})
    with claim(folder, identity, overwrite=destination.overwrite) as draft:
        if draft is None:
            _log.warning(printable(f"{folder} already holds the finished output of this job, so nothing was run."))
        else:
            job = Job(settings, lambda: draft.make_scratch(settings.work_dir), draft.journal)
            draft.commit(_run(job, plan, destination, draft))


def _run(job: Job, plan: Plan, destination: Destination, draft: Draft) -> Manifest:
    started = time.perf_counter()
    scan = counted(job, resolve(job, plan))
    share = job.budget.share(measure(scan.parts, None))
    size = int(scan.rows * share.footprint.row_bytes)
    count = job.decide("shards", lambda: destination.shards or max(1, ceil_div(size, _SENSIBLE_SHARD_BYTES)))
    extension = destination.format.extensions[0]
    paths = [os.path.join(draft.staging, f"shard-{index:05d}-{draft.job}{extension}") for index in range(count)]
    schema, categories, attempt = scan.schema, plan.source.categories, "write"
    while True:
        try:
            target = Target(schema, categories, share.block_bytes // 2)
            shards = write_shards(job, scan, ShardSet(paths, destination.format, target), share, attempt)
            break
        except NarrowIndexError as error:
            attempt += f"-wide{schema.get_field_index(error.column)}"
            schema = error.widen(schema)
    summary = {
        "rows_in": sum(piece.rows for piece in plan.source.pieces),
        "seconds": round(time.perf_counter() - started, 3),
    }
    return Manifest(
        draft.job, destination.format.name, schema, tuple(shards), draft.journal.header["identity"], summary
    )
