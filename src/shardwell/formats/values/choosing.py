"""Chooses one reading for each column, from the evidence of all files. What stays ambiguous stays text."""

import functools
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardwell.batches.types import is_text
from shardwell.errors import ShardwellError
from shardwell.formats.text.options import Options
from shardwell.formats.values.dates import SHORT
from shardwell.formats.values.evidence import SPELLINGS, T_F, YES_NO, Evidence, Reading
from shardwell.formats.values.numbers import COMMA, POINT
from shardwell.formats.values.spelling import KINDS

_NOTATIONS = {POINT.name: ".", COMMA.name: ","}
# A column of "NO" is Norway, and one of "F" no boolean.
_NEEDED_SIGNS = {YES_NO.name: {"yes"}, T_F.name: {"t", "f"}}
_ORDERS = ("dmy", "mdy", "ymd")


class Table(NamedTuple):
    sep: str
    columns: Mapping[str, Evidence]


def choose_readings(tables: Sequence[Table], options: Options) -> tuple[list[dict[str, Reading]], list[str]]:
    """The readings of each file's columns, and notices."""
    notices: dict[str, str] = {}
    spellings: list[dict[str, str | None]] = []
    for sep, columns in _pooled(tables):
        habits = {_habit(evidence, sep) for evidence in columns.values()}
        spellings.append({})
        for name, evidence in columns.items():
            possible = _possible(evidence, habits, sep, options) if options.infer_types or name in options.types else []
            is_clear = len(possible) == 1 and (options.date_order or SHORT not in possible[0])
            spellings[-1][name] = possible[0] if is_clear else None
            if name in options.types and is_text(options.types[name]):
                continue
            if possible and not is_clear:
                notices[name] = _ambiguity(name, possible, is_declared=name in options.types)
            elif sep != ";" and not options.decimal and _may_be_lists(possible, evidence):
                fix = f'schema={{"{name}": "string"}}'
                notices[name] = f'Column "{name}" is read with decimal commas. If it holds lists, pass {fix}.'
    kinds: dict[str, frozenset[str]] = {}
    for table, chosen in zip(tables, spellings, strict=True):
        for name, evidence in table.columns.items():
            if evidence.fits is not None:
                own = evidence.fits.get(chosen[name] or "", frozenset())
                kinds[name] = kinds.get(name, own) & own
    if options.infer_types:
        notices = _odd_cells(tables, options) | notices
    best = {name: next((kind for kind in KINDS if kind in each), None) for name, each in kinds.items()}
    readings = [
        {
            name: Reading(
                chosen[name], kind, evidence.is_plain and (chosen[name] != COMMA.name or not evidence.signs & {"."})
            )
            if (kind := best.get(name))
            else Reading()
            for name, evidence in table.columns.items()
        }
        for table, chosen in zip(tables, spellings, strict=True)
    ]
    return readings, list(notices.values())


def _odd_cells(tables: Sequence[Table], options: Options) -> dict[str, str]:
    """A total, a unit or a typing error turns a whole column into text, and is hard to find."""
    merged: dict[str, Evidence] = defaultdict(Evidence)
    for table in tables:
        for name, evidence in table.columns.items():
            merged[name] &= evidence
    return {
        name: f'Column "{name}" stays text because of cells such as "{evidence.odd_cell}".'
        for name, evidence in merged.items()
        if evidence.odd_cell and "typed" in evidence.signs and name not in options.types
    }


def _pooled(tables: Sequence[Table]) -> list[Table]:
    """Files with one separator are taken to share their spellings, unless they contradict each other."""
    groups: dict[tuple[str, str], list[Evidence]] = defaultdict(list)
    for sep, columns in tables:
        for name, evidence in columns.items():
            groups[sep, name].append(evidence)
    pooled = {key: functools.reduce(operator.and_, each) for key, each in groups.items()}
    return [
        Table(sep, {name: pooled[sep, name] if pooled[sep, name].fits else own for name, own in columns.items()})
        for sep, columns in tables
    ]


def _habit(evidence: Evidence, sep: str) -> str | None:
    """The decimal mark that a column proves, and that may settle its neighbours."""
    proven = [name for name in _NOTATIONS if name in (evidence.fits or ())]
    return proven[0] if len(proven) == 1 and (sep == ";" or not _may_be_lists(proven, evidence)) else None


def _may_be_lists(possible: list[str], evidence: Evidence) -> bool:
    """Labels such as "8,20"."""
    return possible == [COMMA.name] and "." not in evidence.signs


def _possible(evidence: Evidence, habits: set[str | None], sep: str, options: Options) -> list[str]:
    possible = [name for name in SPELLINGS if name in (evidence.fits or ())]
    if possible and not evidence.signs >= _NEEDED_SIGNS.get(possible[0], set()):
        return []
    if possible and possible[0] in _NOTATIONS:
        return _notations(possible, evidence, habits, sep, options.decimal)
    orders = [name.removesuffix(SHORT) for name in possible]
    if options.date_order and orders and orders[0] in _ORDERS and possible != ["ymd"]:
        return [name for name, order in zip(possible, orders, strict=True) if order == options.date_order]
    return possible


def _notations(
    possible: list[str], evidence: Evidence, habits: set[str | None], sep: str, decimal: str | None
) -> list[str]:
    marks = evidence.signs & {".", ","}
    if decimal:
        return [name for name in possible if _NOTATIONS[name] == decimal]
    if not marks:
        return possible if " " in evidence.signs else possible[:1]  # "555 123 456" may be a telephone's.
    if _may_be_lists(possible, evidence) and sep == ",":
        return list(_NOTATIONS)
    if len(possible) == 1:
        return possible
    if len(proven := [name for name in _NOTATIONS if name in habits]) == 1:
        return proven
    return [POINT.name] if marks == {"."} and sep != ";" and not proven else possible


def _ambiguity(column: str, possible: list[str], *, is_declared: bool) -> str:
    if possible[0] in _NOTATIONS:
        cause, fix = "its digits and separators can be read in more than one way", 'decimal="." or decimal=","'
    elif SHORT in possible[0]:
        cause, fix = "its dates have two-digit years", 'date_order="dmy", date_order="mdy" or date_order="ymd"'
    else:
        cause, fix = "day and month cannot be told apart", 'date_order="dmy" or date_order="mdy"'
    if is_declared:
        raise ShardwellError(f'column "{column}" cannot be read as its declared type, as {cause}.\nPass {fix}.')
    return f'Column "{column}" stays text, as {cause}. Pass {fix} to read it.'
