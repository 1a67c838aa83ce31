"""What `interval`, `region`, `rashomon_set` and `infer` all do first: find where the region is."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from .._core.ranks import Band
from .._ranking.ranker import Ranker
from .._space.chart import Chart
from .._space.parameters import Parameters
from .._space.quantity import Quantity
from .budget import default_cap, usual_simulations
from .cloud import wander
from .estimate import refine
from .pieces import Pieces
from .probe import Forgiven
from .search import Search, searching
from .sketcher import check_resolution

# Under misfit J changes with theta too, so the estimate's J is forgiven, and this multiple of its
# excess besides.
_FORGIVEN = 1.5
# Where the score and the network disagree, the estimate lies between them. The network's deviance
# at the score's own root is then about twice their sum there, and this covers the region around it.
_FORGIVEN_CONFLICT = 3.0
# The share of a budget that refining the estimate may take, and the fewest probes.
_ESTIMATE_SHARE = 0.25
_LEAST_ESTIMATE_PROBES = 3
# Random steps, for each parameter, that show the region's shape to a statistic with no guide.
_SHAPING_STEPS = 40


def _forgive(pieces: Pieces, probes: float) -> None:
    """Holds against no theta what the estimate shows too, so that misfit narrows nothing."""
    search = pieces.search
    estimate = pieces.estimate
    guide = estimate.guide
    assert guide is not None
    excess = guide.misfit - guide.allowance
    conflict = 0.0 if estimate.advice is None else estimate.distance - search.chart.size
    forgiven = Forgiven(
        misfit=float(guide.misfit + _FORGIVEN * excess) if excess > 0 else 0.0,
        outdone=(1 + _FORGIVEN) * max(float(guide.outdone), 0.0),
        deviance=_FORGIVEN_CONFLICT * max(conflict, 0.0),
    )
    search.forgive(forgiven)
    if conflict > 0:
        pieces.optima[0] = refine(search, estimate, probes)


@contextlib.contextmanager
def survey(
    ranker: Ranker,
    theta: Parameters,
    band: Band,
    quantities: Sequence[Quantity] = (),
    *,
    is_start: bool,
    forgive: bool = False,
    budget: float | None = None,
    estimate_share: float = _ESTIMATE_SHARE,
) -> Iterator[Pieces]:
    """`theta` gives the shapes and, if `is_start`, a point to start from.

    With `forgive`, misfit as large as the estimate's does not count against other points. The
    `budget` counts what the statistic has spent on learning, and by default is the cap.
    """
    chart = Chart(theta, ranker.data.values, ranker.statistic.guided)
    extents = len(quantities) or chart.size
    budget = (budget or default_cap(ranker, extents)) - ranker.spent
    expected = min(usual_simulations(ranker, extents), budget)
    with searching(ranker, expected):
        search = Search(ranker, chart, band, quantities, budget)
        probes = max(estimate_share * budget / search.cost, _LEAST_ESTIMATE_PROBES)
        pieces = Pieces(search, probes)
        pieces.find(chart.start if is_start else None, all_pieces=True)
        u = pieces.estimate.u
        check_resolution(pieces.sample)
        for index in range(len(quantities)):
            if np.isnan(search.target(index).values(u[None])[0]):
                where = dict(zip(chart.theta.names(), chart.to_x(u).tolist(), strict=True))
                raise ValueError(f"A function of theta is NaN at the estimate, {where}.")
        if forgive and search.guided:
            _forgive(pieces, max(probes - len(search.probes), 0))
        if not search.guided:
            wander(search, int(min(_SHAPING_STEPS * chart.size, probes)))
        yield pieces
