"""Sizes a test so that a whole search fits in a number of simulations."""

import math

import numpy as np

from .._core.parameters import Parameters
from .._core.ranks import least_m
from .._statistics.simulated_score import SimulatedScore
from .._test.calls import replace
from .._test.evaluation import sizes_of
from .._test.rank_test import RankTest
from .._verbs.landscape import START_SHARE

# Ranks for the estimate, and for each end with the smallest test and with the full one. A noisy
# test has spurs that widen intervals far more than a short search does, so the test comes first.
_FOR_ESTIMATE, _LEAST_PER_END, _FULL_PER_END = 5, 2.5, 8
# Without a guide, the estimate and the region's shape take many more.
_UNGUIDED_FACTOR = 10
# The test is scaled down in these steps, to a tenth of its size. Smaller ones are mostly noise.
_SHARES = np.geomspace(1, 0.1, 24)
_LEAST_PILOT = 16


def within_budget(
    test: RankTest, theta: Parameters, ends: int, level: float, budget: int, keep_m: bool
) -> RankTest:
    """The largest version of the test that leaves enough ranks for the search."""
    statistic, sizes = test.statistic, sizes_of(test, theta)
    guided, unit = isinstance(statistic, SimulatedScore), least_m(level)
    pilot, needed = statistic.cost(sizes).pilot, 0
    for share in _SHARES:
        m = test.m if keep_m else unit * max(1, round(share * test.m / unit))
        if isinstance(test.statistic, SimulatedScore) and test.statistic.pilot is None:
            small = max(_LEAST_PILOT, round(share * pilot))
            statistic = SimulatedScore(test.statistic.summary, test.statistic.lags, pilot=small)
        per_end = _LEAST_PER_END + (_FULL_PER_END - _LEAST_PER_END) * share**2
        ranks = (per_end * ends + _FOR_ESTIMATE) * (1 if guided else _UNGUIDED_FACTOR)
        cost = m + statistic.cost(sizes._replace(m=m)).simulations
        needed = math.ceil(round(ranks) * cost / (1 - START_SHARE))
        if needed <= budget:
            return replace(test, statistic=statistic, m=m)
    raise ValueError(
        f"A budget of {budget:,} simulations is too small for this problem. "
        f"The least that works is {needed:,}."
    )
