"""Figures. Each function takes matplotlib axes, or makes them, and returns them.

A `grid` is as for `region`. With one parameter it gives a curve, and with two a map.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from matplotlib import colors, patches
from matplotlib.axes import Axes

from ._core.ranks import Band, Ranking
from ._ranking.given import read_grid
from ._ranking.grid import on_grid
from ._ranking.rank_test import RankTest
from ._ranking.ranker import Ranker
from ._reports import drawing
from ._reports.audit import Audit
from ._reports.fit import Fit
from ._reports.region import Region

__all__ = [
    "corner",
    "path",
    "rank",
    "rank_histogram",
    "reference_variable",
    "regions",
    "smoothed_rank",
]

Grid = Mapping[str, Any]
_SHOWN_ALTERNATIVES = 19


def _curves(ranker: Ranker, ranking: Ranking, band: Band) -> tuple[Array, ...]:
    smoothed = ranking.smoothed_rank(ranker.statistic.never_negative)
    # Beyond m it grows without limit, and would flatten the rest of the picture.
    return (
        ranking.rank(),
        jnp.minimum(smoothed, 1.2 * ranker.m),
        ranking.z[: _SHOWN_ALTERNATIVES + 1],
    )


def _evaluate(test: RankTest, grid: Grid, init: PyTree | None) -> tuple[dict, list[np.ndarray]]:
    theta, axes = read_grid(test, grid, init)
    if len(axes) > 2:
        raise ValueError("A curve or a map needs a grid of one or two parameters. See `corner`.")
    axes = {name: np.sort(values) for name, values in axes.items()}
    return axes, on_grid(test.ranker(theta), theta, axes, Band.of(test.m, 0.5), _curves)


def _draw(ax: Axes | None, grid: dict, values: np.ndarray, name: str, **style: Any) -> Axes:
    ax = drawing.axes(ax)
    if len(grid) == 1:
        colour = drawing.SERIES[sum(line.get_label()[0] != "_" for line in ax.lines) % 6]  # pyright: ignore
        style.setdefault("color", colour)
        style.setdefault("label", name)
        ax.plot(*grid.values(), values, **style)
        ax.set_ylabel(name)
    else:
        style = {"cmap": drawing.MAP, "shading": "nearest", "rasterized": True} | style
        ax.figure.colorbar(ax.pcolormesh(*grid.values(), values.T, **style), ax=ax, label=name)
    drawing.label(ax, grid)
    return ax


def rank(
    test: RankTest, grid: Grid, ax: Axes | None = None, *, init: PyTree | None = None, **style: Any
) -> Axes:
    """The rank. `style` goes to matplotlib."""
    axes, (ranks, _, _) = _evaluate(test, grid, init)
    steps = {"drawstyle": "steps-mid"} if len(axes) == 1 else {}
    return _draw(ax, axes, ranks, f"rank of {test.m}", **steps | style)


def smoothed_rank(
    test: RankTest, grid: Grid, ax: Axes | None = None, *, init: PyTree | None = None, **style: Any
) -> Axes:
    """The smoothed rank, cut off at 1.2 m."""
    axes, (_, smoothed, _) = _evaluate(test, grid, init)
    return _draw(ax, axes, smoothed, "smoothed rank", **style)


def reference_variable(
    test: RankTest, grid: Grid, ax: Axes | None = None, *, init: PyTree | None = None, **style: Any
) -> Axes:
    """The observed reference variable. A curve also shows up to 19 simulated ones, in grey."""
    axes, (_, _, z) = _evaluate(test, grid, init)
    # Linear over the simulated variables' range, and logarithmic beyond it.
    usual = float(np.nanmedian(np.nanmax(np.abs(z[..., 1:]), axis=-1))) or 1.0
    if len(axes) == 2:
        style = {"norm": colors.SymLogNorm(usual)} | style
        return _draw(ax, axes, z[..., 0], "reference variable", **style)
    ax = _draw(ax, axes, z[:, 0], "reference variable", **{"label": "observed"} | style)
    lines = ax.plot(*axes.values(), z[:, 1:], color=drawing.GREY, linewidth=0.6, zorder=1)
    lines[0].set_label("simulated")
    ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(usual)))
    ax.legend(frameon=False)
    return ax


def regions(
    region: Region, levels: Sequence[float] = (0.5, 0.8, 0.95), ax: Axes | None = None
) -> Axes:
    """A grid's regions at several levels, darker for the lower ones."""
    if region.grid is None or len(region.grid) > 2:
        raise ValueError("This needs a region on a grid of one or two parameters. See `corner`.")
    ax = drawing.axes(ax)
    handles = []
    for depth, level in enumerate(sorted(levels, reverse=True), start=1):
        band = Band.of(region.m, level)
        inside = band.accepts(region.ranks, region.m - region.failures)
        if len(region.grid) == 2:
            drawing.mask(ax, region.grid, inside, alpha=0.25)
        else:
            drawing.strip(ax, region, inside, alpha=0.25)
        shade = colors.to_rgba(drawing.BLUE, 1 - 0.75**depth)
        handles.append(patches.Patch(color=shade, label=drawing.percent(band.attained)))
    ax.legend(handles=handles, title="level")
    return ax


def corner(region: Region, axes: np.ndarray | None = None) -> np.ndarray:
    """The region's projection on each pair of its p parameters, in a (p - 1)² array of axes."""
    if len(region.names) < 2:
        raise ValueError("A corner plot needs two parameters or more. Use `region.plot()`.")
    return drawing.corner(region, axes)


def path(fit: Fit, names: Sequence[str], ax: Axes | None = None) -> Axes:
    """An optimiser's path in two parameters. Draw it on a map to see it on the landscape."""
    if fit.path is None or len(names) != 2:
        raise ValueError("This needs two names, and the fit of a model that is not a network.")
    ax = drawing.axes(ax)
    (x, y) = (fit.coordinate(name) for name in names)
    ax.plot(x[:-1], y[:-1], color=drawing.VERMILION, linewidth=1.2, label="path")
    marker: dict[str, Any] = {"color": "white", "markeredgecolor": "black", "linestyle": "none"}
    ax.plot(x[0], y[0], marker="o", label="start", **marker)
    ax.plot(x[-1], y[-1], marker="*", markersize=13, label="estimate", **marker)
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend()
    return ax


def rank_histogram(ranks: Audit | Any, m: int | None = None, ax: Axes | None = None) -> Axes:
    """Of an audit, or of ranks out of m. Uniform ranks stay in the band 95% of the time."""
    if isinstance(ranks, Audit):
        return ranks.plot(ax)
    if m is None:
        raise TypeError("An array of ranks needs `m` as well.")
    return drawing.rank_histogram(np.asarray(ranks), m, ax)
