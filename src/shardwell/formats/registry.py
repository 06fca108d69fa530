"""The formats, by name and by the look of a file."""

import os

from shardwell.arguments import one_of
from shardwell.formats.arrow import ArrowFormat
from shardwell.formats.base import Format
from shardwell.formats.jsonl import JsonLinesFormat
from shardwell.formats.npy import NpyFormat
from shardwell.formats.parquet.format import ParquetFormat
from shardwell.formats.safetensors import SafetensorsFormat
from shardwell.formats.tfrecord.format import TFRecordFormat
from shardwell.storage.files import File

FORMATS: dict[str, Format] = {
    each.name: each
    for each in (
        ParquetFormat(),
        ArrowFormat(),
        TFRecordFormat(compressed=False),
        TFRecordFormat(compressed=True),
        SafetensorsFormat(),
        NpyFormat(),
        JsonLinesFormat(),
    )
}


def named(name: object) -> Format:
    return FORMATS[one_of("format", name, FORMATS)]


def detect(file: File) -> Format | None:
    """By extension, or else by the first bytes: Hive and Athena write Parquet files that have no extension."""
    name = os.path.basename(file.path).lower()
    for candidate in FORMATS.values():
        if candidate.claims(name):
            return candidate
    start = file.peek(8)
    return next((candidate for candidate in FORMATS.values() if start.startswith(candidate.signatures)), None)
