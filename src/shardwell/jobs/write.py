"""The `write` action."""

import logging
import os
import sys
import time
from contextlib import closing
from dataclasses import dataclass

from shardwell.batches.restore import NarrowIndexError
from shardwell.formats.base import Format, Target
from shardwell.formats.manifest import Manifest, rejected_name
from shardwell.jobs.counting import counted
from shardwell.jobs.identity import identify
from shardwell.jobs.job import Job, Settings
from shardwell.jobs.output import Draft, check_destination, claim
from shardwell.jobs.plan import Plan
from shardwell.jobs.progress import is_shown
from shardwell.jobs.resolve import resolve
from shardwell.jobs.shards import ShardSet, write_shards
from shardwell.jobs.summary import summary_lines
from shardwell.jobs.surveying import surveyed
from shardwell.storage.atomic import concatenate, sync, writing
from shardwell.terminal import printable
from shardwell.units import MIB, ceil_div, format_count

_SENSIBLE_SHARD_BYTES = 256 * MIB
_log = logging.getLogger("shardwell")


@dataclass(frozen=True)
class Destination:
    folder: str
    shards: int | None
    format: Format
    overwrite: bool
    force: bool


def write(plan: Plan, destination: Destination, settings: Settings) -> None:
    folder = destination.folder
    check_destination(folder, plan.source)
    identity = identify(plan, {"shards": destination.shards, "format": destination.format.name})
    with claim(folder, identity, overwrite=destination.overwrite, force=destination.force) as draft:
        if draft is None:
            _log.warning(printable(f"{folder} already holds the finished output of this job, so nothing was run."))
            return
        with closing(Job(settings, lambda: draft.make_scratch(settings.work_dir), draft.journal)) as job:
            manifest = _run(job, plan, destination, draft)
        draft.commit(manifest)
    if job.rows_rejected:
        rejected = os.path.join(folder, rejected_name(manifest.job))
        _log.warning(printable(f"Left out {format_count(job.rows_rejected, 'row')} that failed. See {rejected}."))
    if is_shown(settings.progress):
        print(*map(printable, summary_lines(manifest, folder)), sep="\n", file=sys.stderr)


def _run(job: Job, plan: Plan, destination: Destination, draft: Draft) -> Manifest:
    started = time.perf_counter()
    plan = surveyed(job, plan)
    if plan.known_schema is not None:
        destination.format.check(plan.known_schema)
    scan = counted(job, resolve(job, plan, written_as=destination.format))
    destination.format.check(scan.schema)
    share = job.budget.share(scan.parts)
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
    if job.rejected_files:
        _gather_rejected(job.rejected_files, os.path.join(draft.staging, rejected_name(draft.job)))
    spent = sorted(job.seconds.items(), key=lambda entry: (entry[0] != "reading", entry[0] == "writing"))
    summary = {
        "rows_in": sum(piece.rows for piece in plan.source.pieces) + plan.source.rows_rejected,
        "rows_rejected": job.rows_rejected,
        "seconds": round(time.perf_counter() - started, 3),
        "worker_seconds": {activity: round(seconds, 3) for activity, seconds in spent},
    }
    return Manifest(draft.job, destination.format.name, schema, tuple(shards), draft.journal.identity, summary)


def _gather_rejected(files: list[str], path: str) -> None:
    with writing(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        concatenate(path, files, lambda: None)
    sync(path)
