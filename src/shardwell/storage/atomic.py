"""Files that appear whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from shardwell.errors import ShardwellError
from shardwell.units import MIB, format_bytes

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MAKE_ROOM = "Free some space, or put scratch files on another disk with work_dir=, and run the job again."


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Names the file in any error of the system."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        fix = f"\nThe disk is full. {_MAKE_ROOM}" if error.errno in _NO_ROOM else ""
        raise ShardwellError(f"cannot write {path}: {cause}.{fix}") from error


@contextmanager
def new_file(path: str) -> Iterator[str]:
    """Gives a name to write to, which becomes `path` on success. Two writers at once harm nothing."""
    draft = f"{path}.{uuid.uuid4().hex[:8]}.part"
    with writing(path):
        try:
            yield draft
            os.replace(draft, path)
        finally:
            remove(draft)


def concatenate(path: str, sources: Iterable[str], pulse: Callable[[], None]) -> None:
    with open(path, "wb") as joined:
        for source in sources:
            with open(source, "rb") as stream:
                while block := stream.read(MIB):
                    joined.write(block)
                    pulse()


def sync(path: str) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk."""
    is_folder = os.path.isdir(path)
    # Windows and some network file systems cannot sync a folder.
    with writing(path), suppress(*([OSError] if is_folder else [])):
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)


def free_bytes(folder: str) -> int:
    return shutil.disk_usage(folder).free


def require_room(folder: str, needed: int) -> None:
    if needed > (free := free_bytes(folder)):
        raise ShardwellError(
            f"this job needs about {format_bytes(needed)} of scratch space in {folder}, "
            f"but the disk has {format_bytes(free)} free.\n{_MAKE_ROOM}"
        )
