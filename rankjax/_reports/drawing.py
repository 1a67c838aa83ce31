"""Drawing arrays with matplotlib, in colours that the colour-blind can tell apart."""

import itertools
from typing import Any

import numpy as np
from matplotlib import colors, pyplot, ticker, tri
from matplotlib.axes import Axes

from .._search.intervals import Interval
from .._search.regions import RankedPoints

# Okabe and Ito's palette.
BLUE, ORANGE, GREEN, VERMILION, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#999999"
SERIES = (BLUE, VERMILION, GREEN, ORANGE, "#CC79A7", "#56B4E9")
MAP = "cividis"
FILL_ALPHA = 0.35
# A positive axis that spans this ratio is drawn in logarithms.
_LOG_RATIO = 20
# A cloud's triangles are filled if no side is longer than this share of the picture.
_LONGEST_SIDE = 0.4


def axes(ax: Axes | None) -> Axes:
    return ax if ax is not None else pyplot.subplots(figsize=(5, 3.6), layout="constrained")[1]


def _is_logarithmic(values: np.ndarray) -> bool:
    """Whether the values span a wide ratio and crowd at the low end."""
    if not len(values) or values.min() <= 0 or values.max() < _LOG_RATIO * values.min():
        return False
    return bool(np.median(values) < 0.3 * values.max())


def literal(text: str) -> str:
    """So that matplotlib reads no formula in it."""
    return text.replace("$", r"\$")


def label(ax: Axes, coordinates: dict[str, np.ndarray]) -> None:
    """Names and scales the x axis, and the y axis if there is a second coordinate."""
    sides = [(ax.xaxis, ax.set_xscale), (ax.yaxis, ax.set_yscale)]
    for (axis, set_scale), (name, values) in zip(sides, coordinates.items(), strict=False):
        axis.set_label_text(literal(name))
        if _is_logarithmic(values):
            set_scale("log")
            narrow = values.max() < 300 * values.min()
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if narrow else (1,)))
            axis.set_major_formatter(ticker.FormatStrFormatter("%g"))
            axis.set_minor_formatter(ticker.NullFormatter())
        else:
            axis.set_major_locator(ticker.MaxNLocator(4))


def percent(level: float) -> str:
    return f"{100 * level:.4g}%"


def mask(
    ax: Axes, grid: dict[str, np.ndarray], inside: np.ndarray, alpha: float = FILL_ALPHA
) -> None:
    """Shades the accepted cells of a two-parameter grid."""
    (x, y) = grid.values()
    (i, j) = (np.argsort(values) for values in grid.values())
    x = x[i]
    y = y[j]
    inside = inside[np.ix_(i, j)].T
    shade = colors.ListedColormap([colors.to_rgba(BLUE, alpha)])
    if inside.any() and min(inside.shape) > 1 and not (x % 1 == 0).all() | (y % 1 == 0).all():
        ax.contourf(x, y, inside, [0.5, 1.5], cmap=shade)
        if not inside.all():
            ax.contour(x, y, inside, [0.5], colors=BLUE, linewidths=1)
    else:
        ax.pcolormesh(x, y, np.ma.masked_equal(inside, 0), cmap=shade, shading="nearest")
    label(ax, grid)


def cloud(ax: Axes, points: dict[str, np.ndarray]) -> None:
    """Shades where accepted points lie close together."""
    x, y = points.values()
    flat = np.array([np.log(values) if _is_logarithmic(values) else values for values in (x, y)])
    if len(x) > 3 and np.ptp(flat, axis=1).all():
        flat = (flat.T - flat.min(1)) / np.ptp(flat, axis=1)
        if np.linalg.matrix_rank(flat - flat.mean(0), 1e-6) == 2:
            corners = tri.Triangulation(*flat.T).triangles
            sides = np.linalg.norm(flat[corners] - flat[np.roll(corners, 1, axis=1)], axis=-1)
            kept = corners[sides.max(1) < _LONGEST_SIDE]
            shade = colors.ListedColormap([BLUE])
            if len(kept):
                ax.tricontourf(
                    tri.Triangulation(x, y, kept),
                    np.ones(len(x)),
                    [0, 2],
                    cmap=shade,
                    alpha=FILL_ALPHA,
                )
                ax.use_sticky_edges = False
    ax.plot(x, y, ".", color=BLUE, markersize=1.5, alpha=0.5)
    label(ax, points)


