"""The Loader on 4 ranks, on resuming, on 10,000 files and over ten epochs."""

from pathlib import Path

import shardwell as sw
from benchmarks import workloads
from benchmarks.measure import Command, Report, Target, compare, python

_MANY_FILES = 10_000
_WORKERS = (0, 2, 8)


def command(program: str, source: Path, number: int) -> Command:
    return python("benchmarks.programs.ranks", program, source, number)


def run(repeats: int) -> Report:
    table, small = workloads.table(), workloads.table(500_000, files=16)
    many = workloads.table(workloads.TABLE_ROWS, _MANY_FILES)
    written = workloads.kept("table-shards", lambda folder: sw.read(table).write(folder, _MANY_FILES))
    starts = {
        "Cold": command("first_batch", table, 0),
        "Resumed at 90%": command("first_batch", table, 90),
        "10,000 files": command("first_batch", many, 0),
        "10,000 shards with a manifest": command("first_batch", written, 0),
    }
    once = {"4 ranks": command("bytes_read", table, 4)} | {
        f"{n} workers": command("epochs", small, n) for n in _WORKERS
    }
    figures = compare(starts, repeats) | compare(once, 1)
    cold, resumed, files, shards = (figures[name]["first_batch_s"] for name in starts)
    table_mb = sum(path.stat().st_size for path in table.iterdir()) / 1e6
    read_mb, allowed_mb = (
        figures["4 ranks"]["read_mb"],
        table_mb * (0.25 + figures["4 ranks"]["window_rows"] / workloads.TABLE_ROWS),
    )
    growth = max(
        figures[f"{n} workers"]["epochs_8_to_10_mb"] / figures[f"{n} workers"]["epochs_1_to_3_mb"] for n in _WORKERS
    )
    targets = [
        Target(f"a rank reads at most its quarter and a window, {allowed_mb:.0f} MB", read_mb, read_mb <= allowed_mb),
        Target("resuming takes at most 1.2 times a cold start", resumed / cold, resumed <= 1.2 * cold),
        Target("a first batch from 10,000 files within 5 s", files, files <= 5),
        Target("and with a manifest within 1 s", shards, shards <= 1),
        Target("memory is flat over ten epochs, within 5%", growth, growth <= 1.05),
    ]
    return Report(figures, targets)
