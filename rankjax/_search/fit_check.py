"""Whether the model can produce the data, whatever statistic the intervals came from."""

from typing import NamedTuple

from .._core.ranks import Band, plain_p_value
from .._core.trees import replace
from .._statistics.simulated_score import SimulatedScore
from .budget import default_cap
from .pieces import MISFIT_LEVEL, Pieces
from .search import Search

# Where the default statistic stands in, its search counts a theta as fitting at this level.
_LEVEL = 0.95


class FitCheck(NamedTuple):
    p_value: float | None
    # Why there is no p-value, as the rest of a sentence.
    excuse: str = ""
    # Beyond those of the survey.
    simulations: int = 0


def check_fit(pieces: Pieces, lags: int, may_simulate: bool) -> FitCheck:
    """The rank of the misfit at the estimate. `lags` are the simulator's own.

    A score, or a statistic of the user's own, may be small at its estimate for any data. The
    default statistic then makes the check, at an estimate of its own, so that a poor estimate is
    not taken for a poor model.
    """
    search = pieces.search
    ranker = search.ranker
    if ranker.statistic.sees_misfit:
        if not ranker.statistic.leaves_misfit(ranker.sizes):
            return FitCheck(None, "the parameters use up all the features")
        p_value = plain_p_value(pieces.estimate.verdict.fit_p_value)
        if p_value <= MISFIT_LEVEL and not pieces.has_best_fit:
            return FitCheck(
                None, "the simulations ran out before a good fit was found or ruled out"
            )
        return FitCheck(p_value)
    if not may_simulate:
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
    default = default if known.explored else default.informed(search.chart.theta)
    learning = default.spent - ranker.spent
    band = Band.of(default.m, _LEVEL)
    second = Pieces(Search(default, search.chart, band, budget=default_cap(default, 0) - learning))
    second.find(pieces.estimate.u, all_pieces=False)
    spent = second.search.simulations + learning
    return FitCheck(plain_p_value(second.estimate.verdict.fit_p_value), simulations=spent)
