"""What the values under each key of JSON records have been, and the Arrow type that holds them all."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shardwell.batches.buffers import view_values
from shardwell.formats.values.numbers import EXACT_IN_FLOAT

# Parquet and Arrow's files hold few more levels. What lies deeper is kept as JSON text.
TYPED_DEPTH = 30
_KINDS = {bool: "a boolean", float: "a fraction", str: "text", list: "a list", dict: "an object"}
_SMALL, _NEGATIVE = "an integer", "a negative integer"
_LONG, _UNSIGNED, _HUGE, _ENDLESS = (f"an integer beyond {limit}" for limit in ("2^53", "2^63", "2^64", "10^38"))
_LARGE = (_LONG, _UNSIGNED, _HUGE, _ENDLESS)
_DEEP = "deeply nested"
_EMPTY_OBJECT = pa.map_(pa.string(), pa.string())


class ConflictError(Exception):
    """Two kinds of value under one key, which share no type. Each comes with its place."""

    def __init__(self, first: tuple[str, Any], second: tuple[str, Any]) -> None:
        self.first, self.second = first, second
        self.path: list[str] = []

    @property
    def key(self) -> str:
        return ".".join(self.path).replace(".[]", "[]")

    @property
    def fix(self) -> str:
        column = self.path[0]
        if len(self.path) == 1 and "a fraction" in (kinds := {self.first[0], self.second[0]}) and kinds & set(_LARGE):
            return f'Pass schema={{"{column}": "string"}} to keep every digit, or schema={{"{column}": "float64"}}.'
        return f'Pass schema={{"{column}": "string"}} to keep it as JSON text, or leave it out with columns=[...].'


@dataclass
class Shape:
    kinds: dict[str, Any] = field(default_factory=dict)
    """Each with the place where it was first seen."""
    children: dict[str, "Shape"] = field(default_factory=dict)
    """An object's keys, or a list's items under "[]"."""

    def learn(self, value: Any, place: Any, depth: int = 1) -> None:
        if value is None:
            return
        kind = _DEEP if depth > TYPED_DEPTH else _KINDS.get(type(value)) or _integer_kind(value)
        if kind not in self.kinds:
            self._add(kind, place)
        if kind == "an object":
            for key, each in value.items():
                if each is not None or key not in self.children:
                    self._within(key, lambda child, each=each: child.learn(each, place, depth + 1))  # type: ignore[misc]
        elif kind == "a list":
            self._within("[]", lambda child: [child.learn(each, place, depth + 1) for each in value])  # type: ignore[func-returns-value]
        elif type(value) is int and value < 0 and kind != _DEEP:
            self.kinds.setdefault(_NEGATIVE, place)

    def merge(self, other: "Shape", move: Callable[[Any], Any]) -> None:
        """`move` gives the place here of a place there."""
        for kind, place in other.kinds.items():
            if kind not in self.kinds:
                self._add(kind, move(place))
        for key, each in other.children.items():
            self._within(key, lambda child, each=each: child.merge(each, move))  # type: ignore[misc]

    def data_type(self, *, as_parsed: bool = False) -> pa.DataType:
        """An object that never has a key becomes an empty map in the end, since Parquet has no empty struct."""
        kinds = self.kinds
        if "an object" in kinds:
            fields = [(key, each.data_type(as_parsed=as_parsed)) for key, each in self.children.items()]
            return pa.struct(fields) if fields or as_parsed else _EMPTY_OBJECT
        if "a list" in kinds:
            return pa.list_(self.children["[]"].data_type(as_parsed=as_parsed))
        if kinds.keys() & {"text", _DEEP, _ENDLESS}:
            return pa.string()
        if _HUGE in kinds or (_UNSIGNED in kinds and _NEGATIVE in kinds):
            return pa.decimal128(38, 0)
        simple = {"a boolean": pa.bool_(), "a fraction": pa.float64(), _UNSIGNED: pa.uint64()}
        return next((each for kind, each in simple.items() if kind in kinds), pa.int64() if kinds else pa.null())

    def foresees(self, array: pa.Array) -> bool:
        """Whether these values, which Arrow parsed as `data_type`, teach nothing new."""
        if pa.types.is_struct(array.type):
            return all(each.foresees(array.field(index)) for index, each in enumerate(self.children.values()))
        if pa.types.is_list(array.type):
            return self.children["[]"].foresees(array.values)
        if self.kinds.keys() & {_DEEP, _ENDLESS}:
            return False
        if array.type == pa.int64() and len(array):
            values = view_values(array, np.int64)  # Arrow's parser leaves zeros for nulls.
            least, greatest = int(values.min()), int(values.max())
            is_small = max(greatest, -least) <= EXACT_IN_FLOAT
            return (least >= 0 or _NEGATIVE in self.kinds) and (is_small or _LONG in self.kinds)
        return True

    def size(self) -> int:
        return 1 + sum(each.size() for each in self.children.values())

    def to_json(self) -> list[Any]:
        return [self.kinds, {key: each.to_json() for key, each in self.children.items()}]

    @classmethod
    def from_json(cls, saved: list[Any]) -> Self:
        return cls(dict(saved[0]), {key: cls.from_json(each) for key, each in saved[1].items()})

    def _add(self, kind: str, place: Any) -> None:
        for other, other_place in self.kinds.items():
            if not _share_a_type(kind, other):
                raise ConflictError((other, other_place), (kind, place))
        self.kinds[kind] = place

    def _within(self, key: str, change: Callable[["Shape"], object]) -> None:
        if key not in self.children:
            self.children[key] = Shape()
        try:
            change(self.children[key])
        except ConflictError as conflict:
            conflict.path.insert(0, key)
            raise


def _integer_kind(value: int) -> str:
    if abs(value) <= EXACT_IN_FLOAT:
        return _SMALL
    if -(2**63) <= value < 2**64:
        return _LONG if value < 2**63 else _UNSIGNED
    return _HUGE if abs(value) < 10**38 else _ENDLESS


def _share_a_type(left: str, right: str) -> bool:
    return any({left, right} <= {_SMALL, _NEGATIVE, *others} for others in (_LARGE, ["a fraction"]))
