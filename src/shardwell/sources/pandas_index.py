"""pandas stores an index of consecutive numbers in a schema's metadata alone, where it would not follow its rows."""

import json
from typing import Any

import pyarrow as pa

_KEY = b"pandas"


def range_columns(schema: pa.Schema, rows: int) -> dict[str, range]:
    """Such an index that has a name is data, and becomes a column."""
    found = {}
    for entry in _notes(schema).get("index_columns", ()):
        if isinstance(entry, dict) and entry.get("name") is not None and str(entry["name"]) not in schema.names:
            found[str(entry["name"])] = range(entry["start"], entry["stop"], entry["step"])
    return {name: values for name, values in found.items() if len(values) == rows}


def without_ranges(schema: pa.Schema) -> pa.Schema:
    if not (notes := _notes(schema)):
        return schema
    notes["index_columns"] = [entry for entry in notes.get("index_columns", ()) if not isinstance(entry, dict)]
    return schema.with_metadata(schema.metadata | {_KEY: json.dumps(notes)})


def _notes(schema: pa.Schema) -> dict[str, Any]:
    try:
        return dict(json.loads((schema.metadata or {})[_KEY]))
    except (KeyError, ValueError, TypeError):
        return {}
