"""The stage that runs users' functions in worker processes, and commits what they return to scratch files."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from shardwell.batches.types import plain_type
from shardwell.engines.base import Pulse, Result
from shardwell.engines.processes import WorkerDiedError
from shardwell.errors import ShardwellError
from shardwell.jobs.bookmark import Slice, slices_of
from shardwell.jobs.budget import Share
from shardwell.jobs.counting import counted, next_wave
from shardwell.jobs.job import Job, Work
from shardwell.jobs.scan import Part, Scan, even_runs, read_parts
from shardwell.jobs.staged import stage, staged_parts, staged_schemas
from shardwell.jobs.units import Program, Unit, unit_rows
from shardwell.sources.base import Columns
from shardwell.steps.base import StreamStep, schema_after
from shardwell.steps.functions.step import FunctionStep
from shardwell.steps.trace import Places, Trace
from shardwell.storage.atomic import require_room
from shardwell.units import GIB, ceil_div


@dataclass(frozen=True)
class FunctionStage:
    steps: Sequence[StreamStep]
    """A function, and the steps that can run in the same pass."""
    name: str
    places: Places
    wanted: Columns
    enough_rows: int | None
    rehearse: Callable[[pa.RecordBatch], None]
    """Tries what follows on the first results."""


def run_functions(job: Job, scan: Scan, functions: FunctionStage) -> Scan:
    scan = _portable(job, counted(job, scan), functions.name)
    share = job.budget.share(scan.parts)
    program = Program(functions.steps, functions.places, share, functions.wanted)
    work = [
        Work(Unit(program, slices, os.path.join(job.scratch, f"{key}.arrows")), sum(b - a for *_, a, b in slices), key)
        for index, slices in enumerate(units_of(scan, functions.steps))
        for key in [f"{functions.name}-{index}"]
    ]
    watcher = _Watcher(job, program, functions, scan, len(work))
    results: list[Result] = []
    found = 0
    while len(results) < len(work) and (functions.enough_rows is None or found < functions.enough_rows):
        wave = len(work) if functions.enough_rows is None else next_wave(len(results), found, functions.enough_rows)
        try:
            engine = job.function_engine(share.workers)
            done = job.run(program.label, work[len(results) :][:wave], share.workers, engine, watcher.see)
        except WorkerDiedError as error:
            raise _died(error, program) from None
        found += sum(stream["rows"] for result in done for stream in result.summary["streams"])
        results += done
    job.rejected_files += [path for result in results for path in result.files[1:]]
    job.rows_rejected += sum(watcher.rejections)
    schema = watcher.schema(results)
    return replace(scan, parts=staged_parts(results, schema), schema=schema)


def units_of(scan: Scan, steps: Sequence[StreamStep]) -> Iterator[list[Slice]]:
    size = unit_rows(scan.rows, steps)
    for start in range(0, scan.rows, size):
        yield slices_of(scan, start, start + size)


class _Watcher:
    """Looks at each unit's result as it comes, so that a job which cannot end well stops early."""

    def __init__(self, job: Job, program: Program, functions: FunctionStage, scan: Scan, units: int) -> None:
        self._job, self._program, self._functions, self._before = job, program, functions, scan.schema
        self._declared = schema_after(functions.steps, scan.schema)
        self._units_left = units
        self._first_with_schema: dict[str, Result] = {}
        self.rejections = [0] * len(functions.steps)

    def see(self, result: Result) -> None:
        self._units_left -= 1
        for index, count in enumerate(result.summary["rejections"]):
            if count and isinstance(step := self._functions.steps[index], FunctionStep):
                self.rejections[index] += count
                with open(result.files[1], encoding="ascii") as records:
                    example = next(record for record in map(json.loads, records) if record["step"] == step.label)
                step.check_rejections(self.rejections[index], example)
        is_first = not self._first_with_schema
        for stream in result.summary["streams"]:
            if self._first_with_schema.setdefault(stream["schema"], result) is result:
                self.schema(list(self._first_with_schema.values()))  # Raises on a conflict.
        if is_first and self._first_with_schema and self._units_left > 0:
            self._look_ahead(result)

    def schema(self, results: Sequence[Result]) -> pa.Schema:
        if self._declared is not None:
            return self._declared
        seen = [(self._functions.places.describe(row_id), schema) for row_id, schema in staged_schemas(results)]
        if not seen:
            return self._before
        old = {field.name: field.type for field in self._before}
        return pa.schema(
            field.with_type(old[field.name])
            if field.name in old and plain_type(old[field.name]) == field.type
            else field
            for field in self._program.unify(seen)
        )

    def _look_ahead(self, result: Result) -> None:
        with pa.OSFile(result.files[0]) as staged:
            self._functions.rehearse(pa.ipc.open_stream(staged).read_next_batch())
        # Only an estimate from one unit, so half of it must fit.
        if self._functions.enough_rows is None and not self._job.has_resumed:
            require_room(self._job.scratch, os.path.getsize(result.files[0]) * self._units_left // 2)


def _died(error: WorkerDiedError, program: Program) -> ShardwellError:
    row_id = error.call.last_row() if isinstance(error.call, Unit) else None
    where = "before its first row" if row_id is None else f"at {program.places.describe(row_id)}"
    return error.explained(program.label, where)


@dataclass(frozen=True)
class _Copy:
    parts: Sequence[Part]
    share: Share
    path: str

    def __call__(self, pulse: Pulse) -> Result:
        trace = Trace(pulse)
        streams = stage(self.path, read_parts(self.parts, None, self.share.pace(), trace))
        return Result({"streams": streams, "seconds": trace.seconds("reading")}, [self.path])


def _portable(job: Job, scan: Scan, name: str) -> Scan:
    """Rows that lie in this process's memory, or need sorting, go to files of which a worker can read any run."""
    if all(part.piece.is_portable for part in scan.parts):
        return scan
    share = job.budget.share(scan.parts)
    name = f"{name}-input-{scan.digest()}"
    size = int(scan.rows * share.footprint.row_bytes)
    tasks = max(share.workers, ceil_div(size, GIB // 4))
    work = [
        Work(_Copy(parts, share, os.path.join(job.scratch, f"{key}.arrows")), sum(p.input_rows for p in parts), key)
        for start, stop in job.decide(name, lambda: even_runs([part.input_rows for part in scan.parts], tasks))
        for parts, key in [(scan.parts[start:stop], f"{name}-{start}")]
    ]
    require_room(
        job.scratch, int(sum(each.rows for each in work if not job.finished(each.key)) * share.footprint.row_bytes)
    )
    return replace(scan, parts=staged_parts(job.run("Preparing", work, share.workers), scan.schema))
