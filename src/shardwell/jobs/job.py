"""Runs stages of tasks, and skips those that a journal says are done."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypedDict, TypeVar

import pyarrow as pa

from shardwell.engines.base import Engine, Result, Task
from shardwell.engines.threads import ThreadEngine
from shardwell.errors import ArgumentError
from shardwell.jobs.budget import Budget
from shardwell.jobs.journal import Journal
from shardwell.jobs.progress import track
from shardwell.storage.atomic import sync, writing
from shardwell.storage.listing import local_path

T = TypeVar("T")
TASK_PREFIX = "task "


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
        if unknown := options.keys() - JobOptions.__annotations__.keys():
            raise ArgumentError(
                f"{min(unknown)}= is not an option. A job takes {', '.join(JobOptions.__annotations__)}."
            )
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

    def run(self, label: str, work: Sequence[Work], workers: int, engine: Engine | None = None) -> list[Result]:
        """The results in the order of the work."""
        results = {index: result for index, each in enumerate(work) if (result := self.finished(each.key))}
        waiting = [index for index in range(len(work)) if index not in results]
        total, done = sum(each.rows for each in work), sum(work[index].rows for index in results)
        if waiting:
            tasks = [work[index].task for index in waiting]
            with (
                track(label, total, show=self._progress, done=done) as pulse,
                closing((engine or ThreadEngine()).run(tasks, workers, pulse)) as finishing,
            ):
                for position, result in finishing:
                    results[waiting[position]] = result
                    self._commit(work[waiting[position]].key, result)
            pa.default_memory_pool().release_unused()  # The next stage's threads would not reuse it.
        return [results[index] for index in range(len(work))]

    def finished(self, key: str | None) -> Result | None:
        if not (self._journal and key and (entry := self._journal.entries.get(TASK_PREFIX + key))):
            return None
        whole = all(os.path.isfile(path) and os.path.getsize(path) == size for path, size in entry["files"])
        return Result(entry["summary"], [path for path, _ in entry["files"]]) if whole else None

    def _commit(self, key: str | None, result: Result) -> None:
        """Runs on the thread that schedules, so that no worker waits for the disk."""
        if self._journal and key and result.held is None:
            for path in result.files:
                sync(path)
            files = [(path, os.path.getsize(path)) for path in result.files]
            self._journal.record(TASK_PREFIX + key, {"summary": result.summary, "files": files})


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
        yield Job(settings, make_scratch)
    finally:
        for folder in made:
            shutil.rmtree(folder, ignore_errors=True)
