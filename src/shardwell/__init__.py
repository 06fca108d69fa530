"""Turns files too big for memory into training batches, with every row accounted for."""

from shardwell import images
from shardwell.dataset import Dataset, read
from shardwell.errors import ShardwellError
from shardwell.loader.loader import Loader

__version__ = "0.1.0"
__all__ = ["Dataset", "Loader", "ShardwellError", "__version__", "images", "read"]
