"""Which of how many training processes this is."""

import os
import sys
from dataclasses import dataclass
from typing import Self

from shardwell.arguments import whole_number
from shardwell.errors import ArgumentError


@dataclass(frozen=True)
class Ranks:
    rank: int
    world_size: int

    @classmethod
    def given(cls, rank: object, world_size: object) -> Self | None:
        if rank is None and world_size is None:
            return None
        if world_size is None or (rank is None and world_size != 1):
            raise ArgumentError("rank and world_size go together. Pass both, or neither to have them detected.")
        ranks = cls(whole_number("rank", rank or 0), whole_number("world_size", world_size, least=1))
        if ranks.rank >= ranks.world_size:
            raise ArgumentError(f"rank must be below world_size; got rank {rank} of {world_size}.")
        return ranks

    @classmethod
    def of_process_group(cls) -> Self | None:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return None

    @classmethod
    def of_environment(cls) -> Self:
        rank, world_size = os.environ.get("RANK", "").strip(), os.environ.get("WORLD_SIZE", "").strip() or "1"
        if world_size == "1":
            return cls(0, 1)
        if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
            raise ArgumentError(
                f"the environment has RANK={rank!r} and WORLD_SIZE={world_size!r}, which name no rank. "
                "Set both, set up the process group first, or pass rank= and world_size=."
            )
        return cls(int(rank), int(world_size))
