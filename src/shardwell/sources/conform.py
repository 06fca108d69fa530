"""Brings a batch, as it was stored, to the dataset's plain schema."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardwell.batches.buffers import from_numpy
from shardwell.batches.convert import CONVERSION_ERRORS, convert
from shardwell.batches.ids import HIDDEN_PREFIX, ID_FIELD, id_range, split_id
from shardwell.errors import ShardwellError
from shardwell.sources.base import Columns


class Conformer:
    """A column that the batch lacks is filled from `implied` (one value, or a range over the file), or with nulls."""

    def __init__(self, place: str, plain: pa.Schema, columns: Columns, implied: Mapping[str, Any]) -> None:
        fields = list(plain) if columns is None else [plain.field(name) for name in columns]
        self.names = [field.name for field in fields]
        self._fields = [(field.name, field.type) for field in fields]
        self._schema = pa.schema([*fields, ID_FIELD])
        self._place = place
        self._implied = implied

    def __call__(self, batch: pa.RecordBatch | None, rows: int, first_id: int) -> pa.RecordBatch:
        stored = {} if batch is None else dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = [self._column(name, stored.get(name), target, rows, first_id) for name, target in self._fields]
        return pa.RecordBatch.from_arrays([*columns, id_range(first_id, rows)], schema=self._schema)

    def _column(self, name: str, array: pa.Array | None, target: pa.DataType, rows: int, first_id: int) -> pa.Array:
        if array is None and isinstance(values := self._implied.get(name), range):
            array = from_numpy(values.start + values.step * (np.arange(rows, dtype=np.int64) + split_id(first_id)[1]))
        elif array is None:
            array = pa.repeat(self._implied[name], rows) if self._implied.get(name) is not None else pa.nulls(rows)
        try:
            return convert(array, target)
        except CONVERSION_ERRORS as error:
            raise ShardwellError(
                f'column "{name}" is {array.type} in {self._place} and cannot be read as {target}: {error}.\n'
                f'Pass schema={{"{name}": ...}} with a type that holds every value, '
                "or leave the column out with columns=[...]."
            ) from error


def check_names(place: str, names: list[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ShardwellError(f'{place} has two columns named "{name}". Rename one, or leave both out.')
        if name.startswith(HIDDEN_PREFIX):
            raise ShardwellError(f'{place} has a column "{name}", a name that Shardwell reserves. Rename it.')
        seen.add(name)
