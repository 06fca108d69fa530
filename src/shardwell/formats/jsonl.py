"""JSON Lines, in UTF-8. With a manifest, every type comes back exactly."""

import codecs
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from shardwell.batches.convert import CONVERSION_ERRORS
from shardwell.batches.json_values import from_json_values, is_json_type, json_rows
from shardwell.batches.pace import Pace
from shardwell.batches.streams import Batches, cut_bytes
from shardwell.batches.types import plain_type
from shardwell.batches.unify import TypeConflictError, unify_schemas
from shardwell.errors import ShardwellError
from shardwell.formats.base import Layout, Span, Target, cannot_hold
from shardwell.formats.records import RecordFormat, in_batches, record_spans
from shardwell.storage.files import File
from shardwell.terminal import printable
from shardwell.units import KIB, MIB

# Rows pass through Python objects, many times their size.
_BATCH_BYTES = 128 * KIB
_UNFIT = (*CONVERSION_ERRORS, OverflowError, TypeError, ValueError, AttributeError)
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class JsonLinesFormat(RecordFormat):
    name = "jsonl"
    title = "JSON Lines"
    extensions = (".jsonl", ".ndjson")

    def describe(self, file: File) -> Layout:
        """Types hold for the whole file, so all of it is parsed."""
        schemas = []
        first = 1
        for lines in in_batches(_lines(file, 0), Pace(8 * MIB, row_bytes=1)):
            rows = [
                _parse(line, f"line {first + i} of {file.path}") for i, line in enumerate(lines) if not line.isspace()
            ]
            place = f"lines {first} to {first + len(lines) - 1} of {file.path}"
            columns = dict.fromkeys(key for row in rows for key in row)
            schemas.append((place, pa.schema({name: _infer(name, rows, place) for name in columns})))
            first += len(lines)
        try:
            return Layout(unify_schemas(schemas), self.spans(file))
        except TypeConflictError as conflict:
            raise ShardwellError(f"{conflict}\nGive it one type in the file.") from None

    def spans(self, file: File) -> tuple[Span, ...]:
        return record_spans((len(line), not line.isspace()) for line in _lines(file, 0))

    def read(self, file: File, span: Span, fields: pa.Schema, skip: int, pace: Pace) -> Batches:
        lines = itertools.islice(itertools.filterfalse(bytes.isspace, _lines(file, span.locator)), skip, span.rows)
        for batch in in_batches(lines, pace):
            rows = [_parse(line, f"a line of {file.path}") for line in batch]
            yield pa.record_batch({field.name: _column(field, rows, file) for field in fields})

    def check(self, schema: pa.Schema) -> None:
        for field in schema:
            if not is_json_type(plain_type(field.type)):
                raise cannot_hold(self.title, field.name, field.type, "JSON has no such value", "Convert it with map")

    def write(self, path: str, batches: Iterable[pa.RecordBatch], rows: int, target: Target) -> None:
        with open(path, "wb") as sink:
            for batch in cut_bytes(batches, _BATCH_BYTES):
                records = json_rows(batch.select(target.schema.names), exact=True)
                sink.write("".join(printable(_encode(record)) + "\n" for record in records).encode())


def _lines(file: File, offset: int) -> Iterator[bytes]:
    with open(file.path, "rb") as stream:
        stream.seek(offset)
        if offset == 0 and (first := stream.readline()):
            yield first.replace(codecs.BOM_UTF8, b"   ", 1) if first.startswith(codecs.BOM_UTF8) else first
        yield from stream


def _parse(line: bytes, place: str) -> dict[str, Any]:
    try:
        row = json.loads(line.decode())
        if not isinstance(row, dict):
            raise ValueError("it is another kind of value")
    except (ValueError, RecursionError) as error:
        raise ShardwellError(
            f"{place} is not a JSON object in UTF-8 ({error}): {line[:80].decode(errors='replace').rstrip()}\n"
            "Mend the line, or save the file as UTF-8 with one object on each line."
        ) from None
    return row


def _infer(name: str, rows: list[dict[str, Any]], place: str) -> pa.DataType:
    values = [row.get(name) for row in rows]
    try:
        if {bool, float} <= set(map(type, values)):
            raise TypeError("booleans and numbers")
        return pa.array(values).type
    except _UNFIT as error:
        raise ShardwellError(
            f'the values of "{name}" in {place} share no type ({error}).\nGive it one type in the file.'
        ) from None


def _column(field: pa.Field, rows: list[dict[str, Any]], file: File) -> pa.Array:
    try:
        return from_json_values([row.get(field.name) for row in rows], field.type)
    except _UNFIT as error:
        raise ShardwellError(
            f'column "{field.name}" of {file.path} cannot be read as {field.type}: {error}.\n'
            f'Pass schema={{"{field.name}": ...}} with a type that holds every value.'
        ) from error
