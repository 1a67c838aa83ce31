"""Sizes a test so that a whole search fits in a number of simulations."""

import math
from collections.abc import Iterator

import numpy as np

from .._core.ranks import least_m
from .._learning.learned import LEAST_SIMULATIONS
from .._ranking.ranker import Ranker
from .landscape import START_SHARE

# Ranks for the estimate, and for each end with the smallest test and with the full one. A noisy
# test has spurs that widen intervals far more than a short search does, so the test comes first.
_FOR_ESTIMATE = 5
_LEAST_PER_END = 2.5
_FULL_PER_END = 8
# Without a guide, the estimate and the region's shape take many more.
_UNGUIDED_FACTOR = 10
# The share of a budget, beyond the least that works, that learning may take.
_LEARNING_SHARE = 0.25
# The test is scaled down in these steps, to a tenth of its size. Smaller ones are mostly noise.
_SHARES = np.geomspace(1, 0.1, 24)


def _sizes(ranker: Ranker, ends: int, level: float, keep_m: bool) -> Iterator[tuple[int, int, int]]:
    """Ever smaller tests: each one's m and pilot, and the simulations that a search of it needs."""
    full_pilot = ranker.statistic.cost(ranker.sizes).pilot
    unit = least_m(level)
    for share in _SHARES:
        m = ranker.m if keep_m else unit * max(1, round(share * ranker.m / unit))
        pilot = round(share * full_pilot)
        smaller = ranker.varied(m=m, statistic=ranker.statistic.with_pilot(pilot))
        per_end = _LEAST_PER_END + (_FULL_PER_END - _LEAST_PER_END) * share**2
        ranks = (per_end * ends + _FOR_ESTIMATE) * (
            1 if ranker.statistic.guided else _UNGUIDED_FACTOR
        )
        yield m, pilot, math.ceil(round(ranks) * smaller.simulations_per_rank / (1 - START_SHARE))


def allowance(ranker: Ranker, ends: int, level: float, budget: int, keep_m: bool) -> int:
    """What a statistic that has learned nothing yet may spend on it."""
    *_, (_, _, needed) = _sizes(ranker, ends, level, keep_m)
    learning = LEAST_SIMULATIONS * ranker.statistic.guided
    needed += ranker.spent + learning
    if needed > budget:
        raise ValueError(
            f"A budget of {budget:,} simulations is too small for this problem. "
            f"The least that works is {needed:,}."
        )
    return learning + int(_LEARNING_SHARE * (budget - needed))


def affordable_size(
    ranker: Ranker, ends: int, level: float, budget: int, keep_m: bool
) -> tuple[int, int]:
    """The m and the pilot that leave enough ranks for the search, or else the smallest."""
    sizes = list(_sizes(ranker, ends, level, keep_m))
    return next((size for size in sizes if size[2] + ranker.spent <= budget), sizes[-1])[:2]
