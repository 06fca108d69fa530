"""Handwritten digits, saved sorted by label, shuffled into 4 equal shards, and fed to a small PyTorch model."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from sklearn.datasets import load_digits

import shardwell as sw


def save_sorted_digits(folder: Path) -> None:
    """One file for each digit: the worst order to train in."""
    pixels, labels = load_digits(return_X_y=True)
    folder.mkdir()
    for digit in range(10):
        images = (pixels[labels == digit] / 16).astype(np.float32)
        column = pa.FixedSizeListArray.from_arrays(images.ravel(), 64)
        pq.write_table(pa.table({"pixels": column, "label": [digit] * len(images)}), folder / f"{digit}.parquet")


def main(folder: Path) -> None:
    save_sorted_digits(folder / "digits")
    parts = sw.read(folder / "digits").split({"train": 0.8, "test": 0.2})
    train = parts["train"].shuffle(seed=0).write(folder / "train", shards=4)
    for index, shard in enumerate(train.shards):
        print(f"shard {index}: {len(shard)} rows, starting with {shard.head(10)['label'].to_pylist()}")

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    loader = sw.Loader(train, batch_size=32, shuffle=True)
    for _ in range(20):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["pixels"]), batch["label"]).backward()
            optimizer.step()

    test = parts["test"]
    right = sum(int((model(batch["pixels"]).argmax(1) == batch["label"]).sum()) for batch in sw.Loader(test, 256))
    print(f"accuracy on {len(test)} held-out digits: {right / len(test):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
