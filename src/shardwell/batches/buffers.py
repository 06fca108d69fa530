"""Zero-copy views between Arrow and NumPy.

`pa.array` and `Array.to_numpy` import pandas where it is installed, which costs every command a quarter of a second.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """A flat array of numbers, as Arrow."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer], null_count=0)


def as_byte_strings(values: NDArray[Any], lengths: NDArray[Any]) -> pa.Array:
    """One string for each run of `lengths` along the first axis."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths * (values.itemsize * math.prod(values.shape[1:])), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(values).reshape(-1).view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers, null_count=0)


def view_values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """The value buffer of a fixed-width array. Slots that are null hold anything."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def view_offsets(array: pa.Array) -> NDArray[Any]:
    """The offsets of a list or a map into `array.values`."""
    if not len(array):
        return np.zeros(1, np.int32)
    return view_values(array.offsets, np.int64 if pa.types.is_large_list(array.type) else np.int32)


def unpack_booleans(array: pa.Array) -> NDArray[np.bool_]:
    """Null becomes False."""
    if not len(array):
        return np.empty(0, np.bool_)
    valid, values = array.buffers()
    bits = np.frombuffer(values, np.uint8, (array.offset + len(array) + 7) // 8)
    if array.null_count:
        bits = bits & np.frombuffer(valid, np.uint8, len(bits))
    return np.unpackbits(bits, bitorder="little")[array.offset : array.offset + len(array)].view(np.bool_)


def validity(array: pa.Array) -> pa.Buffer | None:
    """The null bitmap, starting at the array's first row."""
    return array.is_valid().buffers()[1] if array.null_count else None
