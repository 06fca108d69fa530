"""Shuffles the table into 4 shards at 512 MB, beside DuckDB."""

from pathlib import Path

from benchmarks import workloads
from benchmarks.measure import Command, Report, Target, compare, python


def shard_command(source: Path, memory: str = "512MB") -> Command:
    return python("shardwell", "shard", source, "-o", workloads.OUT, "--shards", 4, "--memory", memory)


def run(repeats: int) -> Report:
    source = workloads.table()
    commands = {
        "Shardwell": shard_command(source),
        "DuckDB": python("benchmarks.programs.shard", "duckdb", source, workloads.OUT),
        "Copy, no shuffle": python("benchmarks.programs.shard", "copy", source, workloads.OUT),
    }
    figures = compare(commands, repeats, workloads.clear_output)
    speedup, peak = figures["DuckDB"]["seconds"] / figures["Shardwell"]["seconds"], figures["Shardwell"]["peak_mb"]
    targets = [
        Target("at least 1.25 times DuckDB's speed", speedup, speedup >= 1.25),
        Target("peak of at most 700 MB", peak, peak <= 700),
    ]
    return Report(figures, targets)
