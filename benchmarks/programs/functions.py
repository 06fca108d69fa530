"""A CPU-bound Python function on each row, from Parquet to Parquet: functions.py PROGRAM SRC OUT."""

import sys
from pathlib import Path
from typing import Any


def edit_distance(row: dict[str, Any]) -> dict[str, int]:
    """Between a row's list and its reverse."""
    items = row["history"]
    above = list(range(len(items) + 1))
    for i, left in enumerate(items, 1):
        current = [i]
        for j, right in enumerate(reversed(items), 1):
            current.append(min(above[j] + 1, current[-1] + 1, above[j - 1] + (left != right)))
        above = current
    return {"distance": above[-1]}


def shardwell(source: Path, out: Path) -> None:
    import shardwell as sw

    sw.read(source).map(edit_distance).write(out, shards=1, workers=2)


def loop(source: Path, out: Path) -> None:
    import pyarrow.parquet as pq

    table = pq.read_table(source)
    distances = [edit_distance(row)["distance"] for batch in table.to_batches(1024) for row in batch.to_pylist()]
    out.mkdir()
    pq.write_table(table.append_column("distance", [distances]), out / "all.parquet")


if __name__ == "__main__":
    {"shardwell": shardwell, "loop": loop}[sys.argv[1]](*map(Path, sys.argv[2:]))
