"""How many simulations a search takes, and a test that is small enough for a budget."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._core.ranks import least_m
from .._learning.learned import LEAST_SIMULATIONS
from .._ranking.dealing import pool_size
from .._ranking.ranker import Ranker
from .sketcher import SCREEN_SHARE

# With no budget, a run takes at most this many for each interval, and as many again for the
# estimate. A larger m than this raises the cap in proportion.
_CAP = 250_000
_CAPPED_M = 1000
# Probes for the estimate and for each interval: with the smallest test, and with the full one. A
# noisy test widens intervals more than a short search does, so the test comes first.
_FOR_ESTIMATE = (2, 4)
_PER_INTERVAL = (2.5, 10)
# Without a guide, the estimate and the region's shape take many more.
_UNGUIDED_FACTOR = 12
# The starts need this many simulations for two parameters, and more than in proportion for more.
_LEAST_SCREEN = 52
_SCREEN_POWER = 1.5
# The share of a budget, beyond the least that works, that learning may take.
_LEARNING_SHARE = 0.25
# A test that deals its data sets from a pool starts at about this share of the usual size.
_DEALT_SHARE = 0.1
# The test is scaled down in these steps.
_SHARES = np.geomspace(1, 0.01, 60)
# m falls a little more slowly, since the cut of a small m is at the mercy of one outlier.
_M_POWER = 0.85
# A pilot of few data sets is noisy however many rows they have, so it is the last thing to go.
_KEPT_PILOT = 24
_PILOT_PER_SHARE = 500


class Size(NamedTuple):
    m: int
    pilot: int
    pool: int
    # Of the full size.
    share: float

    def applied_to(self, ranker: Ranker) -> Ranker:
        statistic = ranker.statistic.with_pilot(self.pilot)
        return ranker.varied(m=self.m, pool=self.pool, statistic=statistic)


def default_cap(ranker: Ranker, intervals: int) -> int:
    return (intervals + 1) * _CAP * max(ranker.m, _CAPPED_M) // _CAPPED_M


def usual_simulations(ranker: Ranker, intervals: int, share: float = 1.0) -> int:
    """Of a search with this test, which is that share of the full size."""
    share *= _DEALT_SHARE if ranker.pool else 1
    ends = np.sqrt(_SHARES[[-1, 0]])
    estimate, each = (np.interp(share**0.5, ends, x) for x in (_FOR_ESTIMATE, _PER_INTERVAL))
    probes = round(estimate + each * intervals) * (
        1 if ranker.statistic.guided else _UNGUIDED_FACTOR
    )
    total = probes * ranker.simulations_per_rank / (1 - SCREEN_SHARE)
    return math.ceil(
        max(total, _LEAST_SCREEN * max(ranker.example.size - 1, 1) ** _SCREEN_POWER / SCREEN_SHARE)
    )


def _sizes(
    ranker: Ranker, intervals: int, level: float, keep_m: bool
) -> Iterator[tuple[Size, int]]:
    """Ever smaller tests, each with the simulations that a search of it needs."""
    full_pilot = ranker.statistic.cost(ranker.sizes).pilot
    unit = least_m(level)
    for share in _SHARES:
        m = (
            ranker.m
            if keep_m or ranker.pool
            else unit * max(1, round(share**_M_POWER * ranker.m / unit))
        )
        pool = (
            pool_size(ranker.sizes.n, m, ranker.checks.value.success, share) if ranker.pool else 0
        )
        kept = min(_PILOT_PER_SHARE * share, _KEPT_PILOT, full_pilot)
        size = Size(m, round(max(share * full_pilot, kept)), pool, share)
        yield size, usual_simulations(size.applied_to(ranker), intervals, share)


def allowance(ranker: Ranker, intervals: int, level: float, budget: int, keep_m: bool) -> int:
    """What a statistic that has learned nothing yet may spend on it."""
    *_, (_, least) = _sizes(ranker, intervals, level, keep_m)
    learning = LEAST_SIMULATIONS * (ranker.statistic.guided and not ranker.pool)
    needed = least + ranker.spent + learning
    if needed > budget:
        raise ValueError(
            f"A budget of {budget:,} simulations is too small for this problem. "
            f"The least that works is {needed:,}."
        )
    return learning + int(_LEARNING_SHARE * (budget - needed))


def affordable_size(
    ranker: Ranker, intervals: int, level: float, budget: int, keep_m: bool
) -> Size:
    """The largest that leaves enough probes for the search, or else the smallest."""
    sizes = list(_sizes(ranker, intervals, level, keep_m))
    return next((size for size, needed in sizes if needed + ranker.spent <= budget), sizes[-1][0])
