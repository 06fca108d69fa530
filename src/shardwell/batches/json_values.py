"""Arrow values as JSON holds them, with nothing lost.

Times are ISO 8601, decimals and the floats that JSON lacks are strings, bytes are Base64, durations are counts of their
unit, tensors are nested lists, and maps are lists of [key, value].
"""

import base64
import itertools
import math
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwell.batches import dense
from shardwell.batches.buffers import unpack_booleans
from shardwell.batches.convert import convert, list_items
from shardwell.batches.types import is_any_list, is_bytes, is_extension, plain_type

_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def json_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    columns = [json_values(convert(column, plain_type(column.type))) for column in batch.columns]
    return [dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]


def json_values(array: pa.Array) -> list[Any]:
    data_type = array.type
    if is_extension(data_type):
        rows = json_values(array.storage)
        for size in reversed(
            dense.dense_shape(data_type)[1:] if isinstance(data_type, pa.FixedShapeTensorType) else ()
        ):
            rows = [row and [row[start : start + size] for start in range(0, len(row), size)] for row in rows]
        return rows
    if pa.types.is_struct(data_type):
        names, fields = [field.name for field in data_type], map(json_values, array.flatten())
        rows = [dict(zip(names, row, strict=True)) for row in zip(*fields, strict=True)] or [{}] * len(array)
        return _with_nulls(rows, array)
    if is_any_list(data_type) or pa.types.is_map(data_type):
        items, offsets = list_items(array)
        values = (
            [list(pair.values()) for pair in json_values(items)] if pa.types.is_map(data_type) else json_values(items)
        )
        return _with_nulls([values[start:stop] for start, stop in itertools.pairwise(offsets.tolist())], array)
    if pa.types.is_floating(data_type):
        floats = array.cast(pa.float64()).to_pylist()
        return [value if value is None or math.isfinite(value) else _NON_FINITE[repr(value)] for value in floats]
    if is_bytes(data_type):
        return [None if value is None else base64.b64encode(value).decode() for value in array.to_pylist()]
    return list(_as_scalars(array).to_pylist())


def _as_scalars(array: pa.Array) -> pa.Array:
    data_type = array.type
    if pa.types.is_duration(data_type):
        return array.view(pa.int64())
    if pa.types.is_timestamp(data_type):
        text = array.view(pa.timestamp(data_type.unit)).cast(pa.string())
        return pc.replace_substring_regex(text, " (.*)", r"T\1Z" if data_type.tz else r"T\1")
    if pa.types.is_date(data_type) or pa.types.is_time(data_type) or pa.types.is_decimal(data_type):
        return array.cast(pa.string())
    return array


def _with_nulls(rows: list[Any], array: pa.Array) -> list[Any]:
    if not array.null_count:
        return rows
    return [row if valid else None for row, valid in zip(rows, unpack_booleans(array.is_valid()), strict=True)]
