"""Files as a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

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
from shardwell.sources.projection import Projection
from shardwell.storage.files import File


@dataclass(frozen=True)
class DataFile:
    """A file, with what its pieces share."""

    index: int
    file: File
    format: Format
    layout: Layout
    partition: Partition
    """Only the keys that are not also columns of the file."""


class FilePiece(Piece):
    def __init__(self, data: DataFile, span: Span, plain: pa.Schema) -> None:
        self.label = make_id(data.index, span.first_row)
        self.rows = span.rows
        self.stored_bytes = span.stored_bytes
        self._file, self._format, self._partition = data.file, data.format, data.partition
        self._stored = data.layout.schema
        self._span = span
        self._plain = plain

    def read(self, columns: Columns, start: int, stop: int, pace: Pace) -> Batches:
        conform = Conformer(self._file.path, self._plain, columns, self._partition)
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
        with self._file.reading(self._format.title):
            yield from self._format.read(self._file, self._span, names, skip, pace)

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
    read_whole: tuple[str, ...]
    written: bool

    @classmethod
    def open(cls, names: Sequence[str], forced: Format | None, projection: Projection) -> Self:
        discovery = discover(names, forced)
        schema, partitions = read_partitions(discovery.roots, [each.file.path for each in discovery.files])
        found = dict(enumerate(zip(discovery.files, partitions, strict=True)))
        return cls(found, schema, projection, tuple(discovery.folders), discovery.written)

    def only(self, index: int) -> Self:
        return replace(self, found={index: self.found[index]})

    @cached_property
    def files(self) -> list[DataFile]:
        files: list[DataFile] = []
        for index, (found, partition) in self.found.items():
            layout = found.layout or _describe(found)
            if files and layout.schema.equals(files[-1].layout.schema):
                layout = Layout(files[-1].layout.schema, layout.spans)  # One copy serves thousands of files.
            own = {key: value for key, value in partition.items() if key not in layout.schema.names}
            files.append(DataFile(index, found.file, found.format, layout, own))
        return files

    @cached_property
    def schema(self) -> pa.Schema:
        return self.projection.schema([(data.file.path, self._with_partition(data)) for data in self.files])

    @cached_property
    def pieces(self) -> list[FilePiece]:
        plain = plain_schema(self.schema)
        return [FilePiece(data, span, plain) for data in self.files for span in data.layout.spans]

    @property
    def categories(self) -> Categories:
        names = [field.name for field in self.schema if has_dictionary(field.type)]
        if not names or not self.pieces:
            return {}
        batch = next(self.pieces[0].read_stored(names, 0, Pace(chunk_bytes=1, row_bytes=1)))
        found = (find_categories(batch.column(name), (name,)) for name in batch.schema.names)
        return {path: values for each in found for path, values in each}

    @property
    def paths(self) -> list[str]:
        return [found.file.path for found, _ in self.found.values()]

    @property
    def folders(self) -> Sequence[str]:
        return self.read_whole

    def identity(self) -> dict[str, Any]:
        files = [
            [found.file.path, found.file.size, found.file.modified_ns, index, found.format.name, partition]
            for index, (found, partition) in self.found.items()
        ]
        return {"files": files, **self.projection.identity()}

    def _with_partition(self, data: DataFile) -> pa.Schema:
        schema = data.layout.schema
        for key in data.partition:
            schema = schema.append(self.partition_schema.field(key))
        return schema


def _describe(found: Found) -> Layout:
    with found.file.reading(found.format.title):
        return found.format.describe(found.file)
