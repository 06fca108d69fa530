"""Measures what reading costs in memory, by decoding a few real rows."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from shardwell.batches.pace import Pace
from shardwell.jobs.scan import Part
from shardwell.sources.base import Columns, Piece
from shardwell.units import MIB

_PROBE_ROWS = 256
_PROBE_BYTES = MIB


@dataclass(frozen=True)
class Footprint:
    row_bytes: float = 1
    """The mean size of a decoded row."""
    wide_row_bytes: float = 1
    """The same for the piece whose rows are the widest."""
    reader_bytes: int = 0
    """What one open reader holds beside the batches that it yields."""
    least_block_bytes: int = 0
    """The smallest block in which a piece can be read."""


class MeasuredPiece(Piece):
    """A piece that a job made, and whose cost it therefore knows."""

    footprint: Footprint


def measure(parts: Sequence[Part], columns: Columns) -> Footprint:
    """Depends on the data alone, never on workers or memory."""
    if not parts:
        return Footprint()
    if isinstance(parts[0].piece, MeasuredPiece):
        return parts[0].piece.footprint
    ends = list(itertools.accumulate(part.input_rows for part in parts))
    spread = [parts[bisect.bisect_right(ends, ends[-1] * sixth // 6)] for sixth in (1, 3, 5)]
    # The odd rows at a file's end look wide, for their headers, but weigh nothing.
    weighty = sum(part.piece.stored_bytes for part in parts) / len(parts) / 4
    widest = max(
        parts, key=lambda part: (part.piece.stored_bytes >= weighty, part.piece.stored_bytes / part.piece.rows)
    )
    largest = max(parts, key=lambda part: part.piece.stored_bytes)
    probed = {part.piece: part.needs(columns) for part in (*spread, widest, largest)}
    overheads = {piece: piece.overhead(needed) for piece, needed in probed.items()}
    widths = {piece: max(_row_bytes(piece, needed), overheads[piece].row_bytes) for piece, needed in probed.items()}
    return Footprint(
        row_bytes=sum(widths[part.piece] for part in spread) / len(spread),
        wide_row_bytes=max(widths.values()),
        reader_bytes=max(overhead.reader_bytes for overhead in overheads.values()),
    )


def _row_bytes(piece: Piece, columns: Columns) -> float:
    rows = size = 0
    for batch in piece.read(columns, 0, min(piece.rows, _PROBE_ROWS), Pace(_PROBE_BYTES, row_bytes=_PROBE_BYTES)):
        rows += batch.num_rows
        size += batch.nbytes
        if size >= _PROBE_BYTES:
            break
    return size / rows
