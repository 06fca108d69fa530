"""A way of writing values, and the types that it can stand for."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from shardwell.batches.buffers import from_words


@dataclass(frozen=True)
class Spelling:
    name: str
    rewrite: Callable[[pa.Array], pa.Array | None]
    """Trimmed strings as Arrow's casts want them, or None if one is not spelled this way."""
    kinds: Callable[[pa.Array], frozenset[str]]
    """The keys of `KINDS` that hold all of these rewritten strings."""


KINDS = {
    "bool": pa.bool_(),
    "int64": pa.int64(),
    "uint64": pa.uint64(),
    "digits38": pa.decimal128(38, 0),
    "float64": pa.float64(),
    "date": pa.date32(),
    "us": pa.timestamp("us"),
    "ns": pa.timestamp("ns"),
    "us UTC": pa.timestamp("us", "UTC"),
    "ns UTC": pa.timestamp("ns", "UTC"),
}
"""In order of preference."""


def cast_or_none(strings: pa.Array, data_type: pa.DataType) -> pa.Array | None:
    try:
        return strings.cast(data_type)
    except pa.ArrowInvalid:
        return None


def all_match(strings: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(strings, f"^(?:{pattern})$").false_count


def any_match(strings: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(strings, f"^(?:{pattern})$").true_count)


def word(text: str) -> pa.Scalar:
    return from_words([text])[0]
