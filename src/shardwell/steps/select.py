"""Keeps some columns."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardwell.arguments import require_columns
from shardwell.batches.ids import hidden_names
from shardwell.batches.streams import Batches
from shardwell.sources.base import Columns
from shardwell.steps.base import StreamStep


@dataclass(frozen=True)
class Select(StreamStep):
    columns: tuple[str, ...]
    name = "select"

    def schema(self, before: pa.Schema) -> pa.Schema:
        require_columns(self.name, self.columns, before.names)
        return pa.schema(map(before.field, self.columns), before.metadata)

    def needs(self, wanted: Columns) -> Columns:
        return self.columns if wanted is None else wanted

    def apply(self, batches: Batches) -> Batches:
        for batch in batches:
            read = set(batch.schema.names)
            yield batch.select([*(name for name in self.columns if name in read), *hidden_names(batch.schema)])

    def settings(self) -> dict[str, Any]:
        return {"columns": self.columns}
