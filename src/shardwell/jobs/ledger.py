"""Records finished tasks in a journal, without waiting for the disk after each.

Until its files are synced, a task holds for this boot of the machine alone. That outlasts any kill, and most scratch
files of a short job are deleted before they reach the disk. A power cut costs the work since the last sync.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardwell.engines.base import Result
from shardwell.jobs.journal import TASK_PREFIX, Journal
from shardwell.storage.atomic import sync

UNSYNCED_SECONDS = 30


def boot_id() -> str | None:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None


class Ledger:
    def __init__(self, journal: Journal, workers: int) -> None:
        self._journal, self._boot = journal, boot_id()
        self._most_seconds = UNSYNCED_SECONDS * workers if self._boot else 0
        self._unsynced: dict[str, Any] = {}
        self._seconds = 0.0
        for key, entry in journal.entries.items():
            if key.startswith(TASK_PREFIX) and entry.get("boot", "") == self._boot:
                self._hold(key, entry)

    def finished(self, key: str) -> Result | None:
        entry = self._journal.entries.get(TASK_PREFIX + key)
        if not entry or entry.get("boot", self._boot) != self._boot:
            return None
        sizes = self._sizes(entry)
        whole = all(os.path.isfile(path) and os.path.getsize(path) == size for path, size in sizes.items())
        return Result(entry["summary"], list(sizes)) if whole else None

    def record(self, key: str, result: Result) -> None:
        # Relative where they can be, so that the output folder may move.
        files = [(path.removeprefix(self._journal.folder + os.sep), os.path.getsize(path)) for path in result.files]
        key, entry = TASK_PREFIX + key, {"summary": result.summary, "files": files}
        self._hold(key, entry)
        if self._seconds < self._most_seconds:
            self._journal.record_all({key: entry | {"boot": self._boot}}, durable=False)
            return
        # All at once, so that no task outlasts one whose rows it read.
        for path in filter(os.path.exists, (path for each in self._unsynced.values() for path in self._sizes(each))):
            sync(path)
        self._journal.record_all(self._unsynced)
        self._unsynced, self._seconds = {}, 0

    def _hold(self, key: str, entry: dict[str, Any]) -> None:
        self._unsynced[key] = {"summary": entry["summary"], "files": entry["files"]}
        self._seconds += sum(entry["summary"].get("seconds", {}).values())

    def _sizes(self, entry: dict[str, Any]) -> dict[str, int]:
        return {os.path.join(self._journal.folder, name): size for name, size in entry["files"]}
