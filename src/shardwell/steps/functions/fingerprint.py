"""Describes a user's function in the same way in every process, which a pickle does not.

Code is described by its bytecode, not its text: a lambda's text is its whole line, and a function typed at a prompt has
none. Comments and layout therefore do not count.
"""

import dataclasses
import datetime
import decimal
import enum
import functools
import inspect
import json
import os
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype, enum.Enum, re.Pattern)
_VALUES = (*_SCALARS, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta)
_DEEPEST = 8
_LONGEST_SHOWN = 60


def fingerprint(function: object, init_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """`code` and `arguments` belong to a job's identity. `globals` is only there to warn of a change."""
    code, arguments = _parts(function)
    arguments |= init_kwargs
    return {
        "code": _digest([_code(each) for each in code]),
        "arguments": {name: _brief(value) for name, value in arguments.items()},
        "globals": {name: _brief(value) for each in code for name, value in _globals(each)},
    }


def _parts(function: object) -> tuple[list[FunctionType], dict[str, Any]]:
    """The Python functions that a callable consists of, and the values that it carries."""
    if isinstance(function, functools.partial):
        code, arguments = _parts(function.func)
        return code, arguments | {f"argument {i}": each for i, each in enumerate(function.args)} | function.keywords
    if isinstance(function, MethodType):
        code, arguments = _parts(function.__self__)
        return code, arguments | {"method": function.__name__}
    if isinstance(function, FunctionType):
        return [function], _carried(function)
    if inspect.isroutine(function):
        return [], {"builtin": getattr(function, "__qualname__", "")}
    kind = function if isinstance(function, type) else type(function)
    members = {name: member for base in reversed(kind.__mro__[:-1]) for name, member in vars(base).items()}
    methods = [getattr(member, "__func__", getattr(member, "fget", member)) for _, member in sorted(members.items())]
    code = [method for method in methods if isinstance(method, FunctionType)]
    arguments = {name: each for name, each in members.items() if isinstance(each, _VALUES) and not name.startswith("_")}
    for method in code:
        if method.__module__ == kind.__module__ and not dataclasses.is_dataclass(kind):
            arguments |= {f"{method.__name__}: {name}": each for name, each in _carried(method).items()}
    return code, arguments if function is kind else arguments | _attributes(function)


def _carried(function: FunctionType) -> dict[str, Any]:
    code, defaults = function.__code__, function.__defaults__ or ()
    values = dict(zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue  # Not yet assigned.
    values.pop("__class__", None)
    return values | (function.__kwdefaults__ or {})


def _attributes(instance: object) -> dict[str, Any]:
    slots = [name for base in type(instance).__mro__ for name in getattr(base, "__slots__", ())]
    return {name: getattr(instance, name, None) for name in [*getattr(instance, "__dict__", ()), *slots]}


def _globals(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name in _names(function.__code__):
        if name in function.__globals__ and not isinstance(value := function.__globals__[name], ModuleType):
            is_own_code = getattr(value, "__module__", None) == function.__module__
            if is_own_code or isinstance(value, (*_VALUES, tuple, list, dict, set, os.PathLike)):
                yield name, value


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))]


def _code(function: FunctionType | CodeType) -> Any:
    code = function if isinstance(function, CodeType) else function.__code__
    constants = [_code(each) if isinstance(each, CodeType) else _describe(each, ()) for each in code.co_consts]
    return [code.co_code.hex(), code.co_exceptiontable.hex(), code.co_names, constants]


def _describe(value: Any, above: tuple[int, ...]) -> Any:
    """Plain data by value, code by its parts, and anything else by its type alone."""
    if isinstance(value, _VALUES):
        return repr(value)
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if len(above) > _DEEPEST or id(value) in above or isinstance(value, ModuleType):
        return type(value).__qualname__
    above = (*above, id(value))
    if isinstance(value, np.ndarray):
        content = (
            _describe(value.tolist(), above) if value.dtype.hasobject else xxhash.xxh3_64_hexdigest(value.tobytes())
        )
        return [str(value.dtype), value.shape, content]
    if isinstance(value, list | tuple):
        return [_describe(each, above) for each in value]
    if isinstance(value, set | frozenset):
        return sorted((_describe(each, above) for each in value), key=str)
    if isinstance(value, dict):
        return sorted(([_describe(key, above), _describe(each, above)] for key, each in value.items()), key=str)
    if callable(value) or dataclasses.is_dataclass(value):
        code, arguments = _parts(value)
        return [_digest([_code(each) for each in code]), _describe(arguments, above)]
    return type(value).__qualname__


def _brief(value: Any) -> str:
    """Numbers as they are, so that an error can show them. Text may be a secret, and is only hashed."""
    description = _describe(value, ())
    is_number = isinstance(value, bool | int | float | None) and len(description) <= _LONGEST_SHOWN
    return str(description) if is_number else _digest(description)


def _digest(description: Any) -> str:
    return "#" + xxhash.xxh3_64_hexdigest(json.dumps(description).encode())
