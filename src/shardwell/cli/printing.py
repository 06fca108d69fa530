"""Plain-text output. Whatever came from users' files is printed as text, never as markup or escape codes."""

import json
from collections.abc import Sequence

from shardwell.terminal import printable


def say(line: str = "") -> None:
    print(printable(line))


def json_escaped(error: UnicodeError) -> tuple[str, int]:
    """For characters that the output's encoding lacks. JSON stays valid and equal."""
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


def print_table(rows: Sequence[Sequence[str]], *, widest: int | None = None, indent: str = "") -> None:
    from rich.cells import cell_len, set_cell_size

    cells = [[printable(cell) for cell in row] for row in rows]
    if widest:
        cells = [[set_cell_size(c, widest - 3) + "..." if cell_len(c) > widest else c for c in row] for row in cells]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(set_cell_size, row, widths)).rstrip())
