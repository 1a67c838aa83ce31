"""Confidence regions, on a grid or as a cloud of points."""

import dataclasses

import numpy as np

from .._core.ranks import Band
from .._ranking.grid import on_grid
from .._ranking.ranker import Ranker
from .._space.parameters import Parameters
from .cloud import outline
from .search import Search
from .survey import survey

# Grid points along each axis, for one parameter and for two.
_RESOLUTION = {1: 256, 2: 48}
# The grid reaches this share of the region's width beyond it.
_MARGIN = 0.08


@dataclasses.dataclass(frozen=True, repr=False)
class RankedPoints:
    """The test at each point of a grid or a cloud. See `Region`."""

    grid: dict[str, np.ndarray] | None
    points: dict[str, np.ndarray] | None
    ranks: np.ndarray
    accepted: np.ndarray
    failures: np.ndarray
    level: float
    m: int

    @property
    def names(self) -> list[str]:
        return list(self.grid or self.points or {})

    @property
    def empty(self) -> bool:
        return not self.accepted.any()

    def accepted_points(self) -> dict[str, np.ndarray]:
        """The coordinates of the accepted points, by name."""
        where = np.nonzero(self.accepted)
        if self.grid is None:
            return {name: values[where] for name, values in (self.points or {}).items()}
        return {name: self.grid[name][i] for name, i in zip(self.grid, where, strict=True)}


def find_region(ranker: Ranker, theta: Parameters, band: Band, is_start: bool) -> RankedPoints:
    # The search needs a region that is whole, so it leaves out any lower limit on the rank.
    whole = band._replace(low=np.ones_like(band.low))
    is_cloud = theta.size not in _RESOLUTION
    with survey(ranker, theta, whole, is_start=is_start) as pieces:
        outline(pieces, fill=is_cloud)
    if is_cloud:
        return _cloud_region(pieces.search, band)
    return _resolved(pieces.search, pieces.estimate.u, band)


def grid_region(
    ranker: Ranker, theta: Parameters, grid: dict[str, np.ndarray], band: Band
) -> RankedPoints:
    ranks, accepted, failures = on_grid(ranker, theta, grid, band)
    return RankedPoints(grid, None, ranks, accepted, failures, band.attained, ranker.m)


def _resolved(search: Search, estimate: np.ndarray, band: Band) -> RankedPoints:
    chart = search.chart
    theta = search.chart.theta
    us = np.array([probe.u for probe in search.accepted(0)] or [estimate])
    margin = np.maximum(_MARGIN * np.ptp(us, axis=0), chart.step)
    margin = np.where(margin > 0, margin, np.minimum(chart.span, np.abs(estimate) + 1) / 10)
    us = chart.snap(np.linspace(us.min(0) - margin, us.max(0) + margin, _RESOLUTION[chart.size]))
    grid = {theta.names()[j]: np.unique(chart.to_x(us)[:, j]) for j in theta.display_order()}
    return grid_region(search.ranker, theta, grid, band)


def _cloud_region(search: Search, band: Band) -> RankedPoints:
    """The region as the points that a search has tried."""
    theta = search.chart.theta
    xs = search.chart.to_x(np.array([probe.u for probe in search.probes]))
    ranks, accepted, failures = (
        np.array(values)
        for values in zip(
            *((p.verdict.rank, p.verdict.accepted[0], p.verdict.failures) for p in search.probes),
            strict=True,
        )
    )
    accepted &= band.accepts(ranks, search.ranker.m - failures)
    points = {theta.names()[j]: xs[:, j] for j in theta.display_order()}
    return RankedPoints(None, points, ranks, accepted, failures, band.attained, search.ranker.m)
