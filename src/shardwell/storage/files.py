"""One version of one file."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import xxhash

from shardwell.errors import ShardwellError
from shardwell.units import MIB


@dataclass(frozen=True)
class File:
    path: str
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: str) -> Self:
        with reading(path):
            status = os.stat(path)
        if path != path.encode(errors="replace").decode():
            raise ShardwellError(f"cannot read {path}: its name is not valid UTF-8. Rename it.")
        return cls(os.path.abspath(path), status.st_size, status.st_mtime_ns)

    def check_unchanged(self) -> None:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            change = "was removed"
        else:
            if (status.st_size, status.st_mtime_ns) == (self.size, self.modified_ns):
                return
            change = "changed"
        raise ShardwellError(f"{self.path} {change} after the dataset was opened. Open the dataset again.")

    @contextmanager
    def reading(self, format_name: str) -> Iterator[None]:
        """Guards a read of this very version. A failure is blamed on a change, if there was one."""
        with reading(self.path, format_name):
            self.check_unchanged()
            try:
                yield
            except Exception:
                self.check_unchanged()
                raise

    def peek(self, size: int, offset: int = 0) -> bytes:
        with reading(self.path), open(self.path, "rb") as stream:
            stream.seek(offset)
            return stream.read(size)


@contextmanager
def reading(path: str, format_name: str = "") -> Iterator[None]:
    """Names the file in any error of the system or of a decoder."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, UnicodeError, EOFError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:
            raise ShardwellError(f"cannot read {path}: {os.strerror(error.errno)}.") from error
        cause = " ".join(str(error).split()).rstrip(".")
        raise ShardwellError(
            f"cannot read {path}{f' as {format_name}' if format_name else ''}: {cause}.\n"
            "The file is truncated, damaged or in another format. Replace it, or leave it out."
        ) from error


def checksum(path: str, pulse: Callable[[], None]) -> str:
    """XXH3-128, as `xxhsum -H2` prints it. Calls `pulse` often, so that the caller can stop it."""
    digest = xxhash.xxh3_128()
    buffer = memoryview(bytearray(MIB))
    with reading(path), open(path, "rb", buffering=0) as stream:
        while size := stream.readinto(buffer):
            digest.update(buffer[:size])
            pulse()
    return digest.hexdigest()
