"""Arrow columns of numbers, of one shape for every row, as NumPy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwell.batches.buffers import from_numpy, unpack_booleans, view_values
from shardwell.batches.convert import list_items
from shardwell.batches.types import is_extension, is_number


class NullError(Exception):
    """An array has no way to hold a null. The caller knows the column."""


def is_dense(data_type: pa.DataType) -> bool:
    """Whether NumPy holds it as it is."""
    leaf = dense_leaf(data_type)
    return is_number(leaf) or pa.types.is_boolean(leaf)


def is_time(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(data_type) and not pa.types.is_interval(data_type))


def ticks(values: pa.Array) -> pa.Array:
    """Times as the integers that they are. Other values pass."""
    return values.view(_tick_type(values.type)) if is_time(values.type) else values


def from_ticks(integers: pa.Array, target: pa.DataType) -> pa.Array:
    return integers.cast(_tick_type(target)).view(target)


def _tick_type(data_type: pa.DataType) -> pa.DataType:
    return pa.int32() if data_type.bit_width == 32 else pa.int64()


def is_permuted(data_type: pa.DataType) -> bool:
    permutation = data_type.permutation if isinstance(data_type, pa.FixedShapeTensorType) else None
    return bool(permutation) and permutation != sorted(permutation or ())


def dense_leaf(data_type: pa.DataType) -> pa.DataType:
    """What is left under tensors and fixed-size lists."""
    if is_extension(data_type):
        return dense_leaf(data_type.storage_type)
    return dense_leaf(data_type.value_type) if pa.types.is_fixed_size_list(data_type) else data_type


def dense_shape(data_type: pa.DataType) -> tuple[int, ...]:
    """The shape of one row, as it lies in memory."""
    if isinstance(data_type, pa.FixedShapeTensorType):
        return tuple(data_type.shape)
    if is_extension(data_type):
        return dense_shape(data_type.storage_type)
    return (data_type.list_size, *dense_shape(data_type.value_type)) if pa.types.is_fixed_size_list(data_type) else ()


def dense_values(array: pa.Array) -> pa.Array:
    """The leaves of all rows, end to end."""
    if is_extension(array.type):
        return dense_values(array.storage)
    if not pa.types.is_fixed_size_list(array.type):
        return array
    if array.null_count:
        raise NullError
    return dense_values(list_items(array)[0])


def numpy_type(data_type: pa.DataType) -> np.dtype[Any]:
    if pa.types.is_boolean(data_type):
        return np.dtype(np.bool_)
    kind = "f" if pa.types.is_floating(data_type) else "i" if pa.types.is_signed_integer(data_type) else "u"
    return np.dtype(f"{kind}{data_type.byte_width}")


def to_numbers(values: pa.Array) -> NDArray[Any]:
    """A view where possible. A null float becomes NaN."""
    if values.null_count and not pa.types.is_floating(values.type):
        raise NullError
    if pa.types.is_boolean(values.type):
        return unpack_booleans(values)
    numbers = view_values(values, numpy_type(values.type))
    return np.where(unpack_booleans(values.is_valid()), numbers, np.nan) if values.null_count else numbers


def from_rows(rows: NDArray[Any]) -> pa.Array:
    """One dimension makes a plain column, and more make a tensor column. May share memory with `rows`."""
    flat = np.ascontiguousarray(rows, rows.dtype.newbyteorder("=")).reshape(-1)
    if flat.dtype == np.bool_:
        values = pa.Array.from_buffers(
            pa.bool_(), len(flat), [None, pa.py_buffer(np.packbits(flat, bitorder="little"))]
        )
    else:
        values = from_numpy(flat)
    if rows.ndim == 1:
        return values
    kind = pa.fixed_shape_tensor(values.type, rows.shape[1:])
    return pa.ExtensionArray.from_storage(
        kind, pa.Array.from_buffers(kind.storage_type, len(rows), [None], children=[values])
    )


def shaped(numbers: NDArray[Any], array: pa.Array) -> NDArray[Any]:
    """Gives the leaves of `array` its rows and their shape."""
    rows = numbers.reshape(len(array), *dense_shape(array.type))
    return rows.transpose(0, *(axis + 1 for axis in array.type.permutation)) if is_permuted(array.type) else rows
