"""Files as a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import xxhash

from shardwell.batches.convert import Path
from shardwell.batches.ids import make_id
from shardwell.batches.pace import Pace
from shardwell.batches.restore import Categories, find_categories, has_dictionary
from shardwell.batches.streams import Batches
from shardwell.batches.types import plain_schema
from shardwell.errors import ShardwellError
from shardwell.formats.base import Format, Layout, Overhead, Span
from shardwell.sources.base import Columns, Piece, Source
from shardwell.sources.conform import Conformer
from shardwell.sources.discovery import Found, discover
from shardwell.sources.hive import Partition, read_partitions
from shardwell.sources.pandas_index import range_columns
from shardwell.sources.projection import Projection
from shardwell.storage.files import File
from shardwell.storage.listing import Reach
from shardwell.units import KIB, ceil_div

_FILES_SAMPLED = 8
_SAMPLE_BYTES = 16 * KIB


@dataclass(frozen=True)
class DataFile:
    """A file, with what its pieces share."""

    index: int
    file: File
    format: Format
    layout: Layout
    partition: Partition
    """Only the keys that are not also columns of the file."""
    ranges: dict[str, range]
    is_inferred: bool
    """Whether its types are a guess from its values."""


class FilePiece(Piece):
    def __init__(self, data: DataFile, span: Span, plain: pa.Schema) -> None:
        self.label = make_id(data.index, span.first_row)
        self.rows = span.rows
        self.stored_bytes = span.stored_bytes
        self._file, self._format, self._partition = data.file, data.format, data.partition
        self._stored, self._is_inferred = data.layout.schema, data.is_inferred
        self._implied = data.partition | data.ranges if data.ranges else data.partition
        self._span = span
        self._plain = plain

    def read(self, columns: Columns, start: int, stop: int, pace: Pace) -> Batches:
        conform = Conformer(self._file.path, self._plain, columns, self._implied)
        stored_names = self._stored_names(columns)
        batches = self.read_stored(stored_names, start, pace) if stored_names else None
        while start < stop:
            if batches is None:
                batch = conform(None, min(pace.rows, stop - start), self.label + start)
            elif (stored := next(batches, None)) is not None:
                stored = stored.slice(0, stop - start)
                batch = conform(stored, stored.num_rows, self.label + start)
            else:
                raise ShardwellError(f"{self._file.path} is damaged: it has fewer rows than it states. Replace it.")
            pace.observe(batch)
            start += batch.num_rows
            if start >= stop and batches is not None:
                self._file.check_unchanged()
            yield batch

    def read_stored(self, names: Sequence[str], skip: int, pace: Pace) -> Batches:
        pace.start_piece()
        fields = plain_schema(pa.schema(map((self._plain if self._is_inferred else self._stored).field, names)))
        with self._file.reading(self._format.title):
            yield from self._format.read(self._file, self._span, fields, skip, pace)

    def overhead(self, columns: Columns) -> Overhead:
        if not (names := self._stored_names(columns)):
            return Overhead()
        with self._file.reading(self._format.title):
            return self._format.overhead(self._file, self._span, names)

    def bounds(self, columns: Sequence[str]) -> dict[str, tuple[Any, Any]]:
        found = {
            key: (value, value)
            for key, value in self._partition.items()
            if key in columns and self._plain.field(key).type == (pa.int64() if isinstance(value, int) else pa.string())
            if value is not None
        }
        stored_names = self._stored_names(tuple(columns))
        if names := [name for name in stored_names if self._stored.field(name).type == self._plain.field(name).type]:
            with self._file.reading(self._format.title):
                found |= self._format.bounds(self._file, self._span, names)
        return found

    def _stored_names(self, columns: Columns) -> list[str]:
        stored = set(self._stored.names)
        return [name for name in (self._plain.names if columns is None else columns) if name in stored]


@dataclass(frozen=True)
class FileSource(Source):
    """Files are listed and pinned at once. Their footers are read at first need."""

    found: Mapping[int, tuple[Found, Partition]]
    """By index in the listing, which is part of each row's id."""
    partition_schema: pa.Schema
    projection: Projection
    reaches: tuple[Reach, ...]
    written: bool
    shuffled: bool
    is_one_shard: bool = False

    @classmethod
    def open(cls, names: Sequence[str], forced: Format | None, projection: Projection) -> Self:
        discovery = discover(names, forced)
        schema, partitions = read_partitions(discovery.roots, [each.file.path for each in discovery.files])
        found = dict(enumerate(zip(discovery.files, partitions, strict=True)))
        return cls(found, schema, projection, tuple(discovery.reaches), discovery.written, discovery.shuffled)

    def only(self, index: int) -> Self:
        return replace(self, found={index: self.found[index]}, is_one_shard=len(self.found) > 1 or self.is_one_shard)

    @cached_property
    def files(self) -> list[DataFile]:
        files: list[DataFile] = []
        for index, (found, partition) in self.found.items():
            layout = found.layout or _describe(found)
            ranges = {} if found.layout else range_columns(layout.schema, layout.rows)
            if files and layout.schema.equals(files[-1].layout.schema):
                layout = Layout(files[-1].layout.schema, layout.spans)  # One copy serves thousands of files.
            own = {key: value for key, value in partition.items() if key not in [*layout.schema.names, *ranges]}
            files.append(
                DataFile(
                    index, found.file, found.format, layout, own, ranges, found.format.is_untyped and not found.layout
                )
            )
        return files

    @cached_property
    def schema(self) -> pa.Schema:
        return self.projection.schema([(data.file.path, self._with_implied(data)) for data in self.files])

    @cached_property
    def pieces(self) -> list[FilePiece]:
        plain = plain_schema(self.schema)
        return [FilePiece(data, span, plain) for data in self.files for span in data.layout.spans]

    @property
    def categories(self) -> Categories:
        categories: dict[Path, pa.Array] = {}
        for name in (field.name for field in self.schema if has_dictionary(field.type)):
            for data in self.files:
                stored = data.layout.schema
                if data.layout.spans and name in stored.names and has_dictionary(stored.field(name).type):
                    piece = FilePiece(data, data.layout.spans[0], plain_schema(self.schema))
                    batch = next(piece.read_stored([name], 0, Pace(chunk_bytes=1, row_bytes=1)))
                    categories |= find_categories(batch.column(name), (name,))
                    break
        return categories

    @property
    def paths_by_index(self) -> dict[int, str]:
        return {index: found.file.path for index, (found, _) in self.found.items()}

    def would_read(self, folder: str) -> str | None:
        return next((reach.root for reach in self.reaches if reach.covers(folder)), None)

    def fingerprint(self) -> str:
        files = [found.file for found, _ in self.found.values()]
        digest = xxhash.xxh3_64(repr([file.size for file in files]).encode())
        for file in files[:: ceil_div(len(files), _FILES_SAMPLED)]:
            digest.update(file.peek(_SAMPLE_BYTES) + file.peek(_SAMPLE_BYTES, max(0, file.size - _SAMPLE_BYTES)))
        return str(digest.hexdigest())

    def identity(self) -> dict[str, Any]:
        files = [
            [found.file.path, found.file.size, found.file.modified_ns, index, found.format.name, partition]
            for index, (found, partition) in self.found.items()
        ]
        return {"files": files, **self.projection.identity()}

    def _with_implied(self, data: DataFile) -> pa.Schema:
        schema = data.layout.schema
        for name in data.ranges:
            schema = schema.append(pa.field(name, pa.int64()))
        for key in data.partition:
            schema = schema.append(self.partition_schema.field(key))
        return schema


def _describe(found: Found) -> Layout:
    with found.file.reading(found.format.title):
        return found.format.describe(found.file)
