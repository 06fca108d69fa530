"""Parquet's coders take eight bytes for each item of a list, however small the item: pixels, for one."""

import pyarrow as pa

from shardwell.batches.types import is_extension, is_number, leaf_types


def growth(schema: pa.Schema) -> int:
    """How many times fewer rows to code at once than of ordinary 32-bit items."""
    nested = (leaf for kind in schema.types if kind.num_fields or is_extension(kind) for leaf in leaf_types(kind))
    bits = [leaf.bit_width for leaf in nested if is_number(leaf) or pa.types.is_boolean(leaf)]
    return max(1, 32 // max(8, min(bits, default=32)))
