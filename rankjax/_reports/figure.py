"""The picture of an inference: the parameters on the left, and the data on the right."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colors, pyplot, ticker
from matplotlib.figure import Figure

from .._search.diagnosis import diagnose, simulate_fit
from .._search.intervals import Interval
from .._search.outline import Outline
from .._search.search import Search
from .._search.trail import Trail
from . import drawing
from .data_panels import data_panels, misfit_panels

# A budget may be all that the user can pay, so under one the band comes from so few simulations.
_SIMULATED_UNDER_BUDGET = 20
# With more parameters than this, their pairs are too many to read.
_MOST_PAIRED = 4
# Names share an axis of the forest while its range is at most so many times their intervals.
_SHARED_RANGE = 25
# In inches: a panel of data, and a row and an axis of the forest.
_PANEL = (4.4, 2.7)
_LEAST_HEIGHT = 3.6
_ROW = 0.17
_AXIS = 0.35


class Summary(NamedTuple):
    estimate: dict[str, float]
    intervals: dict[str, Interval]
    fit_p_value: float | None
    is_misfit: bool
    dependent: bool


def draw_inference(search: Search, trail: Trail, summary: Summary) -> Figure:
    most = np.inf if trail.budget is None else _SIMULATED_UNDER_BUDGET
    stack = simulate_fit(search, trail.centres[0].u, most)
    structure = search.sketcher.learned.structure
    layout = search.ranker.data.layout
    panels = data_panels(stack, layout, trail.test.table, structure)
    findings = diagnose(stack, structure) if summary.is_misfit else []
    if summary.is_misfit or summary.dependent:
        panels += misfit_panels(stack, layout, structure, findings, summary.dependent)
    size = search.chart.size
    is_forest = size > _MOST_PAIRED or bool(search.chart.step.any() and size > 1)
    # Under misfit, the exact tests may all reject.
    is_forest |= size == 1 and summary.is_misfit
    # The probes would outline far less than the intervals allow.
    is_forest |= any(x.approximate and x.at_bound for x in summary.intervals.values())
    blocks = _blocks(summary.intervals)
    width = 4.2 if is_forest else max(4.2, 1.8 * size)
    height = _ROW * len(summary.intervals) + _AXIS * len(blocks) + 0.5 if is_forest else width - 0.6
    columns = 1 + (len(panels) > 3)
    rows = -(-len(panels) // columns)
    height = max(height, _PANEL[1] * rows, _LEAST_HEIGHT)
    figure = pyplot.figure(figsize=(width + _PANEL[0] * columns, height), layout="constrained")
    ratios = [width, _PANEL[0] * columns]
    left, right = figure.subfigures(1, 2, width_ratios=ratios, squeeze=False)[0]
    if is_forest:
        _draw_forest(left, summary, blocks)
    elif size == 1:
        _draw_probes(left, search, summary)
    else:
        _draw_pairs(left, search, trail, summary)
    axes = [right.add_subplot(rows, columns, index + 1) for index in range(len(panels))]
    for ax, draw in zip(axes, panels, strict=True):
        draw(ax)
        if height / rows > _PANEL[0]:
            ax.set_box_aspect(1)
    axes[0].legend(frameon=False, fontsize="small")
    p_value = summary.fit_p_value
    axes[0].set_title("Data and fit" + ("" if p_value is None else f" (p = {p_value:.2g})"))
    return figure


def _draw_probes(figure: Any, search: Search, summary: Summary) -> None:
    """One parameter's p-values, at the thetas near the region that the search tried."""
    name, interval = next(iter(summary.intervals.items()))
    xs = search.chart.to_x(np.array([probe.u for probe in search.probes]))[:, 0]
    p_values = np.array([probe.verdict.p_value[0] for probe in search.probes])
    is_far = (xs < interval.low - interval.width) | (xs > interval.high + interval.width)
    is_far &= not is_far.all()
    xs, first = np.unique(xs[~is_far], return_index=True)
    ax = drawing.p_value_curve(figure.subplots(), name, xs, p_values[~is_far][first], interval)
    ax.lines[0].set_linestyle("none")
    ax.axvline(summary.estimate[name], color=drawing.VERMILION, linewidth=1, label="estimate")
    ax.legend(frameon=False, loc="upper right")
    ax.set_title("The exact tests that were made")


