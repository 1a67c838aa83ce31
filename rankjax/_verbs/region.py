"""Confidence regions, on a grid or as a cloud of points."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree

from .._core.parameters import Parameters
from .._core.ranks import Band
from .._core.terminal import import_extra
from .._test.rank_test import RankTest
from .cloud import outline
from .grid import on_grid, read_grid
from .landscape import Landscape
from .survey import survey

# Grid points along each axis, for one parameter and for two.
_RESOLUTION = {1: 256, 2: 48}
_MARGIN = 0.08


@dataclasses.dataclass(frozen=True)
class Region:
    """The test at each point of a grid; or with no grid and over two parameters, of a cloud.

    Attributes:
        grid: The axes by name, or `None` for a cloud.
        points: A cloud's coordinates by name, or `None` for a grid.
        ranks, accepted, failures: Shaped like the grid, or with one entry for each point.
        level: The level attained.
    """

    grid: dict[str, np.ndarray] | None = dataclasses.field(repr=False)
    points: dict[str, np.ndarray] | None = dataclasses.field(repr=False)
    ranks: np.ndarray = dataclasses.field(repr=False)
    accepted: np.ndarray = dataclasses.field(repr=False)
    failures: np.ndarray = dataclasses.field(repr=False)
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

    def __repr__(self) -> str:
        spans = ", ".join(
            f"{name} {values.min():.5g} to {values.max():.5g}"
            for name, values in self.accepted_points().items()
            if len(values)
        )
        share = f"{self.accepted.sum():,} of {self.accepted.size:,} points accepted"
        return f"Region({100 * self.level:.4g}%, {share}{': ' * bool(spans)}{spans})"

    def plot(self, ax: Any = None) -> Any:
        """Draws it and returns the axes: over two parameters, an array of them, one a pair."""
        from .._core import drawing

        return drawing.region(self, ax)

    def to_xarray(self) -> Any:
        xarray = import_extra("xarray", "export")
        dims = ["point"] if self.grid is None else self.names
        coords = self.grid or {name: ("point", x) for name, x in (self.points or {}).items()}
        values = {name: (dims, getattr(self, name)) for name in ("ranks", "accepted", "failures")}
        return xarray.Dataset(values, coords, {"level": self.level, "m": self.m})


def region(
    test: RankTest,
    grid: Mapping[str, Any] | None = None,
    *,
    level: float = 0.95,
    ranks: tuple[int, int] | None = None,
    init: PyTree | None = None,
) -> Region:
    """The thetas that the test accepts. The set holds the truth with exactly the level attained.

    Args:
        grid: A dict of parameter name to 1-D array. Without it, the region is found and resolved.
        ranks: `(p, q)` for the two-sided region, in place of `level`.
        init: A start. With a grid, it also holds the parameters that the grid leaves out, which
            gives a slice of the region and not its projection.

    >>> test = rj.RankTest(rj.models.Exponential(), [0.3, 1.2, 0.4, 0.1, 0.7], key=0)
    >>> rj.region(test, {"rate": [0.1, 2.0, 20.0]}).accepted.tolist()
    [False, True, False]
    """
    band = Band.of(test.m, level, ranks)
    if grid is not None:
        return _on_grid(test, *read_grid(test, grid, init), band)
    # The search needs a region that is whole, so it leaves out any lower limit on the rank.
    whole = band._replace(low=np.ones_like(band.low))
    with survey(test, whole, init) as found:
        land = found.land
        outline(land, found.centres, fill=land.chart.size > 2)
    if land.chart.size > 2:
        return cloud_region(land, band)
    return _resolved(land, found.estimate.u, band)


def _on_grid(test: RankTest, theta: Parameters, grid: dict[str, np.ndarray], band: Band) -> Region:
    ranks, accepted, failures = on_grid(test, theta, grid, band)
    return Region(grid, None, ranks, accepted, failures, band.attained, test.m)


def _resolved(land: Landscape, estimate: np.ndarray, band: Band) -> Region:
    chart, theta = land.chart, land.chart.theta
    us = np.array([probe.u for probe in land.accepted(0)] or [estimate])
    margin = np.maximum(_MARGIN * np.ptp(us, axis=0), chart.step)
    margin = np.where(margin > 0, margin, np.minimum(chart.span, np.abs(estimate) + 1) / 10)
    us = chart.snap(np.linspace(us.min(0) - margin, us.max(0) + margin, _RESOLUTION[chart.size]))
    grid = {theta.names()[j]: np.unique(chart.to_x(us)[:, j]) for j in theta.display_order()}
    return _on_grid(land.test, theta, grid, band)


def cloud_region(land: Landscape, band: Band) -> Region:
    """The region as the points that a search has tried."""
    theta = land.chart.theta
    xs = land.chart.to_x(np.array([probe.u for probe in land.probes]))
    ranks, accepted, failures = (
        np.array(values)
        for values in zip(
            *((p.verdict.rank, p.verdict.accepted[0], p.verdict.failures) for p in land.probes),
            strict=True,
        )
    )
    accepted &= ranks >= band.low[land.test.m - failures]
    points = {theta.names()[j]: xs[:, j] for j in theta.display_order()}
    return Region(None, points, ranks, accepted, failures, band.attained, land.test.m)
