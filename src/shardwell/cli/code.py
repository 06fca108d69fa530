"""Finds a user's code, named as `file.py:name` or `module:name`."""

import importlib
import importlib.util
import operator
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from shardwell.errors import ArgumentError, ShardwellError
from shardwell.steps.functions.user_function import user_traceback


def load(reference: str) -> Any:
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise ArgumentError(f"name code as file.py:name or module:name; got {reference!r}.")
    if where.endswith(".py") and not os.path.isfile(where):
        raise ArgumentError(f"{reference}: there is no file {where} (the working folder is {os.getcwd()}).")
    try:
        module = _import_file(Path(where).resolve()) if where.endswith(".py") else _import_module(where)
    except Exception as error:
        raise ShardwellError(f"{where} cannot be imported:\n{user_traceback(error)}") from error
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ArgumentError(f"{where} has no {name}. It has: {', '.join(defined) or 'no function or class'}.") from None


def _import_module(name: str) -> ModuleType:
    sys.path.append(os.getcwd())  # Last, so that the user's files shadow no library. Workers get the same path.
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """By its name if that finds it, so that workers import it too. Otherwise its functions are sent to them whole."""
    sys.path.append(str(path.parent))
    spec = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if spec and spec.origin and Path(spec.origin).resolve() == path:
        return importlib.import_module(path.stem)
    module = sys.modules["_shardwell_user_code"] = ModuleType("_shardwell_user_code")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
