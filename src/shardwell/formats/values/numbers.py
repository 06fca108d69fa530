"""Numbers. What would lose something as one, such as 01234 or a telephone number, is none."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwell.batches.buffers import view_values
from shardwell.formats.values.spelling import KINDS, Spelling, all_match, any_match, cast_or_none

EXACT_IN_FLOAT = 2**53
_SPACES = "[ '\u00a0\u202f\u2009\u2019]"
_TELEPHONE = r"\+[\d ]{7,}"
_ADDRESS = r"\d{1,3}(\.[12]\d\d){3}"
_NOT_FINITE = r"(?i:nan|inf|infinity)"


def plain_kinds(strings: pa.Array) -> frozenset[str]:
    """For numbers as programs write them. Takes no nulls, and uses no pattern in the usual case."""
    codes = np.frombuffer(strings.buffers()[2] or b"", np.uint8)
    offsets = np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1, 4 * strings.offset)
    if not len(codes) or not _begin_plainly(codes, offsets):
        return frozenset()
    # A failing cast is slow, so a glance decides which to try.
    if cast_or_none(strings[:16], pa.int64()) is not None and (whole := cast_or_none(strings, pa.int64())) is not None:
        values = view_values(whole, np.int64)
        least, greatest = int(values.min()), int(values.max())
        unsigned = ["uint64"] * (least >= 0)
        return frozenset(["int64", "digits38", *unsigned, *["float64"] * (max(greatest, -least) <= EXACT_IN_FLOAT)])
    if (floats := cast_or_none(strings, pa.float64())) is None:
        return frozenset()
    sizes = np.abs(view_values(floats, np.float64))
    if sizes.max() < EXACT_IN_FLOAT:
        return frozenset(["float64"])
    if all_match(strings, r"-?\d+"):
        return frozenset(kind for kind in ("uint64", "digits38") if _holds(kind, strings))
    integers = pc.filter(strings, pc.match_substring_regex(strings, r"^-?\d{16,}$")).to_pylist()
    named = pc.match_substring_regex(strings, f"^-?{_NOT_FINITE}$").true_count
    is_exact = all(len(each) < 18 and abs(int(each)) <= EXACT_IN_FLOAT for each in integers)
    return frozenset(["float64"] if is_exact and named == np.count_nonzero(~np.isfinite(sizes)) else [])


def _holds(kind: str, integers: pa.Array) -> bool:
    return all_match(integers, r"-?\d{1,38}") and cast_or_none(integers, KINDS[kind]) is not None


def _begin_plainly(codes: np.ndarray, offsets: np.ndarray) -> bool:
    """With no plus sign, and no zero before another digit or an x."""
    first = codes.take(offsets[:-1], mode="clip")
    if (first == ord("+")).any():
        return False
    starts = offsets[:-1] + (first == ord("-"))
    second = codes.take(starts + 1, mode="clip")
    continues = (starts + 1 < offsets[1:]) & (second != ord(".")) & (second | 32 != ord("e"))
    return not (continues & (codes.take(starts, mode="clip") == ord("0"))).any()


def _rewrite(point: str, group: str, strings: pa.Array) -> pa.Array | None:
    grouped = rf"[1-9]\d{{0,2}}(\{group}\d{{3}})+|[1-9]\d{{0,2}}({_SPACES}\d{{3}})+|[1-9]\d?(,\d\d)+\{group}\d{{3}}"
    number = rf"((\d+|{grouped})(\{point}\d*)?|\{point}\d+)([eE][-+]?\d+)?"
    if not all_match(strings, f"[-+\u2212]?({number}|{_NOT_FINITE})") or any_match(strings, f"{_TELEPHONE}|{_ADDRESS}"):
        return None
    strings = pc.replace_substring(pc.replace_substring(strings, group, ""), point, ".")
    if any_match(strings, f"[+\u2212].*|.*{_SPACES}.*"):
        strings = pc.replace_substring(pc.replace_substring_regex(strings, rf"^\+|{_SPACES}", ""), "\u2212", "-")
    return strings


POINT = Spelling("decimal point", functools.partial(_rewrite, ".", ","), plain_kinds)
COMMA = Spelling("decimal comma", functools.partial(_rewrite, ",", "."), plain_kinds)
