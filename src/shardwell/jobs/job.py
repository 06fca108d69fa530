"""Runs stages of tasks, and skips those that a journal says are done."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypedDict, TypeVar

import pyarrow as pa

from shardwell.arguments import known_options
from shardwell.engines.base import Engine, Result, Task
from shardwell.engines.inline import InlineEngine
from shardwell.engines.machine import usable_cores
from shardwell.engines.processes import ProcessEngine
from shardwell.engines.threads import ThreadEngine
from shardwell.jobs.budget import Budget
from shardwell.jobs.journal import Journal
from shardwell.jobs.ledger import Ledger
from shardwell.jobs.progress import track
from shardwell.storage.atomic import writing
from shardwell.storage.listing import local_path
from shardwell.units import format_count

T = TypeVar("T")
_log = logging.getLogger("shardwell")


class JobOptions(TypedDict, total=False):
    """What every action that runs a job takes."""

    workers: int | None
    memory: int | str | None
    work_dir: str | os.PathLike[str] | None
    progress: bool | None


@dataclass(frozen=True)
class Settings:
    budget: Budget
    work_dir: str | None
    progress: bool | None

    @classmethod
    def of(cls, options: JobOptions) -> "Settings":
        known_options("A job", options, JobOptions.__annotations__)
        work_dir = options.get("work_dir")
        return cls(
            Budget.of(options.get("memory"), options.get("workers")),
            None if work_dir is None else os.path.abspath(local_path(work_dir)),
            options.get("progress"),
        )


class Work(NamedTuple):
    task: Task
    rows: int
    """The sum of what the task will pulse."""
    key: str | None = None
    """Names the task in the journal, so it must fix the task's result. Without one, the task runs every time."""


class Job:
    def __init__(self, settings: Settings, make_scratch: Callable[[], str], journal: Journal | None = None) -> None:
        self.budget = settings.budget
        self._progress = settings.progress
        self._make_scratch = make_scratch
        self._scratch: str | None = None
        self._journal = journal
        self._ledger = Ledger(journal, self.budget.workers) if journal else None
        self._processes: ProcessEngine | None = None
        self.is_journalled = journal is not None
        self.has_resumed = bool(journal and journal.has_progress)
        self.seconds: dict[str, float] = {}
        self.rows_rejected = 0
        self.rejected_files: list[str] = []

    @property
    def scratch(self) -> str:
        """A folder of this job's own, made at first need."""
        if self._scratch is None:
            self._scratch = self._make_scratch()
        return self._scratch

    def decide(self, key: str, choose: Callable[[], T]) -> T:
        """A choice that finished tasks rest on. A resumed job gets the first run's, as JSON gives it back."""
        if self._journal is None:
            return choose()
        if key not in self._journal.entries:
            self._journal.record(key, choose())
        choice: T = self._journal.entries[key]
        return choice

    def function_engine(self, workers: int) -> Engine:
        if not self.budget.starts_processes:
            return InlineEngine()
        self._processes = self._processes or ProcessEngine(threads_each=max(1, usable_cores() // workers))
        return self._processes

    def close(self) -> None:
        if self._processes:
            self._processes.close()

    def run(
        self,
        label: str,
        work: Sequence[Work],
        workers: int,
        engine: Engine | None = None,
        see: Callable[[Result], None] = lambda _: None,
        unit: str = "rows",
    ) -> list[Result]:
        """The results in the order of the work. `see` gets each as soon as it is safe, and may raise."""
        results = {index: result for index, each in enumerate(work) if (result := self.finished(each.key))}
        for result in results.values():
            see(result)
        waiting = [index for index in range(len(work)) if index not in results]
        total, done = sum(each.rows for each in work), sum(work[index].rows for index in results)
        if waiting:
            tasks = [work[index].task for index in waiting]
            with (
                track(label, total, show=self._progress, done=done, unit=unit) as pulse,
                closing((engine or ThreadEngine()).run(tasks, workers, pulse)) as finishing,
            ):
                for position, result in finishing:
                    results[waiting[position]] = result
                    if self._ledger and (key := work[waiting[position]].key) and result.held is None:
                        self._ledger.record(key, result)
                    see(result)
            pa.default_memory_pool().release_unused()  # The next stage's threads would not reuse it.
        for result in results.values():
            for activity, seconds in result.summary.get("seconds", {}).items():
                self.seconds[activity] = self.seconds.get(activity, 0) + seconds
        return [results[index] for index in range(len(work))]

    def finished(self, key: str | None) -> Result | None:
        return self._ledger.finished(key) if self._ledger and key else None


@contextmanager
def temporary_job(options: JobOptions) -> Iterator[Job]:
    """For actions that leave nothing behind."""
    settings = Settings.of(options)
    made: list[str] = []

    def make_scratch() -> str:
        with writing(settings.work_dir or tempfile.gettempdir()):
            if settings.work_dir:
                os.makedirs(settings.work_dir, exist_ok=True)
            made.append(tempfile.mkdtemp(prefix="_shardwell-", dir=settings.work_dir))
        return made[0]

    try:
        with closing(Job(settings, make_scratch)) as job:
            yield job
        if job.rows_rejected:
            _log.warning(f"Left out {format_count(job.rows_rejected, 'row')} that failed. write() would record each.")
    finally:
        for folder in made:
            shutil.rmtree(folder, ignore_errors=True)
