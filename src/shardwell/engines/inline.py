"""Runs tasks on the caller's own thread, where a debugger and Ctrl-C reach a user's function."""

from collections.abc import Generator, Sequence

from shardwell.engines.base import Pulse, Result, Task


class InlineEngine:
    def run(self, tasks: Sequence[Task], workers: int, pulse: Pulse) -> Generator[tuple[int, Result]]:
        for index, task in enumerate(tasks):
            yield index, task(pulse)
