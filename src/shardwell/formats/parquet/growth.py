"""Parquet's coders take eight bytes for each item of a list, however small the item: pixels, for one."""

import pyarrow as pa

from shardwell.batches.types import is_number, leaf_types


def growth(schema: pa.Schema) -> int:
    """How many times fewer rows to code at once than of ordinary 32-bit items."""
    nested = (leaf for kind in schema.types for leaf in leaf_types(kind) if leaf != kind)
    bits = [leaf.bit_width for leaf in nested if is_number(leaf) or pa.types.is_boolean(leaf)]
    return max(1, 32 // max(8, min(bits, default=32)))
