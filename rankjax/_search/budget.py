"""How many simulations a search takes, and a test that is small enough for a budget."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._core.ranks import least_m
from .._learning.learned import LEAST_SIMULATIONS
from .._ranking.ranker import Ranker
from .screen import SCREEN_SHARE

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
# The share of a budget, beyond the least that works, that learning may take.
_LEARNING_SHARE = 0.25
# The test is scaled down in these steps.
_SHARES = np.geomspace(1, 0.01, 60)


class Size(NamedTuple):
    m: int
    pilot: int
    # What a search with such a test needs.
    simulations: int


def default_cap(ranker: Ranker, intervals: int) -> int:
    return (intervals + 1) * _CAP * max(ranker.m, _CAPPED_M) // _CAPPED_M


def usual_simulations(ranker: Ranker, intervals: int, share: float = 1.0) -> int:
    """Of a search with this test, which is that share of the full size."""
    estimate, each = (np.interp(share**0.5, (0.1, 1), x) for x in (_FOR_ESTIMATE, _PER_INTERVAL))
    probes = round(estimate + each * intervals) * (
        1 if ranker.statistic.guided else _UNGUIDED_FACTOR
    )
    return math.ceil(probes * ranker.simulations_per_rank / (1 - SCREEN_SHARE))


def _sizes(ranker: Ranker, intervals: int, level: float, keep_m: bool) -> Iterator[Size]:
    """Ever smaller tests."""
    full_pilot = ranker.statistic.cost(ranker.sizes).pilot
    unit = least_m(level)
    for share in _SHARES:
        m = ranker.m if keep_m else unit * max(1, round(share * ranker.m / unit))
        pilot = round(share * full_pilot)
        smaller = ranker.varied(m=m, statistic=ranker.statistic.with_pilot(pilot))
        yield Size(m, pilot, usual_simulations(smaller, intervals, share))


def allowance(ranker: Ranker, intervals: int, level: float, budget: int, keep_m: bool) -> int:
    """What a statistic that has learned nothing yet may spend on it."""
    *_, least = _sizes(ranker, intervals, level, keep_m)
    learning = LEAST_SIMULATIONS * ranker.statistic.guided
    needed = least.simulations + ranker.spent + learning
    if needed > budget:
        raise ValueError(
            f"A budget of {budget:,} simulations is too small for this problem. "
            f"The least that works is {needed:,}."
        )
    return learning + int(_LEARNING_SHARE * (budget - needed))


def affordable_size(
    ranker: Ranker, intervals: int, level: float, budget: int, keep_m: bool
) -> tuple[int, int]:
    """The m and the pilot that leave enough probes for the search, or else the smallest."""
    sizes = list(_sizes(ranker, intervals, level, keep_m))
    size = next((size for size in sizes if size.simulations + ranker.spent <= budget), sizes[-1])
    return size.m, size.pilot
