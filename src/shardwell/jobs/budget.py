"""Divides `memory` among workers."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from shardwell.arguments import whole_number
from shardwell.batches.pace import Pace
from shardwell.errors import ArgumentError
from shardwell.jobs.footprint import Footprint
from shardwell.units import GIB, KIB, MIB, ceil_div, format_bytes, parse_bytes

# A worker holds up to three blocks at once (gathered, joined, reordered); the fourth is the allocator's slack.
BLOCKS_PER_WORKER = 4
LEAST_BLOCK_BYTES = 256 * KIB
# With less than this, another worker costs more in small fragments than it brings.
USEFUL_BLOCK_BYTES = 2 * MIB
# Keeps a block's strings within 32-bit offsets.
_MOST_BLOCK_BYTES = GIB
_CHUNK_BYTES = 4 * MIB
_CGROUP_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Share:
    """What each worker of a stage may use."""

    workers: int
    block_bytes: int
    footprint: Footprint

    def pace(self) -> Pace:
        return Pace(min(_CHUNK_BYTES, self.block_bytes // 4), self.footprint.wide_row_bytes)


@dataclass(frozen=True)
class Budget:
    memory: int
    workers: int

    @classmethod
    def of(cls, memory: object, workers: object) -> Self:
        return cls(
            available_memory() // 4 if memory is None else parse_bytes("memory", memory),
            usable_cores() if workers is None else max(1, whole_number("workers", workers)),
        )

    def less(self, held_bytes: int) -> Self:
        return replace(self, memory=self.memory - held_bytes)

    def share(self, footprint: Footprint) -> Share:
        """Concurrency falls first; then an error states the minimum."""
        least_block = max(LEAST_BLOCK_BYTES, footprint.least_block_bytes, int(2 * footprint.wide_row_bytes))
        self.require(footprint.reader_bytes + BLOCKS_PER_WORKER * least_block, footprint)
        useful = footprint.reader_bytes + BLOCKS_PER_WORKER * max(least_block, USEFUL_BLOCK_BYTES)
        workers = max(1, min(self.workers, self.memory // useful))
        block_bytes = (self.memory // workers - footprint.reader_bytes) // BLOCKS_PER_WORKER
        return Share(workers, min(block_bytes, _MOST_BLOCK_BYTES), footprint)

    def require(self, minimum: int, footprint: Footprint) -> None:
        if self.memory < minimum:
            raise ArgumentError(
                f"memory is {format_bytes(self.memory)}, too small even for one worker: a row takes about "
                f"{format_bytes(footprint.wide_row_bytes)} and a reader {format_bytes(footprint.reader_bytes)}.\n"
                f'The minimum is memory="{ceil_div(minimum, 10**6)}MB".'
            )


def usable_cores() -> int:
    """Respects CPU affinity and a container's quota."""
    import loky

    return int(loky.cpu_count())


def available_memory() -> int:
    import psutil

    limits = [int(psutil.virtual_memory().available)]
    for path in _CGROUP_FILES:
        with contextlib.suppress(OSError, ValueError):  # No container, or no limit on it.
            limits.append(int(Path(path).read_text()))
    return min(limits)
