"""An output folder: who may write it, what survives a crash, and the commit."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from shardwell.arguments import quoted
from shardwell.errors import ShardwellError
from shardwell.formats.manifest import (
    JOURNAL_NAME,
    MANIFEST_NAME,
    REJECTED_NAME,
    WORK_NAME,
    Manifest,
    is_output_folder,
    journal_path,
)
from shardwell.jobs.identity import Identity, difference, job_name, warn_of_context
from shardwell.jobs.journal import Journal
from shardwell.jobs.lock import LOCK_NAME, locked
from shardwell.sources.base import Source
from shardwell.storage.atomic import remove, sync, writing

_MOVING = "moving"


@dataclass(frozen=True)
class Draft:
    """An unfinished job's part of an output folder."""

    folder: str
    journal: Journal

    @property
    def job(self) -> str:
        return str(self.journal.header["job"])

    @property
    def staging(self) -> str:
        """Where files wait for the commit: on the output's own disk, so that moving them is atomic."""
        return os.path.join(self.folder, WORK_NAME, self.job)

    def make_scratch(self, work_dir: str | None) -> str:
        scratch = self.staging
        if work_dir:
            key = f"scratch {work_dir}"
            if key not in self.journal.entries:
                self.journal.record(key, os.path.join(work_dir, f"_shardwell-{uuid.uuid4().hex}"))
            scratch = self.journal.entries[key]
        with writing(scratch):
            os.makedirs(scratch, exist_ok=True)
        return scratch

    def commit(self, manifest: Manifest) -> None:
        path = os.path.join(self.staging, MANIFEST_NAME)
        with writing(self.folder):
            Path(path).write_text(manifest.to_text(), encoding="ascii")
            sync(path)
            self.journal.record(_MOVING, manifest.files)
            for name in manifest.files:
                os.makedirs(os.path.dirname(os.path.join(self.folder, name)), exist_ok=True)
                os.replace(os.path.join(self.staging, name), os.path.join(self.folder, name))
            sync(self.folder)
            os.replace(path, os.path.join(self.folder, MANIFEST_NAME))
            sync(self.folder)
        self.remove(committed=True)

    def reopen(self) -> None:
        """Take back the files of a commit that did not happen, and drop what tasks in flight had written."""
        with writing(self.folder):
            os.makedirs(self.staging, exist_ok=True)
            for name in self.journal.entries.get(_MOVING, ()):
                with suppress(FileNotFoundError):
                    os.replace(os.path.join(self.folder, name), os.path.join(self.staging, name))
            self._remove_from_folder(())
            for scratch in self._scratch_folders():
                for name in glob.glob("*.part", root_dir=scratch):
                    remove(os.path.join(scratch, name))

    def remove(self, *, committed: bool) -> None:
        """The journal goes last, so that a crash on the way leaves enough to finish this."""
        if not committed:
            self.reopen()
        with writing(self.folder):
            self._remove_from_folder(self.journal.header["replaces"] if committed else ())
            for scratch in self._scratch_folders():
                shutil.rmtree(scratch, ignore_errors=True)
            remove(self.journal.path)

    def _remove_from_folder(self, names: Iterable[str]) -> None:
        for name in names:
            remove(os.path.join(self.folder, name))
        with suppress(OSError):
            os.rmdir(os.path.join(self.folder, REJECTED_NAME))

    def _scratch_folders(self) -> list[str]:
        return [self.staging, *(path for key, path in self.journal.entries.items() if key.startswith("scratch "))]


def check_destination(folder: str, source: Source) -> None:
    real = Path(folder).resolve()
    for path in source.paths:
        if Path(os.path.realpath(path)).is_relative_to(real):
            raise ShardwellError(f"the output folder {folder} overlaps the input: it holds {path}. Write elsewhere.")
    if parent := source.would_read(folder):
        raise ShardwellError(
            f"the output folder {folder} overlaps the input: it lies inside {parent}, so reading that again "
            "would give every row twice. Write elsewhere."
        )
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise ShardwellError(f"the output {folder} is a file. Name a folder, new or empty.")
    if strangers := _strangers(folder):
        raise ShardwellError(
            f"the output folder {folder} holds other files, which Shardwell never deletes: {quoted(strangers)}.\n"
            "Move them, or name a folder that is new or empty."
        )


def _strangers(folder: str) -> list[str]:
    names = _names(folder) - {WORK_NAME, "lost+found"}
    names |= {os.path.join(WORK_NAME, name) for name in _names(os.path.join(folder, WORK_NAME)) if not _is_ours(name)}
    # Asked last: a job that starts meanwhile writes its journal before anything else.
    return [] if is_output_folder(folder) else sorted(name for name in names if not name.startswith("."))


def _is_ours(name: str) -> bool:
    return name == LOCK_NAME or name.startswith(JOURNAL_NAME)


def _names(folder: str) -> set[str]:
    with writing(folder), suppress(FileNotFoundError):
        return set(os.listdir(folder))
    return set()


@contextmanager
def claim(folder: str, identity: Identity, *, overwrite: bool, force: bool) -> Iterator[Draft | None]:
    """Holds the folder, and gives the draft to work on, or None if this very job has finished there."""
    existed = os.path.isdir(folder)
    try:
        with locked(folder, identity) as waited:
            draft = _open_draft(folder, identity, overwrite=overwrite, force=force, waited=waited)
            try:
                yield draft
            finally:
                # A job that got nowhere leaves nothing for the next one to trip over.
                if draft and not draft.journal.has_progress and os.path.exists(draft.journal.path):
                    draft.remove(committed=False)
    finally:
        if not existed:
            with suppress(OSError):
                os.rmdir(folder)


def _open_draft(folder: str, identity: Identity, *, overwrite: bool, force: bool, waited: bool) -> Draft | None:
    manifest = Manifest.load(folder)
    journal = Journal.load(journal_path(folder))
    draft = Draft(folder, journal) if journal else None
    just_finished = waited and not draft
    if draft and manifest and draft.job == manifest.job:
        draft.remove(committed=True)
        draft, just_finished = None, True
    if manifest:
        change = difference(manifest.identity, identity, accept_code=force)
        if not change and (just_finished or not overwrite):
            warn_of_context(manifest.identity, identity)
            return None
        if not overwrite:
            raise _other_job(folder, "the output of another job", manifest.identity, identity)
    if draft:
        change = difference(draft.journal.identity, identity, accept_code=force)
        # Repeating a call resumes it, with overwrite=True too. Adding overwrite=True starts again.
        if not change and (draft.journal.header["overwrite"] or force or not overwrite):
            warn_of_context(draft.journal.identity, identity)
            if draft.journal.identity != identity:
                draft.journal.record("identity", identity)
            draft.reopen()
            return draft
        if draft.journal.is_past_survey and not overwrite:
            raise _other_job(folder, "another job, unfinished", draft.journal.identity, identity)
        draft.remove(committed=False)
    header = {
        "job": job_name(identity, " ".join([manifest.job if manifest else "", *_names(folder)])),
        "identity": identity,
        "overwrite": overwrite,
        "replaces": manifest.files if manifest else [],
    }
    draft = Draft(folder, Journal.create(journal_path(folder), header))
    draft.reopen()
    return draft


def _other_job(folder: str, what: str, old: Identity, new: Identity) -> ShardwellError:
    if change := difference(old, new, accept_code=True):
        fix = 'or write elsewhere. (resume="force" accepts changed code only.)'
    else:
        change, fix = difference(old, new), 'or resume="force" to keep what the old code has finished.'
    return ShardwellError(f"{folder} holds {what}: {change}.\nPass overwrite=True to start again, {fix}")
