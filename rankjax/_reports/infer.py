"""The main job."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree

from .._core.bounds import BoundsLike
from .._core.data import column_names
from .._core.keys import KeyLike
from .._core.limits import check_count
from .._core.quantity import Quantity
from .._core.ranks import Band
from .._simulators.program import Simulator
from .._statistics.base import AbstractStatistic
from .._statistics.simulated_score import SimulatedScore
from .._test.evaluation import sizes_of
from .._test.rank_test import RankTest
from .._verbs.chart import starting_point
from .._verbs.interval import find_intervals
from .._verbs.region import cloud_region
from .._verbs.survey import survey
from .budget import within_budget
from .notes import write_notes
from .result import Inference


def infer(
    simulate: Simulator,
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
) -> Inference:
    """An estimate and an interval for each parameter, and a check of the model's fit.

    Each interval inverts an exact test, so it covers at least as often as the level, at any n,
    provided that the model is right and was chosen without these data.

    Args:
        simulate, data, bounds, key, statistic, m: As for `RankTest`. Bounds may be wide.
        init: A start. With it, bounds may be infinite or `None`.
        derived: Further names, each with a scalar function of theta.
        budget: The most data sets to simulate. A smaller one gives wider intervals.

    >>> result = rj.infer(rj.models.Exponential(), [3, 12, 4, 1, 7], {"rate": (1e-3, 10)}, key=0)
    >>> result.estimate["rate"] in result.intervals["rate"]
    True
    """
    began = time.perf_counter()
    test = RankTest(simulate, data, bounds, key=key, statistic=statistic, m=m)
    Band.of(test.m, level)
    theta = starting_point(test, init)
    sizes = sizes_of(test, theta)
    quantities = {(name := theta.names()[j]): Quantity(name) for j in theta.display_order()}
    if not isinstance(derived, Mapping | None):
        raise TypeError('`derived` must be a dict of name to function, such as {"mean": fn}.')
    for name, fn in (derived or {}).items():
        if name in quantities:
            raise ValueError(f"The derived name {name!r} is already a parameter's.")
        quantities[name] = Quantity(fn)
    if budget is not None:
        budget = check_count("budget", budget, 1)
        test = within_budget(test, theta, 2 * len(quantities), level, budget, keep_m=m is not None)
    band, limit = Band.of(test.m, level), budget or np.inf

    with survey(test, band, init, list(quantities.values()), forgive=True, budget=limit) as found:
        land, u = found.land, found.estimate.u
        intervals = dict(zip(quantities, find_intervals(found, len(quantities)), strict=True))
        fit_p_value = float(found.estimate.verdict.fit_p_value)
        score = test.statistic
        if isinstance(score, SimulatedScore) and score.feature_count(sizes) <= theta.size:
            fit_p_value = None
        notes = write_notes(found, intervals, fit_p_value)
    return Inference(
        estimate={
            name: float(land.target(j).values(u[None])[0]) for j, name in enumerate(quantities)
        },
        intervals=intervals,
        theta=theta.result(land.chart.to_x(u)),
        level=band.attained,
        fit_p_value=fit_p_value,
        notes=notes,
        simulations=land.simulations,
        seconds=time.perf_counter() - began,
        test=test,
        columns=column_names(data),
        searched=None if budget is None else cloud_region(land, band),
    )
