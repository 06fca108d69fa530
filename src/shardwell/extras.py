"""Optional dependencies, imported only by the features that use them."""

import importlib
from types import ModuleType

from shardwell.errors import MissingExtraError


def require(module: str, *, extra: str, feature: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{feature} needs {module}, which failed to import ({error}). Run: pip install "shardwell[{extra}]"'
        ) from error
