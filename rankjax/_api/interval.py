"""The interval for one quantity."""

from jaxtyping import PyTree

from .._core.ranks import Band
from .._ranking.given import starting_point
from .._ranking.rank_test import RankTest
from .._search.intervals import Interval, find_intervals
from .._search.survey import survey
from .._space.quantity import Of, Quantity


def interval(
    test: RankTest, of: Of, *, level: float = 0.95, init: PyTree | None = None
) -> Interval:
    """The interval for a parameter's name, or for a scalar function of theta.

    It holds every value at which `test.aimed(of)` accepts, in all the pieces of that region that
    the search finds, so it covers at least as often as the level. With the default statistic it
    also holds the values that only the model's overall misfit would have ruled out.

    >>> test = rj.RankTest(rj.models.Exponential(), [3, 12, 4, 1, 7], {"rate": (1e-3, 10)}, key=0)
    >>> 5.4 in rj.interval(test, lambda theta: 1 / theta["rate"])
    True
    """
    band = Band.of(test.m, level)
    theta = starting_point(test, init)
    ranker = test.ranker(theta)
    is_start = init is not None
    with survey(ranker, theta, band, [Quantity(of)], is_start=is_start, forgive=True) as pieces:
        return find_intervals(pieces, 1)[0]
