"""Whether the model can produce the data, whatever statistic the intervals came from."""

from typing import NamedTuple

import numpy as np

from .._core.ranks import Band
from .._core.trees import replace
from .._statistics.simulated_score import SimulatedScore
from .estimate import find_optima
from .landscape import Landscape
from .survey import Survey

# Where the default statistic stands in, its search counts a theta as fitting at this level.
_LEVEL = 0.95


class FitCheck(NamedTuple):
    p_value: float | None
    # Why there is no p-value, as the rest of a sentence.
    excuse: str = ""
    # Beyond those of the survey.
    simulations: int = 0


def check_fit(found: Survey, lags: int) -> FitCheck:
    """The rank of the misfit at the estimate. `lags` are the simulator's own.

    A score, or a statistic of the user's own, may be small at its estimate for any data. The
    default statistic then makes the check, at an estimate of its own, so that a poor estimate is
    not taken for a poor model.
    """
    land = found.land
    ranker = land.ranker
    if ranker.statistic.sees_misfit:
        if not ranker.statistic.leaves_misfit(ranker.sizes):
            return FitCheck(None, "the parameters use up all the features")
        return FitCheck(float(found.estimate.verdict.fit_p_value))
    if np.isfinite(land.budget):
        return FitCheck(
            None, "this statistic may not see misfit, and the budget went to the intervals"
        )
    statistic = SimulatedScore(lags=lags)
    if not (statistic.suits(ranker.sizes) and statistic.leaves_misfit(ranker.sizes)):
        return FitCheck(
            None, "this statistic may not see misfit, and the default does not suit these data"
        )
    known = ranker.statistic.knowledge
    default = ranker.varied(statistic=replace(statistic, learned=known), m=statistic.default_m)
    default = default if known.explored else default.informed(land.chart.theta)
    second = Landscape(default, land.chart, Band.of(default.m, _LEVEL))
    best = find_optima(second, found.estimate.u, everywhere=False)[0]
    spent = second.simulations + default.spent - ranker.spent
    return FitCheck(float(best.verdict.fit_p_value), simulations=spent)
