"""Raw batches that a survey keeps in a scratch file, so that its job need not parse the text again.

Each is an Arrow stream of its own, after its rows and its size.
"""

import struct
from typing import NamedTuple

import pyarrow as pa

from shardwell.batches.streams import Batches

_HEADER = struct.Struct("<QQ")


class Kept(NamedTuple):
    path: str
    offset: int

    def read(self, skip: int, rows: int) -> Batches:
        """Of the `rows` rows that begin here, those after `skip`."""
        with pa.OSFile(self.path) as source:
            offset = self.offset
            while rows > 0:
                source.seek(offset)
                count, size = _HEADER.unpack(source.read(_HEADER.size))
                if skip < count:
                    stream = pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False))
                    yield stream.read_next_batch().slice(skip)
                offset, skip, rows = offset + _HEADER.size + size, max(0, skip - count), rows - count


def keep(sink: pa.NativeFile, raw: pa.RecordBatch) -> None:
    measured = pa.MockOutputStream()
    _write(measured, raw)
    sink.write(_HEADER.pack(raw.num_rows, measured.size()))
    _write(sink, raw)


def _write(sink: pa.NativeFile, raw: pa.RecordBatch) -> None:
    with pa.ipc.new_stream(sink, raw.schema) as writer:
        writer.write_batch(raw)
