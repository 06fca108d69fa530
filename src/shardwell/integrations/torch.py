"""For code that insists on a `torch.utils.data.DataLoader`, or on TorchData's `StatefulDataLoader`."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from shardwell.loader.loader import Loader

__all__ = ["LoaderDataset"]


class LoaderDataset(IterableDataset[Any]):
    """A Loader's batches, in its order. Pass `batch_size=None` to the DataLoader.

    The Loader has threads and processes of its own, so only the DataLoader's first worker runs it. Several would each
    need a window, and would break both the memory bound and the order.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        # Workers get copies of this object, and most die with their epoch.
        loader._epoch_cell = torch.tensor([loader.epoch]).share_memory_()  # type: ignore[no-untyped-call]

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loader if _is_first_worker() else ())

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict() if _is_first_worker() else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if _is_first_worker():
            self._loader.load_state_dict(state)


def _is_first_worker() -> bool:
    worker = get_worker_info()
    return worker is None or worker.id == 0
