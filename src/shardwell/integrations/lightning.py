"""Lightning takes a `Loader` as it is. This is for resuming with another world size or batch size."""

from typing import Any

from lightning.pytorch import Callback

from shardwell.errors import UncountableError
from shardwell.loader.loader import Loader

__all__ = ["ResumeLoader"]


class ResumeLoader(Callback):  # type: ignore[misc]
    """Lightning ends an epoch by its own count of batches, which means nothing once batches have another size."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        loader = trainer.train_dataloader
        if not (isinstance(loader, Loader) and trainer.ckpt_path and loader.state_dict()["step"]):
            return
        try:
            done = len(loader) - loader._steps_left()
        except UncountableError as error:
            raise UncountableError(f"Lightning cannot resume this Loader exactly: {error}") from None
        counts = trainer.fit_loop.epoch_loop.batch_progress.current
        shift = done - counts.processed
        for name in ("ready", "started", "processed", "completed"):  # Their differences say where in a batch it was.
            setattr(counts, name, getattr(counts, name) + shift)
