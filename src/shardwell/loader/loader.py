"""The Loader."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from shardwell import extras
from shardwell.arguments import one_of, whole_number
from shardwell.dataset import Dataset
from shardwell.errors import ArgumentError, UncountableError
from shardwell.jobs.budget import Budget
from shardwell.jobs.job import JobOptions
from shardwell.jobs.looking import restore_table
from shardwell.loader.collate import Collator
from shardwell.loader.feed import Feed, prepare, refuse_barriers
from shardwell.loader.order import Order
from shardwell.loader.pipeline import Finish, Pipeline
from shardwell.loader.sizing import size
from shardwell.units import ceil_div


class Loader:
    """Batches of a dataset, as dicts of tensors, within `memory`. Each pass over it is one epoch."""

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        shuffle_window: int | None = None,
        batch_format: Literal["torch", "numpy", "arrow"] = "torch",
        lists: Literal["pad", "flat"] = "pad",
        pad_value: float = 0,
        drop_last: bool = False,
        workers: int | None = None,
        memory: int | str = "1GB",
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise ArgumentError(f"Loader takes a Dataset; got {type(dataset).__name__}. Pass sw.read(...) of it.")
        if not isinstance(pad_value, int | float | np.number):
            raise ArgumentError(f"pad_value must be a number; got {pad_value!r}.")
        self._plan = dataset._plan
        refuse_barriers(self._plan)
        self.batch_size = whole_number("batch_size", batch_size, least=1)
        self._seed = whole_number("seed", seed) if shuffle else None
        self._window = None if shuffle_window is None else whole_number("shuffle_window", shuffle_window, least=1)
        self._drop_last = drop_last
        self._budget = Budget.of(memory, workers)
        self._format = one_of("batch_format", batch_format, ("torch", "numpy", "arrow"))
        to_tensor = None
        if self._format == "torch":
            to_tensor = extras.require("torch", extra="torch", feature='batch_format="torch"').from_numpy
        self._collator = Collator(one_of("lists", lists, ("pad", "flat")) == "pad", pad_value, to_tensor)
        self._epoch = 0

    @property
    def epoch(self) -> int:
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        self._epoch = whole_number("epoch", epoch)

    @cached_property
    def _feed(self) -> Feed:
        return prepare(self._plan, JobOptions(memory=self._budget.memory, workers=self._budget.workers))

    def __len__(self) -> int:
        if not self._feed.is_counted:
            raise UncountableError(f"the number of batches is unknown until {self._feed.filters[0].name} has run.")
        rows = self._feed.scan.rows
        return rows // self.batch_size if self._drop_last else ceil_div(rows, self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        feed, epoch = self._feed, self._epoch
        sizing = size(
            self._budget, feed.footprint, feed.scan.rows, self.batch_size, self._window, self._seed is not None
        )
        order = Order.of(feed.scan, sizing.window_rows, self._seed, epoch)
        batches = Pipeline(feed, order, sizing, self._finish()).batches(
            [(0, feed.scan.rows)], itertools.repeat(self.batch_size)
        )
        previous = next(batches, None)
        for batch in batches:
            yield previous
            previous = batch
        self._epoch = epoch + 1
        if previous is not None:
            yield previous

    def _finish(self) -> Finish:
        categories = self._plan.source.categories if self._format == "arrow" else {}

        def finish(block: pa.RecordBatch, edges: Sequence[int]) -> Iterable[Any]:
            if self._drop_last and edges[-1] < self.batch_size:
                return []
            if self._format != "arrow":
                return self._collator(block, edges)
            (rows,) = restore_table([block], self._feed.schema, categories).to_batches()
            return [rows.slice(start, stop - start) for start, stop in itertools.pairwise(edges)]

        return finish
