"""Safetensors: a tensor for each column. Its library writes only what is whole in memory, so it is not used."""

import json
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardwell.formats.arrays import ArrayFormat, StoredArray
from shardwell.formats.base import cannot_hold

_DTYPES = {"BOOL": np.dtype(np.bool_)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind in "iuf"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_METADATA = "__metadata__"


class SafetensorsFormat(ArrayFormat):
    name = "safetensors"
    title = "Safetensors"
    extensions = (".safetensors",)

    def check(self, schema: pa.Schema) -> None:
        super().check(schema)
        if _METADATA in schema.names:
            raise cannot_hold(self.title, _METADATA, schema.field(_METADATA).type, "the name is reserved", "Rename it")

    def read_header(self, stream: BinaryIO, size: int) -> dict[str, StoredArray]:
        header_bytes = int.from_bytes(stream.read(8), "little")
        if 8 + header_bytes > size:
            raise ValueError("it is longer than the file")
        entries = json.loads(stream.read(header_bytes))
        entries.pop(_METADATA, None)
        return {
            name: StoredArray(
                _DTYPES["U16" if entry["dtype"] == "BF16" else entry["dtype"]],
                tuple(map(int, entry["shape"])),
                8 + header_bytes + entry["data_offsets"][0],
                is_bfloat16=entry["dtype"] == "BF16",
            )
            for name, entry in entries.items()
        }

    def write_header(self, stream: BinaryIO, arrays: Mapping[str, StoredArray]) -> None:
        entries, end = {}, 0
        for name, array in arrays.items():
            entries[name] = {
                "dtype": _NAMES[array.dtype],
                "shape": array.shape,
                "data_offsets": [end, end + array.size],
            }
            end += array.size
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)
        stream.write(len(header).to_bytes(8, "little") + header)
