"""Sizes a test so that a whole search fits in a number of simulations."""

import math

import numpy as np

from .._core.parameters import Parameters
from .._core.ranks import least_m
from .._rank_test import RankTest, replace, sizes_of
from .._statistics.simulated_score import SimulatedScore

# Ranks for each interval end and for the estimate: the fewest that work, and a comfortable number.
_LEAST_PER_END, _AMPLE_PER_END, _FOR_ESTIMATE = 3, 6, 8
# Without a guide, the estimate and the region's shape take many more.
_UNGUIDED_FACTOR = 10
# The test is scaled down in these steps, from its default size.
_SHARES = 0.9 ** np.arange(60)
_LEAST_PILOT = 16


def within_budget(
    test: RankTest, theta: Parameters, ends: int, level: float, budget: int, keep_m: bool
) -> RankTest:
    """The largest version of the test that leaves enough ranks for the search."""
    statistic, sizes = test.statistic, sizes_of(test, theta)
    guided, unit = isinstance(statistic, SimulatedScore), least_m(level)
    pilot, cost = statistic.cost(sizes).pilot, 0

    def needed(per_end: int) -> int:
        ranks = (per_end * ends + _FOR_ESTIMATE) * (1 if guided else _UNGUIDED_FACTOR)
        return math.ceil(1.15 * ranks * cost)  # the rest is for finding a start

    for share in _SHARES:
        m = test.m if keep_m else unit * max(1, round(share * test.m / unit))
        if isinstance(test.statistic, SimulatedScore) and test.statistic.pilot is None:
            small = max(_LEAST_PILOT, round(share * pilot))
            statistic = SimulatedScore(test.statistic.summary, test.statistic.lags, pilot=small)
        cost = m + statistic.cost(sizes._replace(m=m)).simulations
        # Below some five rejected ranks the cut is so noisy that fewer, better tests are narrower.
        if needed(_AMPLE_PER_END if m > 5 * unit else _LEAST_PER_END) <= budget:
            return replace(test, statistic=statistic, m=m)
    raise ValueError(
        f"A budget of {budget:,} simulations is too small for this problem. "
        f"The least that works is {needed(_LEAST_PER_END):,}."
    )
