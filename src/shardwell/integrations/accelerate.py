"""Hugging Face Accelerate. Its own `prepare` passes a Loader through untouched, and so does not checkpoint it."""

from dataclasses import replace
from typing import TYPE_CHECKING

from shardwell.loader.loader import Loader

if TYPE_CHECKING:
    from accelerate import Accelerator

__all__ = ["prepare"]


def prepare(accelerator: "Accelerator", loader: Loader) -> Loader:
    """Puts the loader's batches on the accelerator's device, and its position in `save_state` and `load_state`."""
    output = loader._epochs.output
    if output.device is None and output.batch_format == "torch":
        loader._epochs.output = replace(output, device=accelerator.device)
    accelerator.register_for_checkpointing(loader)
    return loader
