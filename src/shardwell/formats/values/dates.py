"""Dates and times of day, rewritten as ISO 8601."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwell.batches.buffers import from_numpy, from_words, unpack_booleans, view_values
from shardwell.formats.values.spelling import KINDS, Spelling, all_match, any_match, cast_or_none, word

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH_NAME = (
    "(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _MONTH = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d{1,9})?)?"
    r"\p{Zs}?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?"
)
_ORDERS = {
    "ymd": f"YEAR[-/.]{_MONTH}[-/.]{_DAY}",
    "dmy": f"{_DAY}[-/.]{_MONTH}[-/.]YEAR",
    "mdy": f"{_MONTH}[-/.]{_DAY}[-/.]YEAR",
    "day, month name": rf"{_WEEKDAY}{_DAY}(?:st|nd|rd|th|\.)?[- ]{_MONTH_NAME}(?:-|,? )YEAR",
    "month name, day": f"{_WEEKDAY}{_MONTH_NAME} {_DAY}(?:st|nd|rd|th)?,? YEAR",
}
SHORT = ", two-digit year"
# As in POSIX.
_FIRST_SHORT_YEAR = 1969


def iso_kinds(strings: pa.Array) -> frozenset[str]:
    """A coarser kind leaves a finer one possible, if that has the range."""
    kinds = ["date", "us", "ns", "us UTC", "ns UTC"]
    for index, kind in enumerate(kinds):
        if cast_or_none(strings[:16], KINDS[kind]) is not None and (times := cast_or_none(strings, KINDS[kind])):
            finer = (each for each in kinds[index:] if ("UTC" in each) == ("UTC" in kind))
            return frozenset(each for each in finer if cast_or_none(times, KINDS[each]) is not None)
    return frozenset()


def _rewrite(pattern: str, is_short: bool, strings: pa.Array) -> pa.Array | None:
    found = pc.extract_regex(strings, f"(?i)^{pattern}{_TIME}$")
    if found.null_count > strings.null_count:
        return None
    part = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
    if is_short:
        part["year"] = _as_digits((_as_numbers(part["year"]) - _FIRST_SHORT_YEAR) % 100 + _FIRST_SHORT_YEAR)
    if _MONTH_NAME in pattern:
        index = pc.index_in(pc.ascii_lower(pc.utf8_slice_codeunits(part["month"], 0, 3)), from_words(_MONTHS))
        part["month"] = _as_digits(view_values(index, np.int32) + 1)
    date = _join("-", part["year"], _two_digits(part["month"]), _two_digits(part["day"]))
    if all_match(part["hour"], ""):
        return date
    if any_match(part["half"], ".+"):
        hours, halves = _as_numbers(part["hour"]), pc.ascii_lower(part["half"])
        am, pm = (unpack_booleans(pc.equal(halves, word(half))) for half in ("am", "pm"))
        if ((am | pm) & (hours > 12)).any():
            return None
        part["hour"] = _as_digits(np.where(am | pm, hours % 12 + 12 * pm, hours))
    time = _join(":", *(_two_digits(part[name]) for name in ("hour", "minute", "second")))
    zone = pc.replace_substring_regex(part["zone"], "^[a-zA-Z]+$", "Z")
    return _join("", date, word("T"), time, part["fraction"], zone)


def _join(between: str, *parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, word(between))


def _two_digits(digits: pa.Array) -> pa.Array:
    return pc.ascii_lpad(digits, 2, "0")


def _as_numbers(digits: pa.Array) -> np.ndarray:
    return view_values(_two_digits(digits).cast(pa.int32()), np.int32)


def _as_digits(numbers: np.ndarray) -> pa.Array:
    return from_numpy(numbers).cast(pa.string())


DATES = [
    Spelling(name + SHORT * is_short, functools.partial(_rewrite, pattern, is_short), iso_kinds)
    for is_short in (False, True)
    for name, order in _ORDERS.items()
    for pattern in [order.replace("YEAR", r"(?P<year>\d\d)" if is_short else r"(?P<year>\d{4})")]
]
