"""The data beside the fit's simulations, drawn in the way that suits their structure.

A stack holds the observed data set, and then the simulated ones. A panel is a function of its axes.
"""

import functools
import textwrap
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from scipy import ndimage

from .._data.data_set import Layout
from .._data.table import Column, Table
from .._features.structure import Structure
from .._search.diagnosis import Finding, errors_of
from .drawing import ORANGE, VERMILION, literal
from .notes import column_names, describe_finding

Panel = Callable[[Axes], None]
Values = Float[np.ndarray, "sets n"]

_MOST_COLUMNS = 3
_MOST_COVARIATES = 3
_MOST_GROUPS = 40
_MOST_SERIES = 40
_MOST_LABELLED_ROWS = 5
_MOST_MARKED = 60
# A covariate with so few values is drawn as groups.
_FEW_VALUES = 5
# So many characters fit under an axis, and in a line of a title.
_TICK_CHARACTERS = 45
_TITLE_CHARACTERS = 58
# A distribution function is drawn at so many values.
_RESOLUTION = 300
# A long band is smoothed over one part in so many of its length.
_WINDOWS = 30
# The mean is a curve along some order if its steps are this small beside a shuffled order's.
_SMOOTH = 0.5
# Otherwise the band is for the means of bins: at most so many, of at least so many rows.
_BINS = 10
_ROWS_PER_BIN = 8
# Rows with more columns than this, and no names, are taken as trajectories.
_LEAST_TRAJECTORY = 5
_BAND: dict[str, Any] = {
    "color": ORANGE,
    "alpha": 0.35,
    "linewidth": 0,
    "label": "95% of simulations",
}
_MEANS = "95% of simulated means"
_OBSERVED: dict[str, Any] = {"color": "black", "label": "observed"}


class _Axis(NamedTuple):
    name: str
    column: Column


