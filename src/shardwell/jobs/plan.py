"""A source and the steps after it: all that a `Dataset` is."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from shardwell.sources.base import Source
from shardwell.steps.base import Rows, Step


@dataclass(frozen=True, eq=False)
class Plan:
    source: Source
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> "Plan":
        """Checks the step now, so that the error points at the line that added it."""
        step.schema(self.schema)
        return Plan(self.source, (*self.steps, step))

    @cached_property
    def schema(self) -> pa.Schema:
        schema = self.source.schema
        for step in self.steps:
            schema = step.schema(schema)
        return schema

    @property
    def uncountable_step(self) -> Step | None:
        """The first step that must run before the rows can be counted."""
        return next((step for step in self.steps if step.rows is Rows.UNKNOWN), None)
