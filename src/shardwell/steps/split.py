"""Cuts the space of keys into the shares of a split."""

import itertools
import math
from collections.abc import Mapping
from fractions import Fraction
from numbers import Real

from shardwell.batches.ids import KEY_SPACE, Hasher
from shardwell.errors import ArgumentError
from shardwell.steps.keys import KeepKeys


def split_steps(fractions: object, hasher: Hasher, by: str | None) -> dict[str, KeepKeys]:
    if not (
        isinstance(fractions, Mapping)
        and all(isinstance(share, Real) and float(share) >= 0 for share in fractions.values())
        and math.isclose(sum(fractions.values()), 1, abs_tol=1e-6)
    ):
        raise ArgumentError(
            f'split takes shares that add up to 1, such as {{"train": 0.9, "valid": 0.1}}; got {fractions!r}.'
        )
    sums = list(itertools.accumulate((Fraction(float(share)) for share in fractions.values()), initial=Fraction(0)))
    edges = [int(KEY_SPACE * each / sums[-1]) for each in sums]
    return {
        name: KeepKeys(hasher, *limits, by) for name, limits in zip(fractions, itertools.pairwise(edges), strict=True)
    }
