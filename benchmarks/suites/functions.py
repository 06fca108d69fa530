"""A CPU-bound Python function on two workers, beside a plain loop."""

from benchmarks import workloads
from benchmarks.measure import Report, Target, compare, python


def run(repeats: int) -> Report:
    source = workloads.table(100_000, files=1, row_group=100_000)
    programs = {"Shardwell": "shardwell", "Plain loop": "loop"}
    commands = {
        name: python("benchmarks.programs.functions", each, source, workloads.OUT) for name, each in programs.items()
    }
    # Sampling memory takes CPU, which only the loop has to spare.
    figures = compare(commands, repeats, workloads.clear_output, sample_seconds=2)
    speedup = figures["Plain loop"]["seconds"] / figures["Shardwell"]["seconds"]
    return Report(figures, [Target("at least 1.8 times the plain loop", speedup, speedup >= 1.8)])
