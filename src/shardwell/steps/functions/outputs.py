"""What users' functions return, as Arrow columns."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwell.batches import dense
from shardwell.batches.convert import CONVERSION_ERRORS, convert
from shardwell.batches.types import is_variable_list, nested_types, plain_type, storable_type
from shardwell.batches.unify import TypeConflictError, concat_unified, unify_schemas
from shardwell.steps.functions.inputs import FLAT_VALUES

Place = Callable[[int], str]
"""Describes a row of the batch."""
_UNFIT = (*CONVERSION_ERRORS, OverflowError, TypeError, ValueError)
_PLAIN_VALUES = FLAT_VALUES | {list, tuple, dict}


class ReturnError(Exception):
    """A function returned the wrong thing. The step adds its name."""


def kind_of(value: object) -> str:
    return "None" if value is None else type(value).__name__


def to_column(
    name: str, values: Any, place: Place, *, declared: pa.DataType | None, replaced: pa.DataType | None
) -> pa.Array:
    """NumPy arrays become tensors, unless a list is expected. The result has a plain type."""
    values = _unwrap(values)
    expected = replaced if declared is None else plain_type(declared)
    try:
        column = _infer(name, values, place, as_lists=expected is not None and is_variable_list(expected))
    except _UNFIT as error:
        try:
            # Inference knows no maps.
            if expected is None or not any(map(pa.types.is_map, nested_types(expected))):
                raise
            column = pa.array(values, expected)
        except _UNFIT:
            raise _explain(name, values, place, error) from error
    if (zone := getattr(replaced, "tz", None)) and isinstance(values, np.ndarray) and values.dtype.kind == "M":
        column = column.cast(pa.timestamp(getattr(column.type, "unit", "s"), zone))  # NumPy got them as UTC.
    target = plain_type(storable_type(column.type) if declared is None else declared)
    try:
        return convert(column, target)
    except CONVERSION_ERRORS as error:
        raise ReturnError(
            f'returned {column.type} in column "{name}" near {place(0)}, which cannot become {declared}: {error}.\n'
            "Change what it returns, or schema=."
        ) from error


def _unwrap(value: Any) -> Any:
    """Torch tensors, Pillow images and the like become NumPy arrays."""
    if isinstance(value, np.ndarray | np.generic | pa.Array | pa.ChunkedArray):
        return value
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Series):
        if value.dtype != object:
            return pa.Array.from_pandas(value)
        return [None if missing else each for each, missing in zip(value, value.isna(), strict=True)]
    return np.asarray(value) if hasattr(value, "__array__") or hasattr(value, "__array_interface__") else value


def _infer(name: str, values: Any, place: Place, as_lists: bool) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return pa.array(values.copy())
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return dense.from_rows(np.array(values))  # A copy, since a function may fill one buffer again and again.
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM" and values.ndim == 1:
        return pa.array(values.copy())
    values = values.tolist() if isinstance(values, np.ndarray) else list(values)
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= _PLAIN_VALUES:
        values = [snapshot(each) for each in values]
    elif len(kinds) <= 1 or kinds == {int, float}:
        return _infer_alike(name, values, place, as_lists)
    groups: dict[object, list[int]] = {}
    for row, value in enumerate(values):
        if value is not None:
            groups.setdefault(
                (type(value), getattr(value, "dtype", None), getattr(value, "tzinfo", None) is None), []
            ).append(row)
    if len(groups) == 1:
        return _infer_alike(name, values, place, as_lists)
    # Arrow would quietly force one kind into another, so each is converted alone and unified as batches are.
    parts = []
    for rows in groups.values():
        column = _infer_alike(name, [values[row] for row in rows], _among(rows, place), as_lists)
        parts.append((place(rows[0]), pa.record_batch({name: column})))
    positions = {row: position for position, row in enumerate(row for rows in groups.values() for row in rows)}
    return concat_unified(parts).column(0).take(pa.array([positions.get(row) for row in range(len(values))]))


def _among(rows: list[int], place: Place) -> Place:
    return lambda index: place(rows[index])


def _infer_alike(name: str, values: list[Any], place: Place, as_lists: bool) -> pa.Array:
    first = next((each for each in values if each is not None), None)
    if isinstance(first, np.ma.MaskedArray):
        return pa.array([each if each is None else each.tolist() for each in values])
    if isinstance(first, np.ndarray):
        if not as_lists and first.dtype.kind in "biuf":
            return _tensors(name, values, place)
        values = [each.tolist() if each is not None and each.ndim > 1 else each for each in values]
    try:
        column = pa.array(values)
    except OverflowError:
        return pa.array(values, pa.uint64())
    # Arrow takes microseconds from pandas' times, which may have more.
    if hasattr(first, "nanosecond") and any(getattr(each, "nanosecond", 0) for each in values):
        return pa.array(values, pa.timestamp("ns", column.type.tz))
    if hasattr(first, "nanoseconds") and any(getattr(each, "nanoseconds", 0) for each in values):
        return pa.array(values, pa.duration("ns"))
    return column


def snapshot(value: Any) -> Any:
    """One row's value, in a form that later calls of the function cannot change."""
    if type(value) in FLAT_VALUES:
        return value
    if type(value) is dict:
        return {key: snapshot(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(value if FLAT_VALUES.issuperset(map(type, value)) else map(snapshot, value))
    value = _unwrap(value)
    if not isinstance(value, np.ndarray):
        return value
    return value.copy() if value.ndim else value[()]


def _tensors(name: str, values: list[Any], place: Place) -> pa.Array:
    present = [row for row, each in enumerate(values) if each is not None]
    first = values[present[0]]
    for row in present:
        if values[row].shape != first.shape:
            raise ReturnError(
                f'returned ragged arrays in column "{name}": shape {first.shape} for {place(present[0])} '
                f"but {values[row].shape} for {place(row)}.\n{RAGGED_FIX}"
            )
    column = dense.from_rows(np.stack([values[row] for row in present]))
    if len(present) == len(values):
        return column
    positions = {row: position for position, row in enumerate(present)}
    return column.take(pa.array([positions.get(row) for row in range(len(values))]))


RAGGED_FIX = "Resize or pad them to one shape, or return lists (.tolist()) to keep their lengths."


def conflict_error(conflict: TypeConflictError) -> ReturnError:
    fix = RAGGED_FIX if conflict.is_of_shapes else "Return one type, or declare one that holds both with schema=."
    return ReturnError(f"returned two types: {conflict}\n{fix}")


def _explain(name: str, values: Sequence[Any], place: Place, error: Exception) -> ReturnError:
    """Finds the rows at fault, one value at a time."""
    schemas = []
    for row, value in enumerate(values):
        try:
            schemas.append((place(row), pa.schema([(name, _infer(name, [value], place, as_lists=False).type)])))
        except _UNFIT as own_error:
            return ReturnError(
                f'returned {type(value).__name__} in column "{name}" for {place(row)}, '
                f"which Arrow cannot store: {own_error}.\n"
                "Return numbers, text, bytes, arrays, or lists and dicts of them."
            )
    try:
        unify_schemas(schemas)
    except TypeConflictError as conflict:
        return conflict_error(conflict)
    return ReturnError(f'returned values in column "{name}" near {place(0)} that share no type: {error}.')
