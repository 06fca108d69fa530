"""What jobs and the Loader know of their input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from shardwell.batches.pace import Pace
from shardwell.batches.restore import Categories
from shardwell.batches.streams import Batches
from shardwell.formats.base import Overhead

Columns = tuple[str, ...] | None
"""Column names, or None for all of them."""


class Piece(ABC):
    """Rows that can be read alone, any number of times, on any thread."""

    label: int
    """Tells the piece from its neighbours. For a piece of a source, the id of its first row."""
    rows: int
    stored_bytes: int

    @abstractmethod
    def read(self, columns: Columns, start: int, stop: int, pace: Pace) -> Batches:
        """Plain batches with the hidden columns. Reading no columns from a source touches no file."""

    def overhead(self, columns: Columns) -> Overhead:
        return Overhead()

    def bounds(self, columns: Sequence[str]) -> dict[str, tuple[Any, Any]]:
        """The least and greatest value of each column that has no nulls, where they are known without reading."""
        return {}


class Source(ABC):
    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @property
    @abstractmethod
    def pieces(self) -> Sequence[Piece]: ...

    @property
    @abstractmethod
    def categories(self) -> Categories:
        """The dictionaries of the first rows."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """JSON that differs whenever the rows might."""

    @property
    def paths(self) -> list[str]:
        return []

    @property
    def folders(self) -> Sequence[str]:
        """The folders that were read whole: a new file in one of them would join the dataset."""
        return ()