def _draw_pairs(figure: Any, search: Search, trail: Trail, summary: Summary) -> None:
    theta = search.chart.theta
    order = theta.display_order()
    names = [theta.names()[j] for j in order]
    outline = Outline(search, trail.centres)
    panels = drawing.corner_axes(len(names), figure)
    shade = colors.ListedColormap([colors.to_rgba(drawing.BLUE, drawing.FILL_ALPHA)])
    for i, j in itertools.combinations(range(len(names)), 2):
        ax = panels[j - 1, i]
        xs, ys, sizes = outline.shadow(order[i], order[j])
        ax.plot(summary.estimate[names[i]], summary.estimate[names[j]], "k+", markersize=10)
        inside = sizes <= 1
        if inside.any():
            ax.contourf(xs, ys, sizes, [-1, 1], cmap=shade)
            if not inside.all():
                ax.contour(xs, ys, sizes, [1], colors=drawing.BLUE, linewidths=1)
            xs, ys = (
                _around(axis, seen) for axis, seen in [(xs, inside.any(0)), (ys, inside.any(1))]
            )
        drawing.label(ax, {names[i]: xs, names[j]: ys})
        ax.set(xlim=xs[[0, -1]], ylim=ys[[0, -1]])
        if j < len(names) - 1:
            ax.set_xlabel("")
        if i > 0:
            ax.set_ylabel("")
    title = f"{drawing.percent(trail.band.attained)} joint region, interpolated"
    if summary.is_misfit:
        title = "Joint region with the misfit forgiven, interpolated"
    figure.suptitle(title if search.accepted(0) else "The joint test accepts nothing")


def _around(axis: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The part of a grid's axis where something is seen, with a margin."""
    first, last = np.flatnonzero(seen)[[0, -1]]
    margin = (last - first) // 8 + 1
    return axis[max(first - margin, 0) : last + margin + 1]


def _blocks(intervals: dict[str, Interval]) -> list[list[str]]:
    """Runs of names whose intervals can be read on one axis."""
    blocks: list[list[str]] = [[]]
    for name in intervals:
        ends = np.array([tuple(intervals[x]) for x in [*blocks[-1], name]])
        ends = ends[np.isfinite(ends).all(1)]
        if len(ends) > 1 and np.ptp(ends) > _SHARED_RANGE * np.diff(ends).min():
            blocks.append([])
        blocks[-1].append(name)
    return blocks


def _draw_forest(figure: Any, summary: Summary, blocks: list[list[str]]) -> None:
    ratios = [len(names) + 0.5 for names in blocks]
    panels = figure.subplots(len(blocks), 1, height_ratios=ratios, squeeze=False)[:, 0]
    for ax, names in zip(panels, blocks, strict=True):
        rows = np.arange(len(names))
        intervals = [summary.intervals[name] for name in names]
        ends = np.array([tuple(interval) for interval in intervals])
        estimates = [summary.estimate[name] for name in names]
        seen = np.append(ends[np.isfinite(ends)], estimates)
        ends = np.clip(ends, seen.min() - np.ptp(seen) / 4, seen.max() + np.ptp(seen) / 4)
        ax.hlines(rows, *ends.T, color=drawing.BLUE, linewidth=2)
        ax.plot(estimates, rows, "o", color="black", markersize=3.5)
        # An arrowhead marks an end that a bound sets, or that was not settled.
        marked = np.array(
            [
                (x.low_at_bound or x.low_approximate, x.high_at_bound or x.high_approximate)
                for x in intervals
            ]
        )
        for side, marker in enumerate("<>"):
            ax.plot(ends[marked[:, side], side], rows[marked[:, side]], marker, color=drawing.BLUE)
        if seen.min() < 0 < seen.max():
            ax.axvline(0, color=drawing.GREY, linewidth=0.8, zorder=0)
        ax.set_yticks(rows, list(map(drawing.literal, names)), fontsize="small")
        ax.set_ylim(len(names) - 0.4, -0.6)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5))
    level = next(iter(summary.intervals.values())).level
    panels[0].set_title(f"Estimates and {drawing.percent(level)} intervals")
