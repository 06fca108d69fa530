"""`shardwell head`."""

import json
from typing import Annotated

import typer

from shardwell.batches.json_values import json_rows
from shardwell.cli.printing import print_table, say
from shardwell.cli.reading import reads_dataset
from shardwell.dataset import Dataset

_WIDEST_CELL = 32


@reads_dataset
def head(
    dataset: Dataset,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, help="How many rows.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print whole values, as JSON Lines.")] = False,
) -> None:
    """Print the first rows."""
    table = dataset.head(rows)
    records = (record for batch in table.to_batches() for record in json_rows(batch))
    if as_json:
        for record in records:
            say(json.dumps(record, ensure_ascii=False))
    else:
        print_table(
            [table.schema.names, *([_cell(value) for value in each.values()] for each in records)], widest=_WIDEST_CELL
        )


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