def corner_axes(count: int, figure: Any = None) -> np.ndarray:
    """A square array for the pairs of `count` parameters, with `None` above the diagonal."""
    side = count - 1
    figure = figure or pyplot.figure(figsize=(1.9 * side + 1.5,) * 2, layout="constrained")
    grid = figure.subplots(side, side, squeeze=False)
    for row, column in zip(*np.triu_indices(side, 1), strict=True):
        grid[row, column].remove()
        grid[row, column] = None
    return grid


def corner(result: RankedPoints, panels: np.ndarray | None) -> np.ndarray:
    """The projection of a `Region` on each pair of parameters."""
    names = result.names
    panels = corner_axes(len(names)) if panels is None else np.atleast_2d(panels)
    if panels.shape != (len(names) - 1,) * 2:
        raise ValueError(f"{len(names)} parameters need a square array of {len(names) - 1}² axes.")
    points = result.accepted_points()
    for i, j in itertools.combinations(range(len(names)), 2):
        ax = panels[j - 1, i]
        pair = (names[i], names[j])
        if result.grid is None:
            cloud(ax, {name: points[name] for name in pair})
        else:
            others = tuple(k for k in range(len(names)) if k not in (i, j))
            mask(
                ax,
                {name: result.grid[name] for name in pair},
                np.asarray(result.accepted.any(others)),
            )
        if j < len(names) - 1:
            ax.set_xlabel("")
        if i > 0:
            ax.set_ylabel("")
    panels[0, 0].set_title(title(result))
    return panels


def title(result: RankedPoints) -> str:
    return f"{percent(result.level)} region" + ": nothing is accepted" * result.empty


def region(result: RankedPoints, ax: Any) -> Any:
    """Draws a `Region`."""
    if len(result.names) > 2:
        return corner(result, ax)
    ax = axes(ax)
    if len(result.names) == 2:
        return corner(result, np.array([[ax]]))[0, 0]
    strip(ax, result, result.accepted)
    ax.set_title(title(result))
    return ax


def strip(ax: Axes, result: RankedPoints, inside: np.ndarray, alpha: float = FILL_ALPHA) -> None:
    """The ranks of a one-parameter `Region`, with the accepted values shaded."""
    (x,) = (result.grid or result.points or {}).values()
    order = np.argsort(x)
    ax.plot(x[order], result.ranks[order], color="black", linewidth=1, drawstyle="steps-mid")
    ax.fill_between(x[order], result.m * inside[order], step="mid", color=BLUE, alpha=alpha, lw=0)
    label(ax, {result.names[0]: x})
    ax.set(ylabel=f"rank of {result.m}", ylim=(0, 1.03 * result.m))


def rank_histogram(ranks: np.ndarray, m: int, ax: Axes | None, bins: int = 20) -> Axes:
    """With the band that all the bars of uniform ranks stay inside 95% of the time."""
    from scipy import stats  # slow to import

    ax = axes(ax)
    edges = np.unique(np.linspace(0, m, min(bins, m) + 1).round()) + 0.5
    counts = np.histogram(ranks, edges)[0]
    tail = 0.025 / (len(edges) - 1)
    low, high = (stats.binom.ppf(p, len(ranks), np.diff(edges) / m) for p in (tail, 1 - tail))
    ax.stairs(high, edges, baseline=low, fill=True, color=GREY, alpha=0.35, label="95% band")
    ax.stairs(counts, edges, color=BLUE, linewidth=2, label="ranks")
    ax.set(xlabel=f"rank of {m}", ylabel="data sets", ylim=(0, None))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    ax.legend(loc="lower center", ncols=2, frameon=False)
    return ax


def p_value_curve(
    ax: Axes | None, name: str, values: np.ndarray, p_values: np.ndarray, interval: Interval
) -> Axes:
    ax = axes(ax)
    ax.plot(values, p_values, ".-", color="black", linewidth=1, markersize=4)
    ax.axhline(1 - interval.level, color=GREY, linewidth=1, linestyle="--")
    if not interval.empty:
        low, high = np.clip(
            [interval.low, interval.high], 2 * values[0] - values[-1], 2 * values[-1] - values[0]
        )
        shade = {"color": BLUE, "alpha": FILL_ALPHA, "linewidth": 0}
        ax.axvspan(low, high, label=f"{percent(interval.level)} interval", **shade)
        ax.legend(frameon=False, loc="upper right")
    label(ax, {name: values})
    ax.set(ylabel="p-value", ylim=(0, 1.15))
    return ax
