"""The formats, by name and by the look of a file."""

from shardwell.arguments import one_of
from shardwell.formats.arrow import ArrowFormat
from shardwell.formats.base import Format
from shardwell.formats.parquet.format import ParquetFormat
from shardwell.storage.files import File

FORMATS: dict[str, Format] = {each.name: each for each in (ParquetFormat(), ArrowFormat())}


def named(name: object) -> Format:
    return FORMATS[one_of("format", name, FORMATS)]


def detect(file: File) -> Format | None:
    """By extension, or else by the first bytes: Hive and Athena write Parquet files that have no extension."""
    name = file.path.lower()
    for candidate in FORMATS.values():
        if name.endswith(candidate.extensions):
            return candidate
    start = file.peek(8)
    return next((candidate for candidate in FORMATS.values() if start.startswith(candidate.signatures)), None)
