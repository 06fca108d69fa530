"""Functions for pictures, to pass to `Dataset.map`."""

from shardwell.steps.images import Decode

__all__ = ["Decode"]
