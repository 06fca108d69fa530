"""The contract of a step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, ClassVar

import pyarrow as pa

from shardwell.batches.streams import Batches
from shardwell.sources.base import Columns


class Rows(Enum):
    """What a step does to the number of rows."""

    KEPT = auto()
    COUNTABLE = auto()
    """It drops rows, but which ones follows from their ids."""
    UNKNOWN = auto()


class Step(ABC):
    """Immutable and picklable."""

    name: ClassVar[str]

    @property
    def rows(self) -> Rows:
        return Rows.KEPT

    def schema(self, before: pa.Schema) -> pa.Schema:
        """Raises if the step does not fit its input."""
        return before

    def needs(self, wanted: Columns) -> Columns:
        """The columns that must go in for `wanted` to come out."""
        return wanted

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """JSON that differs whenever the step's result might."""


class StreamStep(Step):
    """A step that runs on each piece alone. The others need to see across pieces, and are run by `jobs`."""

    @abstractmethod
    def apply(self, batches: Batches) -> Batches: ...


def with_columns(wanted: Columns, more: tuple[str, ...]) -> Columns:
    return None if wanted is None else tuple(dict.fromkeys(wanted + more))


def needs_of(steps: Sequence[Step], wanted: Columns) -> Columns:
    for step in reversed(steps):
        wanted = step.needs(wanted)
    return wanted


def apply_steps(steps: Sequence[StreamStep], batches: Batches) -> Batches:
    for step in steps:
        batches = step.apply(batches)
    return (batch for batch in batches if batch.num_rows)
