"""`shardwell inspect`."""

import json
import os
from typing import Annotated, Any

import typer

from shardwell.cli import options
from shardwell.cli.printing import print_table, say
from shardwell.jobs.footprint import measure
from shardwell.jobs.scan import Part
from shardwell.sources.files import FileSource
from shardwell.units import format_bytes, format_count, format_spread

_MOST_FILES_LISTED = 20


def inspect(
    sources: options.Sources,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with every file.")] = False,
    input_format: options.InputFormat = None,
    columns: options.Columns = None,
    types: options.Types = None,
) -> None:
    """Show files, rows, sizes, balance and schema."""
    source = options.open_dataset(sources, input_format, columns, types)._plan.source
    assert isinstance(source, FileSource)
    facts = _facts(source)
    if as_json:
        say(json.dumps(facts, ensure_ascii=False))
    else:
        _print(facts)


def _facts(source: FileSource) -> dict[str, Any]:
    rows = sum(piece.rows for piece in source.pieces)
    return {
        "rows": rows,
        "bytes": sum(data.file.size for data in source.files),
        "decoded_bytes": int(rows * measure([Part.whole(piece) for piece in source.pieces], None).row_bytes),
        "pieces": len(source.pieces),
        "written": source.written,
        "columns": {field.name: str(field.type) for field in source.schema},
        "files": [
            {"path": data.file.path, "format": data.format.name, "rows": data.layout.rows, "bytes": data.file.size}
            for data in source.files
        ],
    }


def _print(facts: dict[str, Any]) -> None:
    files = facts["files"]
    rows = [file["rows"] for file in files]
    noun = "shard" if facts["written"] else "file"
    formats = ", ".join(sorted({file["format"] for file in files}))
    print_table(
        [
            ["Files", f"{format_count(len(files), noun)} ({formats}), {format_count(facts['pieces'], 'piece')}"],
            ["Rows", f"{facts['rows']:,}"],
            ["Size", f"{format_bytes(facts['bytes'])} on disk, about {format_bytes(facts['decoded_bytes'])} decoded"],
            ["Balance", f"{'equal' if max(rows) - min(rows) <= 1 else 'unequal'}: {format_spread(rows)} rows a {noun}"],
        ]
    )
    say()
    print_table([["Column", "Type"], *facts["columns"].items()])
    say()
    listed = files[:_MOST_FILES_LISTED]
    root = os.path.commonpath([os.path.dirname(file["path"]) for file in files])
    lines = [[os.path.relpath(file["path"], root), f"{file['rows']:,}", format_bytes(file["bytes"])] for file in listed]
    print_table([[noun.title(), "Rows", "Size"], *lines])
    if len(files) > len(listed):
        say(f"and {len(files) - len(listed):,} more; --json lists all")