def _quantiles(simulated: np.ndarray) -> np.ndarray:
    """The band's ends and its middle, for each position."""
    if not len(simulated):
        return np.full((3, *simulated.shape[1:]), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a row may be empty in all the data sets
        quantile = np.nanquantile if np.isnan(simulated).any() else np.quantile
        return quantile(simulated, [0.025, 0.5, 0.975], axis=0)


def _band(
    ax: Axes, x: np.ndarray, simulated: np.ndarray, window: int = 1, **style: Any
) -> np.ndarray:
    """Its distances from the mean are averaged over `window` positions, to hide their noise."""
    ends = _quantiles(simulated)
    if window > 1 and np.isfinite(ends).all():
        mean = np.nanmean(simulated, 0)
        ends = mean + ndimage.uniform_filter1d(ends - mean, window)
    low, middle, high = ends
    ax.fill_between(x, low, high, **_BAND | style)
    ax.plot(x, middle, color=ORANGE, linewidth=1.2)
    return ends


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    size = np.clip(60 / np.sqrt(len(y)), 1, 7)
    ax.plot(x, y, ".", markersize=size, rasterized=len(y) > 5000, **_OBSERVED | style)


def _places(axis: _Axis) -> np.ndarray:
    values = np.asarray(axis.column.values, float)
    if not axis.column.is_time:
        return values
    seconds = np.where(np.isnan(values), np.iinfo(np.int64).min, values * 86_400)
    return seconds.astype(np.int64).astype("datetime64[s]")


def _name_axes(ax: Axes, x: str, y: str) -> None:
    ax.set(xlabel=literal(x), ylabel=literal(y))


def _distribution(values: Values, name: str, ax: Axes) -> None:
    seen = [row[~np.isnan(row)] for row in np.sort(values, axis=1)]
    pooled = np.concatenate(seen)
    if not len(pooled):
        return
    # The simulations' far tails would squeeze the data into a corner.
    shares = np.linspace(0.002, 0.998, _RESOLUTION)
    x = np.unique(np.r_[np.quantile(pooled, shares, method="nearest"), seen[0][:1], seen[0][-1:]])
    below = np.array([np.searchsorted(row, x, "right") / max(len(row), 1) for row in seen[1:]])
    low, _, high = _quantiles(below.reshape(-1, len(x)))
    ax.fill_between(x, low, high, step="post", **_BAND)
    if len(seen[0]):
        ax.ecdf(seen[0], linewidth=1.3, **_OBSERVED)
    _name_axes(ax, name, "share at or below")


def _curve(values: Values, name: str, axis: _Axis, is_series: bool, ax: Axes) -> None:
    order = np.argsort(axis.column.values, kind="stable")
    x = _places(axis)[order]
    _band(ax, x, values[1:, order], len(x) // _WINDOWS)
    if is_series:
        marker = "." if len(x) <= _MOST_MARKED else None
        width = np.clip(10 / np.sqrt(len(x)), 0.3, 1)
        ax.plot(x, values[0, order], marker=marker, linewidth=width, **_OBSERVED)
    else:
        _dots(ax, x, values[0, order])
    if axis.column.is_time:
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    _name_axes(ax, axis.name, name)


def _several_series(series: Float[np.ndarray, "sets series times"], name: str, ax: Axes) -> None:
    times = np.arange(series.shape[2])
    _band(ax, times, series[1:].reshape(-1, len(times)))
    lines = ax.plot(times, series[0, :_MOST_SERIES].T, color="black", linewidth=0.6, alpha=0.6)
    lines[0].set_label("observed")
    _name_axes(ax, "position", name)


def _group_means(values: Values, codes: np.ndarray) -> Float[np.ndarray, "sets groups"]:
    seen = ~np.isnan(values)
    sums, counts = (
        np.array([np.bincount(codes, row) for row in x]) for x in (np.nan_to_num(values), seen)
    )
    return np.where(counts > 0, sums, np.nan) / np.maximum(counts, 1)


def _groups(values: Values, name: str, axis: _Axis, ax: Axes) -> None:
    """Each group's rows and mean, with the range of its mean in the simulations."""
    seen = ~np.isnan(np.asarray(axis.column.values))
    labels, codes = np.unique(np.asarray(axis.column.values)[seen], return_inverse=True)
    values = values[:, seen][:, codes < _MOST_GROUPS]
    codes = codes[codes < _MOST_GROUPS]
    means = _group_means(values, codes)
    x = np.arange(means.shape[1])
    low, _, high = _quantiles(means[1:])
    ax.bar(x, high - low, 0.7, low, **_BAND).set_label(_MEANS)
    ax.use_sticky_edges = False
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(codes))
    _dots(ax, codes + jitter, values[0], alpha=0.4)
    ax.hlines(means[0], x - 0.35, x + 0.35, color="black", linewidth=1.5)
    texts = axis.column.labels
    ticks = [f"{label:g}" if texts is None else literal(texts[int(label)]) for label in labels[x]]
    is_crowded = sum(map(len, ticks)) + len(ticks) > _TICK_CHARACTERS
    ax.set_xticks(
        x, ticks, rotation=90 * is_crowded, fontsize="xx-small" if len(x) > 20 else "small"
    )
    first = f" (the first {len(x)} of {len(labels)})" * (len(labels) > len(x))
    _name_axes(ax, axis.name + first, name)


def _is_smooth(values: Values, places: np.ndarray) -> bool:
    """Whether the simulations' mean follows a curve along these places."""
    means = np.nan_to_num(values[1:]).sum(0)
    steps = np.diff(means[np.argsort(places, kind="stable")])
    return bool(np.mean(steps**2) < _SMOOTH**2 * 2 * means.var())


def _against(values: Values, name: str, axis: _Axis, ax: Axes) -> None:
    """Against a covariate: inside a curve's band if it alone sets the mean, and else in bins."""
    places = np.asarray(axis.column.values, float)
    seen = ~np.isnan(places)
    distinct = len(np.unique(places[seen]))
    is_binary = len(np.unique(values[~np.isnan(values)])) <= 2
    if axis.column.labels is not None or distinct <= _FEW_VALUES:
        return _groups(values, name, axis, ax)
    if _is_smooth(values, places) and not is_binary:
        return _curve(values, name, axis, False, ax)
    bins = int(np.clip(seen.sum() // _ROWS_PER_BIN, 2, _BINS))
    edges = np.quantile(places[seen], np.linspace(0, 1, bins + 1)[1:-1])
    codes = np.unique(np.searchsorted(edges, places[seen]), return_inverse=True)[1]
    (middles,) = _group_means(places[None, seen], codes)
    x = _places(_Axis(axis.name, Column(middles, is_time=axis.column.is_time)))
    means = _group_means(values[:, seen], codes)
    _dots(ax, _places(axis), values[0], alpha=0.3)
    _band(ax, x, means[1:], label=_MEANS)
    ax.plot(x, means[0], "o-", color="black", markersize=3.5, linewidth=1, label="means in bins")
    return _name_axes(ax, axis.name, name)


def _relevance(values: Values, axis: _Axis) -> float:
    """How much of the simulations' mean a covariate explains alone."""
    places = np.nan_to_num(np.asarray(axis.column.values, float))
    means = np.nan_to_num(values[1:]).sum(0)
    edges = np.quantile(places, np.linspace(0, 1, _BINS + 1)[1:-1])
    codes = np.unique(np.searchsorted(edges, places), return_inverse=True)[1]
    return float(_group_means(means[None], codes)[0, codes].var())


def _counts_rows(axis: _Axis) -> bool:
    """Whether it only numbers the rows, as an index that was saved with the data does."""
    values = np.asarray(axis.column.values)
    return bool(values[0] in (0, 1) and np.all(np.diff(values) == 1))


def _time(context: list[_Axis], n: int) -> _Axis:
    """A fixed column that rises from row to row, or else the rows' numbers."""
    rising = [
        x for x in context if x.column.labels is None and np.all(np.diff(x.column.values) > 0)
    ]
    rising.sort(key=lambda axis: (not axis.column.is_time, _counts_rows(axis)))
    return next(iter(rising), _Axis("row", Column(np.arange(n, dtype=float))))


def _grouping(codes: np.ndarray, context: list[_Axis]) -> _Axis:
    """The fixed column that divides the rows in this way, if there is one."""
    for axis in context:
        values = np.asarray(axis.column.values)
        pairs = np.unique(np.column_stack([codes, values]), axis=0)
        if len(pairs) == len(np.unique(codes)) == len(np.unique(values)):
            return axis
    return _Axis("group", Column(codes.astype(float)))


def _structured(
    values: Values, name: str, context: list[_Axis], structure: Structure, room: int
) -> list[Panel]:
    n = values.shape[1]
    rows = structure.data_rows
    if structure.ages is not None:
        series = np.cumsum(structure.ages == 0) - 1
        table = np.full((len(values), series.max() + 1, structure.ages.max() + 1), np.nan)
        table[:, series, structure.ages] = values[:, rows]
        return [functools.partial(_several_series, table, name)]
    if structure.lags:
        return [functools.partial(_curve, values, name, _time(context, n), True)]
    groups = [_grouping(x.codes[np.argsort(rows)], context) for x in structure.groupings]
    panels: list[Panel] = [functools.partial(_groups, values, name, axis) for axis in groups]
    if structure.trend:
        covariates = [x for x in context if x.name not in [axis.name for axis in groups]]
        if not _is_smooth(values, np.arange(n)):
            covariates = [x for x in covariates if not _counts_rows(x)] or covariates
        covariates.sort(key=lambda axis: -_relevance(values, axis))
        if not covariates:  # the simulator closes over them
            fitted = _Axis("fitted mean", Column(np.nan_to_num(values[1:]).mean(0)))
            covariates = [_time([], n) if _is_smooth(values, np.arange(n)) else fitted]
        panels += [functools.partial(_against, values, name, axis) for axis in covariates]
    return panels[:room] or [functools.partial(_distribution, values, name)]


def _varying(stack: np.ndarray) -> list[int]:
    """Fixed covariates that the simulator hands back have nothing to compare."""
    varies = (np.nan_to_num(stack) != np.nan_to_num(stack[0])).any((0, 1))
    return np.flatnonzero(varies)[:_MOST_COLUMNS].tolist() or [0]


def data_panels(
    stack: Float[np.ndarray, "sets n columns"],
    layout: Layout,
    table: Table,
    structure: Structure | None,
) -> list[Panel]:
    _, n, width = stack.shape
    names = column_names(layout)
    is_wide = width >= _LEAST_TRAJECTORY and len(layout.responses.columns) == 1
    if n == 1 or (is_wide and (structure is None or structure.rows != n)):
        return [functools.partial(_several_series, stack, layout.responses.names[0] or "value")]
    shown = _varying(stack)
    if structure is None or structure.rows != n or len(stack) == 1:
        return [functools.partial(_distribution, stack[..., j], names[j]) for j in shown]
    context = [_Axis(x, table[x]) for x in table.names if x not in layout.responses.names]
    context = [axis for axis in context if axis.column.values.ndim == 1]
    context += [
        _Axis(names[j], Column(stack[0, :, j]))
        for j in range(width)
        if (stack[..., j] == stack[0, :, j]).all()
    ]
    room = max(_MOST_COVARIATES // len(shown), 1)
    return [
        x for j in shown for x in _structured(stack[..., j], names[j], context, structure, room)
    ]


def _sorted_errors(errors: Values, finding: Finding | None, name: str, ax: Axes) -> None:
    """The data's errors in order, against the simulations'."""
    rows = np.argsort(errors[0])[: np.count_nonzero(~np.isnan(errors[0]))]
    shares = (np.arange(len(rows)) + 0.5) / len(rows)
    simulated = [np.sort(row[~np.isnan(row)]) for row in errors[1:]]
    simulated = np.array([row[(shares * len(row)).astype(int)] for row in simulated if len(row)])
    x = simulated.mean(0)
    low, _, high = _band(ax, x, simulated)
    observed = errors[0, rows]
    _dots(ax, x, observed)
    outside = (observed < low) | (observed > high)
    ax.plot(
        x[outside],
        observed[outside],
        ".",
        color=VERMILION,
        markersize=ax.lines[-1].get_markersize(),
    )
    for row in finding.rows[:_MOST_LABELLED_ROWS] if finding else []:
        place = x[rows == row][0], errors[0, row]
        side = 1 if place[0] < 0 else -1
        style: dict[str, Any] = {
            "fontsize": "x-small",
            "va": "center",
            "ha": "left" if side > 0 else "right",
        }
        ax.annotate(f"row {row}", place, (5 * side, 0), textcoords="offset points", **style)
    _name_axes(ax, "sorted errors, simulated", f"sorted errors of {name}")
    if finding:
        ax.set_title(
            textwrap.fill(f"The data have {describe_finding(finding)}", _TITLE_CHARACTERS),
            fontsize="small",
        )


def _errors_in_order(errors: Values, name: str, ax: Axes) -> None:
    _curve(errors, f"errors of {name}", _time([], errors.shape[1]), True, ax)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    ax.set_title("The rows depend on each other", fontsize="small")


def misfit_panels(
    stack: Float[np.ndarray, "sets n columns"],
    layout: Layout,
    structure: Structure | None,
    findings: list[Finding],
    dependent: bool,
) -> list[Panel]:
    """For the first column where something shows."""
    if len(stack) < 3 or stack.shape[1] == 1 or np.isnan(stack[0]).all():
        return []
    finding = next(iter(findings), None)
    column = finding.column if finding else _varying(stack)[0]
    name = column_names(layout)[column]
    errors = errors_of(stack[..., column], by_row=structure is not None)
    panels: list[Panel] = [functools.partial(_errors_in_order, errors, name)] * dependent
    return panels + [functools.partial(_sorted_errors, errors, finding, name)] * bool(
        finding or not dependent
    )
