"""The Hugging Face Trainer."""

from typing import Any

from transformers import Trainer

from shardwell.errors import ArgumentError, MissingExtraError
from shardwell.loader.loader import Loader

__all__ = ["LoaderTrainer"]


class LoaderTrainer(Trainer):  # type: ignore[misc]
    """A Trainer whose `train_dataset` is a Loader, which does the batching, the shuffling and the ranks."""

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            raise ArgumentError(f"train_dataset must be a sw.Loader; got {type(self.train_dataset).__name__}.")
        if not hasattr(Trainer, "get_resumed_dataloader"):
            raise MissingExtraError("LoaderTrainer needs a newer transformers. Run: pip install --upgrade transformers")
        return self.train_dataset

    def get_resumed_dataloader(self, dataloader: Loader, num_batches: int) -> Any:
        """The Trainer would read and discard that many batches. A Loader can go straight there."""
        return _Resumed(dataloader, num_batches)


class _Resumed:
    def __init__(self, loader: Loader, batches: int) -> None:
        self._loader, self._batches = loader, batches
        self.set_epoch = loader.set_epoch

    def __len__(self) -> int:
        return len(self._loader) - self._batches

    def __iter__(self) -> Any:
        self._loader._skip(self._batches)
        return iter(self._loader)
