"""Files as a source."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import xxhash

from shardwell.batches.convert import Path
from shardwell.batches.pace import Pace
from shardwell.batches.restore import Categories, find_categories, has_dictionary
from shardwell.batches.types import plain_schema
from shardwell.formats.base import Format, Layout
from shardwell.sources.base import Source
from shardwell.sources.conform import Conformers
from shardwell.sources.discovery import Found, discover
from shardwell.sources.file_piece import DataFile, FilePiece
from shardwell.sources.hive import Partition, read_partitions
from shardwell.sources.pandas_index import range_columns
from shardwell.sources.projection import Projection
from shardwell.storage.listing import Reach
from shardwell.units import KIB, ceil_div

_FILES_SAMPLED = 8
_SAMPLE_BYTES = 16 * KIB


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
            implied: dict[str, Any] = {key: each for key, each in partition.items() if key not in layout.schema.names}
            if not found.layout:
                implied |= range_columns(layout.schema, layout.rows)
                if files and layout.schema.equals(files[-1].layout.schema):
                    layout = Layout(files[-1].layout.schema, layout.spans)  # One copy serves thousands of files.
            is_inferred = found.format.is_untyped and not found.layout
            files.append(DataFile(index, found.file, found.format, layout, implied, is_inferred))
        return files

    @cached_property
    def schema(self) -> pa.Schema:
        return self.projection.schema([(data.file.path, self._with_implied(data)) for data in self.files])

    @cached_property
    def pieces(self) -> list[FilePiece]:
        plain = plain_schema(self.schema)
        pieces = []
        for (_, is_inferred), alike in itertools.groupby(self.files, lambda d: (id(d.layout.schema), d.is_inferred)):
            files = list(alike)
            conformers = Conformers(files[0].layout.schema, plain, is_inferred=is_inferred)
            pieces += [FilePiece(data, span, conformers) for data in files for span in data.layout.spans]
        return pieces

    @property
    def categories(self) -> Categories:
        categories: dict[Path, pa.Array] = {}
        for name in (field.name for field in self.schema if has_dictionary(field.type)):
            for data in self.files:
                stored = data.layout.schema
                if data.layout.spans and name in stored.names and has_dictionary(stored.field(name).type):
                    conformers = Conformers(stored, plain_schema(self.schema))
                    piece = FilePiece(data, data.layout.spans[0], conformers)
                    batch = next(piece.read_stored(conformers[name,].to_read, 0, Pace(chunk_bytes=1, row_bytes=1)))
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
        for name, value in data.implied.items():
            schema = schema.append(
                pa.field(name, pa.int64()) if isinstance(value, range) else self.partition_schema.field(name)
            )
        return schema


def _describe(found: Found) -> Layout:
    with found.file.reading(found.format.title):
        return found.format.describe(found.file)
