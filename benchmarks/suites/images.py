"""Real pictures into 4 Arrow shards at 128 MB, beside `datasets`. Needs Debian's package opencv-doc."""

from benchmarks import workloads
from benchmarks.measure import Report, Target, compare, python

_MEMORY_MB = 128


def run(repeats: int) -> Report:
    def command(program: str, pictures: int | None = None) -> list[str]:
        return python("benchmarks.programs.images", program, workloads.pictures(pictures), workloads.OUT)

    commands = {
        "Shardwell": command("shardwell"),
        "datasets": command("datasets"),
        "Shardwell, 64 pictures": command("shardwell", 64),
        "Shardwell, to TFRecord": command("tfrecord"),
    }
    figures = compare(commands, repeats, workloads.clear_output)
    ours, peer, idle, _ = figures.values()
    speedup, buffers = peer["seconds"] / ours["seconds"], ours["peak_mb"] - idle["peak_mb"]
    targets = [
        Target("at least 1.5 times the speed of datasets", speedup, speedup >= 1.5),
        Target(f"at most {_MEMORY_MB} MB above a job of 64 pictures", buffers, buffers <= _MEMORY_MB),
    ]
    return Report(figures, targets)
