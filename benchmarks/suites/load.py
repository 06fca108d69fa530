"""A shuffled epoch of the table as torch batches at 512 MB, beside `datasets`."""

from benchmarks import workloads
from benchmarks.measure import Report, Target, compare, python


def run(repeats: int) -> Report:
    source = workloads.table()
    commands = {
        "Shardwell": python("benchmarks.programs.load", "shardwell", source, 1),
        "datasets": python("benchmarks.programs.load", "datasets", source, 1),
        "Shardwell, 5 epochs": python("benchmarks.programs.load", "shardwell", source, 5),
    }
    figures = compare(commands, repeats)
    ours, peer, five = figures.values()
    speedup, growth = ours["rows_per_s"] / peer["rows_per_s"], five["last_two_epochs_mb"] / five["first_two_epochs_mb"]
    targets = [
        Target("at least 3 times the rows a second of datasets", speedup, speedup >= 3),
        Target("peak under 850 MB", five["peak_mb"], max(ours["peak_mb"], five["peak_mb"]) < 850),
        Target("the same peak over five epochs, within 5%", growth, growth <= 1.05),
    ]
    return Report(figures, targets)
