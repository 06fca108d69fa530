"""The record of an unfinished job: what it is, what was decided, and which tasks are done.

JSON Lines, appended to by the one process that holds the folder's lock. A line torn by a crash is dropped.
"""

import json
import os
from typing import Any, Self

from shardwell.errors import ShardwellError
from shardwell.formats.manifest import check_version
from shardwell.storage.atomic import new_file, sync, writing
from shardwell.storage.files import reading

FORMAT_VERSION = 1
TASK_PREFIX = "task "
SURVEY_PREFIX = "survey-"
_VERSION_KEY = "shardwell_journal_version"


class Journal:
    def __init__(self, path: str, header: dict[str, Any], entries: dict[str, Any], size: int) -> None:
        self.path = path
        self.folder = os.path.dirname(path)
        self.header = header
        self.entries = entries
        self._size = size

    @classmethod
    def create(cls, path: str, header: dict[str, Any]) -> Self:
        line = _line({_VERSION_KEY: FORMAT_VERSION, **header})
        with new_file(path) as draft:
            with open(draft, "wb") as stream:
                stream.write(line)
            sync(draft)
        return cls(path, json.loads(line), {}, len(line))

    @classmethod
    def load(cls, path: str) -> Self | None:
        with reading(path):
            try:
                with open(path, "rb") as stream:
                    lines = stream.readlines()
            except FileNotFoundError:
                return None
        try:
            header = json.loads(lines[0])
            check_version(path, header[_VERSION_KEY], FORMAT_VERSION)
        except (ValueError, LookupError, TypeError):
            raise ShardwellError(f"{path} is damaged. Delete {os.path.dirname(path)} to start again.") from None
        journal = cls(path, header, {}, len(lines[0]))
        for line in lines[1:]:
            try:
                key, value = json.loads(line if line.endswith(b"\n") else b"")
            except ValueError:
                break
            journal.entries[key] = value
            journal._size += len(line)
        return journal

    @property
    def has_progress(self) -> bool:
        return any(key.startswith(TASK_PREFIX) for key in self.entries)

    @property
    def is_past_survey(self) -> bool:
        """Before that, other options are how a user answers an error, and too little is lost to ask first."""
        return any(
            key.startswith(TASK_PREFIX) and not key.startswith(TASK_PREFIX + SURVEY_PREFIX) for key in self.entries
        )

    @property
    def identity(self) -> dict[str, Any]:
        """The header's, unless changed code was accepted since."""
        return dict(self.entries.get("identity", self.header["identity"]))

    def record(self, key: str, value: Any) -> None:
        self.record_all({key: value})

    def record_all(self, entries: dict[str, Any], *, durable: bool = True) -> None:
        lines = [_line(entry) for entry in entries.items()]
        with writing(self.path), open(self.path, "r+b") as stream:
            stream.truncate(self._size)
            stream.seek(self._size)
            stream.writelines(lines)
            stream.flush()
            if durable:
                os.fsync(stream.fileno())
        self._size += sum(map(len, lines))
        self.entries.update(map(json.loads, lines))


def _line(value: Any) -> bytes:
    return json.dumps(value).encode() + b"\n"
