"""Encodes a batch as Examples, a column at a time.

Protobuf's own classes would cost a Python call for each value, under the GIL. The wire format is only varints and
byte strings prefixed by their length, which NumPy and Arrow make in bulk.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwell.batches import dense
from shardwell.batches.buffers import as_byte_strings, validity, view_values
from shardwell.batches.convert import list_items
from shardwell.batches.types import is_any_list, is_extension
from shardwell.formats.base import cannot_hold
from shardwell.formats.tfrecord.features import BYTES, FLOATS, is_raw_tensor, kind_of

_LENGTH_DELIMITED = 2


def encode(batch: pa.RecordBatch, names: list[str]) -> list[bytes]:
    """A null is a feature that is absent."""
    entries = []
    for name in names:
        key = _field(1, _repeated(name.encode(), batch.num_rows))
        entries.append(_field(1, key, _field(2, _feature(name, batch.column(name)))))
    features = pc.binary_join_element_wise(*entries, _nothing(), null_handling="replace")
    return list(_field(1, features).to_pylist())


def _feature(name: str, column: pa.Array) -> pa.Array:
    kind, valid = kind_of(column.type), validity(column)
    assert kind is not None
    try:
        items, offsets = _items(column)
        if kind == BYTES:
            strings = _field(
                1, (items.cast(pa.string()) if pa.types.is_decimal(items.type) else items).cast(pa.large_binary())
            )
        else:
            strings = _floats(items) if kind == FLOATS else _varints(dense.ticks(items).cast(pa.int64()))
    except dense.NullError:
        raise cannot_hold(
            "TFRecord", name, column.type, "it has a null inside a list", "Replace it with fill_null"
        ) from None
    except pa.ArrowInvalid as error:
        raise cannot_hold("TFRecord", name, column.type, str(error), "Convert it with cast") from None
    _, item_offsets, data = strings.buffers()
    row_offsets = np.frombuffer(item_offsets, np.int64, len(strings) + 1)[offsets]
    rows = pa.Array.from_buffers(pa.large_binary(), len(column), [valid, pa.py_buffer(row_offsets), data])
    return _field(kind, rows if kind == BYTES else _field(1, rows))


def _items(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values of the rows that are not null, and where each row's begin."""
    present = column.drop_null() if column.null_count else column
    offsets = np.arange(len(present) + 1)
    if is_raw_tensor(column.type):
        if (leaves := dense.dense_values(present)).null_count:
            raise dense.NullError
        pixels = dense.to_numbers(leaves).reshape(len(present), column.type.storage_type.list_size)
        items = as_byte_strings(pixels, np.ones(len(present), np.int64))
    else:
        items = present.storage if is_extension(present.type) else present
        if is_any_list(items.type):
            items, offsets = list_items(items)
    if items.null_count:
        raise dense.NullError
    return items, offsets[np.concatenate([[0], np.cumsum(dense.to_numbers(column.is_valid()))])]


def _floats(items: pa.Array) -> pa.Array:
    wide = dense.to_numbers(items)
    with np.errstate(over="ignore"):
        narrow = wide.astype("<f4")
    if not np.array_equal(narrow, wide, equal_nan=True):
        value = wide[(narrow != wide) & ~np.isnan(wide)][0]
        raise pa.ArrowInvalid(f"its floats are float32, which would round {float(value)!r}")
    return as_byte_strings(narrow, np.ones(len(narrow), np.int64))


def _varints(integers: pa.Array) -> pa.Array:
    rest = view_values(integers, np.uint64)
    width = max(1, -(-int(rest.max(initial=0)).bit_length() // 7))
    groups, used = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width), np.bool_)
    for index in range(width):
        low, rest = (rest & np.uint64(0x7F)).astype(np.uint8), rest >> np.uint64(7)
        groups[:, index] = low | (rest != 0).view(np.uint8) << 7
        used[:, index + 1 : index + 2] = (rest != 0)[:, None]
    return as_byte_strings(groups[used], used.sum(axis=1))


def _field(number: int, *parts: pa.Array) -> pa.Array:
    """Null where a part is."""
    lengths = sum(np.diff(np.frombuffer(part.buffers()[1], np.int64)[part.offset :][: len(part) + 1]) for part in parts)
    sizes = _varints(dense.from_rows(np.asarray(lengths)))
    return pc.binary_join_element_wise(
        _repeated(bytes([number << 3 | _LENGTH_DELIMITED]), 1)[0], sizes, *parts, _nothing()
    )


def _repeated(value: bytes, count: int) -> pa.Array:
    return as_byte_strings(np.frombuffer(value * count, np.uint8), np.full(count, len(value)))


def _nothing() -> pa.Scalar:
    return _repeated(b"", 1)[0]
