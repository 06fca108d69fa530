"""What distributed and resumed training asks of the Loader: ranks.py PROGRAM SRC [NUMBER]."""

import json
import sys
import time
from typing import Any

import psutil

from benchmarks.measure import Figures, tree_mb
from shardwell import Loader, read

BATCH = 256


def new_loader(source: str, **options: Any) -> Loader:
    return Loader(read(source), BATCH, shuffle=True, memory="512MB", batch_format="numpy", **options)


def bytes_read(source: str, world_size: int) -> Figures:
    """By the rank that reads the most."""
    process, most = psutil.Process(), 0
    for rank in range(world_size):
        before = process.io_counters().read_chars
        for _ in (loader := new_loader(source, rank=rank, world_size=world_size)):
            pass
        most = max(most, process.io_counters().read_chars - before)
    return {"read_mb": most / 1e6, "window_rows": loader.state_dict()["window_rows"]}


def first_batch(source: str, percent: int) -> Figures:
    """From the listing on, at this percentage of an epoch."""
    state = None
    if percent:
        stopped = new_loader(source)
        state = stopped.state_dict() | {"step": len(stopped) * percent // 100}
    start = time.perf_counter()
    loader = new_loader(source)
    if state:
        loader.load_state_dict(state)
    running = iter(loader)
    next(running)
    return {"first_batch_s": time.perf_counter() - start}


def epochs(source: str, workers: int) -> Figures:
    """With a Python step, so that workers are processes."""
    dataset = read(source).map_batches(lambda batch: {"product": batch["f0"] * batch["f1"]})
    loader = Loader(dataset, 2048, shuffle=True, memory="128MB", workers=workers, batch_format="numpy")
    peaks = [max(tree_mb(psutil.Process()) for step, _ in enumerate(loader) if step % 16 == 0) for _ in range(10)]
    return {"epochs_1_to_3_mb": max(peaks[:3]), "epochs_8_to_10_mb": max(peaks[-3:])}


if __name__ == "__main__":
    program = {"bytes_read": bytes_read, "first_batch": first_batch, "epochs": epochs}[sys.argv[1]]
    print(json.dumps(program(sys.argv[2], int(sys.argv[3]))))
