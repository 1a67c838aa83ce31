"""What `interval`, `region`, `rashomon_set` and `infer` all do first: find where the region is."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from .._core.ranks import Band
from .._core.terminal import progress
from .._ranking.ranker import Ranker
from .._space.chart import Chart
from .._space.parameters import Parameters
from .._space.quantity import Quantity
from .._statistics.base import Forgiven
from .cloud import wander
from .estimate import find_optima, score
from .landscape import Landscape, Probe

# Under misfit J changes with theta too, so the estimate's J is forgiven, and this multiple of its
# excess besides.
_FORGIVEN = 1.5
# Where the score and the network disagree, the estimate lies between them. The network's deviance
# at the score's own root is then about twice their sum there, and this covers the region around it.
_FORGIVEN_CONFLICT = 3.0
# The share of a budget that refining the estimate may take.
ESTIMATE_SHARE = 0.2
# Random steps, for each parameter, that show the region's shape to a statistic with no guide.
_SHAPING_STEPS = 40


class Survey(NamedTuple):
    land: Landscape
    estimate: Probe
    # The estimate, and the other local optima that some test accepts.
    centres: list[Probe]


def _forgive(land: Landscape, optima: list[Probe]) -> list[Probe]:
    """Holds against no theta what the estimate shows too, so that misfit narrows nothing."""
    estimate = optima[0]
    guide = estimate.guide
    assert guide is not None
    excess = guide.misfit - guide.allowance
    conflict = 0.0 if estimate.advice is None else estimate.distance - land.chart.size
    land.forgiven = Forgiven(
        misfit=float(guide.misfit + _FORGIVEN * excess) if excess > 0 else 0.0,
        outdone=(1 + _FORGIVEN) * float(guide.outdone),
        deviance=_FORGIVEN_CONFLICT * max(conflict, 0.0),
    )
    if not any(land.forgiven):
        return optima

    def outdated(probe: Probe) -> bool:
        return bool(probe.guide and probe.guide.penalty) or conflict > 0

    land.probes = [p for p in land.probes if p.verdict.accepted.any() or not outdated(p)]
    optima = [land.probe(p.u) if outdated(p) and land.affords() else p for p in optima]
    return [score(land, optima[0]), *optima[1:]] if conflict > 0 else optima


@contextlib.contextmanager
def survey(
    ranker: Ranker,
    theta: Parameters,
    band: Band,
    quantities: Sequence[Quantity] = (),
    *,
    is_start: bool,
    forgive: bool = False,
    budget: float = np.inf,
) -> Iterator[Survey]:
    """`theta` gives the shapes and, if `is_start`, a point to start from.

    With `forgive`, misfit as large as the estimate's does not count against other points.
    """
    chart = Chart(theta, ranker.data.values, ranker.statistic.guided)
    land = Landscape(ranker, chart, band, quantities, budget)
    # The search's matrices are tiny, and idle BLAS threads spin on the cores that XLA needs.
    threads = None if ranker.simulator.on_host else 1
    with progress("Searching") as bar, threadpool_limits(threads, "blas"):
        land.on_probe = bar.update
        start = chart.start if is_start else None
        optima = find_optima(land, start, probes=max(ESTIMATE_SHARE * budget / land.cost, 5))
        estimate = optima[0]
        land.starts.check_resolution(estimate.u)
        for index in range(len(quantities)):
            if np.isnan(land.target(index).values(estimate.u[None])[0]):
                where = dict(zip(chart.theta.names(), chart.to_x(estimate.u).tolist(), strict=True))
                raise ValueError(f"A function of theta is NaN at the estimate, {where}.")
        if forgive and land.guided:
            optima = _forgive(land, optima)
            estimate = optima[0]
        if not land.guided:
            wander(land, int(min(_SHAPING_STEPS * chart.size, ESTIMATE_SHARE * budget / land.cost)))
        others = [probe for probe in optima[1:] if probe.verdict.accepted.any()]
        yield Survey(land, estimate, [optima[0], *others])
