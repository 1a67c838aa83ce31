"""The confidence region."""

from collections.abc import Mapping
from typing import Any

from jaxtyping import PyTree

from .._core.ranks import Band
from .._ranking.given import read_grid, starting_point
from .._ranking.rank_test import RankTest
from .._reports.region import Region
from .._search.regions import find_region, grid_region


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
        theta, axes = read_grid(test, grid, init)
        return Region.of(grid_region(test.ranker(theta), theta, axes, band))
    theta = starting_point(test, init)
    return Region.of(find_region(test.ranker(theta), theta, band, is_start=init is not None))
