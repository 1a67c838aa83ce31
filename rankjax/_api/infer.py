"""The main job."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree

from .._core.keys import KeyLike
from .._core.limits import check_count
from .._core.ranks import Band
from .._core.terminal import metered
from .._data.checks import Missing
from .._ranking.given import starting_point
from .._ranking.rank_test import RankTest, chosen_statistic
from .._reports.inference import Inference
from .._reports.notes import write_notes
from .._search.budget import affordable_size, allowance
from .._search.dependence import find_dependence
from .._search.fit_check import check_fit
from .._search.intervals import find_intervals
from .._search.survey import survey
from .._search.trail import Trail
from .._simulators.base import SimulatorLike
from .._simulators.connect import stated_lags
from .._space.bounds import BoundsLike
from .._space.parameters import Parameters
from .._space.quantity import named_quantities
from .._statistics.base import AbstractStatistic

# For the progress bar, until the size of the problem is known.
_FIRST_GUESS = 30_000


def infer(
    simulate: SimulatorLike,
    data: Any,
    bounds: BoundsLike | None,
    *,
    key: KeyLike,
    level: float = 0.95,
    statistic: AbstractStatistic | None = None,
    m: int | None = None,
    init: PyTree | None = None,
    derived: Mapping[str, Callable[[PyTree], Any]] | None = None,
    budget: int | None = None,
    missing: Missing | None = None,
    iid: bool = False,
) -> Inference:
    """An estimate and an interval for each parameter, and a check of the model's fit.

    Each interval inverts an exact test, so it covers at least as often as the level, at any n,
    provided that the model is right and was chosen without these data.

    Args:
        simulate, data, bounds, key, statistic, m, missing, iid: As for `RankTest`. Bounds may be
            wide.
        init: A start. With it, bounds may be infinite or `None`.
        derived: Further names, each with a scalar function of theta.
        budget: The most data sets to simulate. A smaller one gives wider intervals. By default
            the cap is 250,000 for each interval, and as many again for the estimate.

    >>> result = rj.infer(rj.models.Exponential(), [3, 12, 4, 1, 7], {"rate": (1e-3, 10)}, key=0)
    >>> result.estimate["rate"] in result.intervals["rate"]
    True
    """
    began = time.perf_counter()
    if budget is not None:
        budget = check_count("budget", budget, 1)
        # Nothing is learned until the budget is known to be enough.
        statistic = chosen_statistic(statistic, simulate).with_allowance(0)
    with metered(budget or _FIRST_GUESS, most=budget or np.inf):
        test = RankTest(
            simulate, data, bounds, key=key, statistic=statistic, m=m, missing=missing, iid=iid
        )
        Band.of(test.m, level)
        theta = starting_point(test, init)
        quantities = named_quantities(theta, derived)
        if budget is not None:
            test = _within_budget(test, theta, len(quantities), level, budget, keep_m=m is not None)
        ranker = test.ranker(theta)
        band = Band.of(test.m, level)
        with survey(
            ranker,
            theta,
            band,
            list(quantities.values()),
            is_start=init is not None,
            forgive=True,
            budget=budget,
        ) as pieces:
            intervals = dict(zip(quantities, find_intervals(pieces, len(quantities)), strict=True))
            fit = check_fit(pieces, stated_lags(simulate), may_simulate=budget is None)
            dependence = find_dependence(pieces)
            notes = write_notes(pieces, intervals, fit.p_value, dependence)
    search = pieces.search
    u = pieces.estimate.u
    return Inference(
        estimate={
            name: float(search.target(j).values(u[None])[0]) for j, name in enumerate(quantities)
        },
        intervals=intervals,
        theta=theta.result(search.chart.to_x(u), ranker.place(theta)),
        level=band.attained,
        fit_p_value=fit.p_value,
        fit_excuse=fit.excuse,
        dependent=dependence is not None,
        notes=notes,
        simulations=ranker.spent + search.simulations + fit.simulations,
        seconds=time.perf_counter() - began,
        test=test,
        trail=Trail.of(test, pieces, quantities, budget),
    )


def _within_budget(
    test: RankTest, theta: Parameters, names: int, level: float, budget: int, keep_m: bool
) -> RankTest:
    """The largest version of the test that the search can afford."""
    ranker = test.ranker(theta)
    allowed = allowance(ranker, names, level, budget, keep_m)
    ranker = ranker.varied(statistic=ranker.statistic.with_allowance(allowed)).informed(theta)
    size = affordable_size(ranker, names, level, budget, keep_m)
    return test.changed(
        lambda _: size.applied_to(ranker),
        m=size.m,
        statistic=test.statistic.with_allowance(allowed).with_pilot(size.pilot),
    )
