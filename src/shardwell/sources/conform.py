"""Brings a batch, as it was stored, to the dataset's plain schema."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from shardwell.batches.convert import convert
from shardwell.batches.ids import HIDDEN_PREFIX, ID_FIELD, id_range
from shardwell.errors import ShardwellError
from shardwell.sources.base import Columns


class Conformer:
    """A column that the batch lacks is filled from `constants`, or with nulls."""

    def __init__(self, place: str, plain: pa.Schema, columns: Columns, constants: Mapping[str, Any]) -> None:
        fields = list(plain) if columns is None else [plain.field(name) for name in columns]
        self.names = [field.name for field in fields]
        self._fields = [(field.name, field.type) for field in fields]
        self._schema = pa.schema([*fields, ID_FIELD])
        self._place = place
        self._constants = constants

    def __call__(self, batch: pa.RecordBatch | None, rows: int, first_id: int) -> pa.RecordBatch:
        stored = {} if batch is None else dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = [self._column(name, stored.get(name), target, rows) for name, target in self._fields]
        return pa.RecordBatch.from_arrays([*columns, id_range(first_id, rows)], schema=self._schema)

    def _column(self, name: str, array: pa.Array | None, target: pa.DataType, rows: int) -> pa.Array:
        if array is None:
            constant = self._constants.get(name)
            array = pa.nulls(rows) if constant is None else pa.repeat(constant, rows)
        try:
            return convert(array, target)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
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
