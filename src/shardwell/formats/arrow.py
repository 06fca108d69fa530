"""Arrow IPC: files (Feather version 2) and streams (the cache of Hugging Face datasets).

Files are memory-mapped, so an uncompressed batch of any size costs no memory. A compressed one is decoded whole.
"""

import os
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from shardwell.batches.pace import Pace
from shardwell.batches.restore import Restorer
from shardwell.batches.streams import Batches, gather_bytes
from shardwell.formats.base import Format, Layout, Overhead, Span, Target, make_spans
from shardwell.storage.files import File
from shardwell.units import MIB

_FILE_MAGIC = b"ARROW1"
_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"
_BATCH_BYTES = 8 * MIB


class ArrowFormat(Format):
    name = "arrow"
    title = "Arrow"
    extensions = (".arrow", ".feather", ".arrows", ".ipc")
    signatures = (_FILE_MAGIC,)

    def describe(self, file: File) -> Layout:
        with pa.memory_map(file.path) as source:
            schema = _open(source).schema
            counts = [batch.num_rows for batch in _batches(source, 0, ())]
            if not _is_file(source):
                _check_stream_is_whole(source)
                counts = [sum(counts)]  # A stream can only be read from its start.
        total = max(sum(counts), 1)
        return Layout(schema, make_spans((i, rows, file.size * rows // total) for i, rows in enumerate(counts)))

    def read(self, file: File, span: Span, fields: pa.Schema, skip: int, pace: Pace) -> Batches:
        left = span.rows
        with pa.memory_map(file.path) as source:
            for batch in _batches(source, span.locator, fields.names):
                while skip < batch.num_rows:
                    chunk = batch.slice(skip, pace.rows)
                    chunk.validate(full=True)  # Damaged offsets would crash the kernels.
                    skip += chunk.num_rows
                    yield chunk
                skip -= batch.num_rows
                left -= batch.num_rows
                if left <= 0:
                    return

    def overhead(self, file: File, span: Span, columns: Sequence[str]) -> Overhead:
        with pa.memory_map(file.path) as source:
            mapped = source.read_buffer()
            names = _open(source).schema.names
            batch = next(batch for batch in _batches(source, span.locator, names) if batch.num_rows)
            buffers = (buffer for column in batch.columns for buffer in column.buffers() if buffer is not None)
            decoded = sum(buffer.size for buffer in buffers if not 0 <= buffer.address - mapped.address < mapped.size)
            return Overhead(decoded, batch.select(columns).nbytes / batch.num_rows)

    def write(self, path: str, batches: Iterable[pa.RecordBatch], rows: int, target: Target) -> None:
        restore = Restorer(target.schema, target.categories, cumulative=True)
        options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
        with pa.OSFile(path, "wb") as sink, pa.ipc.new_file(sink, target.schema, options=options) as writer:
            for batch in gather_bytes(batches, min(target.buffer_bytes, _BATCH_BYTES)):
                writer.write_batch(restore(batch))


def _is_file(source: pa.NativeFile) -> bool:
    source.seek(0)
    return bool(source.read(len(_FILE_MAGIC)) == _FILE_MAGIC)


def _open(source: pa.NativeFile) -> pa.ipc.RecordBatchFileReader:
    opener = pa.ipc.open_file if _is_file(source) else pa.ipc.open_stream
    source.seek(0)
    return opener(source, options=pa.ipc.IpcReadOptions(use_threads=False))


def _batches(source: pa.NativeFile, first: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    # Columns are picked afterwards: asking the reader for some makes it copy them out of the map.
    reader = _open(source)
    fields = [index for index, name in enumerate(reader.schema.names) if name in columns]
    is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
    for batch in map(reader.get_batch, range(first, reader.num_record_batches)) if is_file else reader:
        yield batch.select(fields)


def _check_stream_is_whole(source: pa.NativeFile) -> None:
    source.seek(-len(_END_OF_STREAM), os.SEEK_END)
    if source.read() != _END_OF_STREAM:
        raise pa.ArrowInvalid("the stream has no end marker")
