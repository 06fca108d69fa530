"""Finds a CSV file's header, below any title rows, and names its columns."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from shardwell.errors import ShardwellError
from shardwell.formats.csv.detection import Trial
from shardwell.formats.csv.dialect import Record
from shardwell.formats.text.options import Options

_MOST_TITLE_ROWS = 30
_VALUE = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([T ]\d.*)?")
_FLAG = re.compile("true|false|yes|no", re.IGNORECASE)
_MISSING = frozenset(["", "NA", "N/A", "NaN", "nan", "NULL", "null", "None", "\\N"])
_YEARS = range(1800, 2200)
Row = list[str]


class Header(NamedTuple):
    names: tuple[str, ...]
    unnamed: frozenset[str]
    """The names that were made up for empty cells."""
    stop: int | None
    """Where the data begins, or None if the sample ends first."""
    titles: int
    """The rows above it that are not blank."""


def find_header(trial: Trial, usual_sep: str, options: Options, path: str) -> Header:
    dialect, records = trial.dialect, trial.records
    rows = [[dialect.value(field).strip() for field in record.fields or [b"?"]] for record in records]
    has_header = options.names is None if options.header is None else options.header
    index = next((index for index, row in enumerate(rows) if any(row)), None)
    if index is None:
        return Header(options.names or (), frozenset(), None, 0)
    if has_header and options.skip_rows is None:
        index, is_certain = _below_titles(rows, index, trial.width)
        if not is_certain and dialect.sep != usual_sep and not options.sep:
            sep, usual = (each.replace("\t", "\\t") for each in (dialect.sep, usual_sep))
            raise ShardwellError(
                f"the first line of {path} may be a title, or the name of its only column.\n"
                f'Pass sep="{sep}" if it is a title, or sep="{usual}" if it is the name.'
            )
    cells, titles = rows[index], sum(map(any, rows[:index]))
    if not has_header:
        return Header(options.names or _distinct([""] * len(cells)), frozenset(), records[0].start, 0)
    if records[index].fields is None or any(map(_is_undecoded, cells)):
        raise ShardwellError(
            f"the header of {path} has a broken quote, or is not valid text.\n"
            'Mend it, or pass quote="" to take quotes as text, or name the encoding with encoding=.'
        )
    if options.header is None and _is_data(cells, rows[index + 1 :]):
        raise ShardwellError(
            f"the first row of {path} looks like data rather than names: {dialect.sep.join(cells)[:120]}\n"
            "Pass header=False (with names=[...] if you like), or header=True if these are the names."
        )
    if _has_row_names(records[index:], dialect.quote):
        cells = ["", *cells]
    names = options.names or _distinct(cells)
    unnamed = () if options.names else (name for name, cell in zip(names, cells, strict=True) if not cell)
    return Header(names, frozenset(unnamed), records[index].stop, titles)


def _below_titles(rows: Sequence[Row], first: int, width: int) -> tuple[int, bool]:
    """The header's row, and whether more than its width speaks for it.

    Taking a row for a title loses it, so the header must be fuller than all above it, and set off from them.
    """
    for index in range(first + 1, min(len(rows), _MOST_TITLE_ROWS) if width > 1 else 0):
        row, below = rows[index], rows[index + 1 :]
        above = [each for each in rows[first:index] if not _is_comment(each, width)]
        is_fuller = len(row) == width and sum(map(bool, row)) > max((sum(map(bool, each)) for each in above), default=0)
        if is_fuller and below and (not any(map(_VALUE.fullmatch, row)) or _is_series(row)):
            are_short = all(_reach(each) <= 1 or (len(each) != width and _reach(each) <= width // 2) for each in above)
            are_sparse = all(2 * sum(map(bool, each)) <= width for each in above)
            names_of_values = len(set(itertools.compress(row, _value_columns(below, width))) - {""})
            is_set_off = not above or (not any(above[-1]) and (are_short or any(below[0])))
            if is_set_off or (are_short and names_of_values) or (are_sparse and names_of_values > 1):
                return index, True
            if are_short and width > 2:
                return index, len(above) > 1 or len(above[0]) > 1
    return first, True


def _has_row_names(records: Sequence[Record], quote: str) -> bool:
    """R's write.table gives them no name."""
    header, *rows = [record.fields or [b""] for record in records]
    is_short = bool(rows) and all(len(row) == len(header) + 1 for row in rows)
    return is_short and all(
        quote and field.startswith(quote.encode()) for field in (*header, *(row[0] for row in rows))
    )


def _is_comment(row: Row, width: int) -> bool:
    return row[0].startswith("#") and (len(row) != width or _reach(row) == 1)


def _reach(row: Row) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _value_columns(rows: Sequence[Row], width: int) -> list[re.Pattern[str] | None]:
    """For each column, the pattern of numbers and dates, or of booleans, if most of its cells have it."""
    columns = ([row[at] for row in rows if len(row) == width and row[at] not in _MISSING] for at in range(width))
    return [
        next((each for each in (_VALUE, _FLAG) if 2 * len(list(filter(each.fullmatch, cells))) > len(cells)), None)
        for cells in columns
    ]


def _is_data(first: Row, below: Sequence[Row]) -> bool:
    patterns = _value_columns(below, len(first)) if below else [_VALUE] * len(first)
    fits = [
        cell in _MISSING or each.fullmatch(cell) for cell, each in zip(first, patterns, strict=True) if each and cell
    ]
    return bool(fits) and all(fits) and not _is_series(first)


def _is_series(row: Row) -> bool:
    """Years, or the numbers that pandas gives to columns without names."""
    numbers = [int(cell) for cell in row if cell.isascii() and cell.isdigit() and len(cell) < 6]
    if len(numbers) < 2 or len(numbers) < sum(bool(_VALUE.fullmatch(cell)) for cell in row):
        return False
    steps = {after - before for before, after in itertools.pairwise(numbers)}
    is_counting = len(numbers) > 2 and numbers == list(range(len(numbers)))
    return is_counting or (steps in ({1}, {-1}) and all(number in _YEARS for number in numbers))


def _is_undecoded(cell: str) -> bool:
    return cell != cell.encode(errors="replace").decode()


def _distinct(cells: Row) -> tuple[str, ...]:
    """A name that is made up never takes one that the file uses."""
    names: dict[str, None] = {}
    used = set(cells)
    suffixes: dict[str, int] = {}
    for number, cell in enumerate(cells, 1):
        name = stem = cell or f"column_{number}"
        while name in names or (name != cell and name in used):
            suffixes[stem] = suffixes.get(stem, 1) + 1
            name = f"{stem}_{suffixes[stem]}"
        names[name] = None
    return tuple(names)
