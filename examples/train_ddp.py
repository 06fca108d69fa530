"""Trains on any number of processes, with validation, and resumes from its checkpoint on any other number.

torchrun --nproc-per-node 2 examples/train_ddp.py FOLDER [EPOCHS]
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist
from sklearn.datasets import load_digits

import shardwell as sw

SAVE_EVERY = 10


def prepare(folder: Path) -> tuple[sw.Dataset, sw.Dataset]:
    """Every rank makes the same calls. One does the work, and the others wait and get its result."""
    pixels, labels = load_digits(return_X_y=True)
    column = pa.FixedSizeListArray.from_arrays((pixels / 16).astype(np.float32).ravel(), 64)
    parts = sw.read(pa.table({"pixels": column, "label": labels})).split({"train": 0.8, "valid": 0.2})
    return parts["train"].shuffle().write(folder / "train", shards=4), parts["valid"].write(folder / "valid")


def accuracy(model: torch.nn.Module, loader: sw.Loader) -> float:
    """Each row counts once over all ranks, so the figure is exact."""
    totals = torch.zeros(2)
    with torch.no_grad():
        for batch in loader:
            totals += torch.tensor([(model(batch["pixels"]).argmax(1) == batch["label"]).sum(), len(batch["label"])])
    dist.all_reduce(totals)
    return float(totals[0] / totals[1])


def main(folder: Path, epochs: int) -> None:
    dist.init_process_group("gloo")
    train, valid = prepare(folder)
    loader, validation = sw.Loader(train, batch_size=16, shuffle=True), sw.Loader(valid, batch_size=256)

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    saved = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            saved[name].load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    for epoch in range(loader.epoch, epochs):
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel(batch["pixels"]), batch["label"]).backward()
            optimizer.step()
            if dist.get_rank() == 0 and (step % SAVE_EVERY == 0 or loader.epoch > epoch):
                torch.save({name: each.state_dict() for name, each in saved.items()}, folder / "checkpoint.new")
                (folder / "checkpoint.new").replace(checkpoint)
        score = accuracy(model, validation)
        if dist.get_rank() == 0:
            print(
                f"epoch {epoch}: accuracy {score:.1%}, waited for data {loader.stats()['wait_share']:.0%} of the time"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10)
