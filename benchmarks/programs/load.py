"""Shuffled batches of 256 as torch tensors, lists padded: load.py PROGRAM SRC EPOCHS."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import torch

from benchmarks.measure import tree_mb

BATCH = 256
Epochs = Callable[[], Iterable[dict[str, Any]]]


def shardwell(source: str) -> Epochs:
    from shardwell import Loader, read

    return lambda: Loader(read(source), BATCH, shuffle=True, memory="512MB")


def datasets(source: str) -> Epochs:
    """Streaming on the Arrow path with vectorised padding: the fastest that it goes."""
    import datasets

    def batches() -> Iterable[dict[str, Any]]:
        stream = datasets.load_dataset("parquet", data_dir=source, split="train", streaming=True)
        return map(_collate, stream.shuffle(seed=0, buffer_size=100_000).with_format("arrow").iter(BATCH))

    return batches


def _collate(table: pa.Table) -> dict[str, Any]:
    (batch,) = table.combine_chunks().to_batches()
    return {
        name: torch.from_numpy(_pad(column) if name == "history" else column.to_numpy().copy())
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    }


def _pad(column: pa.Array) -> np.ndarray:
    lengths = np.diff(column.offsets.to_numpy())
    padded = np.zeros((len(column), lengths.max()), np.int32)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = column.flatten().to_numpy()
    return padded


def main(program: str, source: str, epochs: str) -> None:
    """The clock starts after the imports, and before the files are listed."""
    make = {"shardwell": shardwell, "datasets": datasets}[program](source)
    start = time.perf_counter()
    loader = make()
    rows, first, labels, peaks = 0, 0.0, [], [0.0] * int(epochs)
    for epoch in range(len(peaks)):
        for step, batch in enumerate(loader):
            first = first or time.perf_counter() - start
            rows += len(batch["label"])
            if step % 64 == 0:
                labels.append(len(np.unique(batch["label"])))
            if step % 256 == 0 and len(peaks) > 1:
                peaks[epoch] = max(peaks[epoch], tree_mb(psutil.Process()))
    rate = rows / (time.perf_counter() - start)
    figures = {"rows": rows, "rows_per_s": rate, "first_batch_s": first, "labels_a_batch": np.mean(labels)}
    if len(peaks) > 1:
        figures |= {"first_two_epochs_mb": max(peaks[:2]), "last_two_epochs_mb": max(peaks[-2:])}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
