"""The picture of an inference."""

import itertools
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._core import keys
from .._core.ranks import Band
from .._ranking.rank_test import RankTest
from .._ranking.ranker import Ranker
from .._search.regions import RankedPoints, find_region
from .._space.parameters import Parameters
from . import drawing

_SIMULATED = 20
_MOST_COLUMNS = 3


def _simulate(ranker: Ranker, theta: Parameters) -> jax.Array:
    seeds = jax.random.split(keys.stream(ranker.key, keys.Stream.PLOT), _SIMULATED)
    return ranker.simulations((seeds, None)).stack(theta.clipped())


def draw_inference(
    test: RankTest,
    fitted: PyTree,
    level: float,
    estimate: dict[str, float],
    fit_p_value: float | None,
    searched: RankedPoints | None,
) -> Figure:
    theta = test.parameters(fitted)
    ranker = test.ranker(theta)
    joint = searched or find_region(ranker, theta, Band.of(test.m, level), is_start=True)
    side = max(3.6, 1.8 * len(joint.names) - 0.6)
    figure = pyplot.figure(figsize=(side + 4.9, side), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[side + 0.7, 4.2], squeeze=False)[0]
    _draw_region(left, joint, estimate)
    first = _draw_data(right, ranker, theta)
    first.legend(frameon=False)
    first.set_title("Data and fit" + ("" if fit_p_value is None else f" (p = {fit_p_value:.2g})"))
    return figure


def _draw_data(figure: Any, ranker: Ranker, theta: Parameters) -> Axes:
    """A panel for each of the first few simulated columns. Returns the top one."""
    layout = ranker.data.layout
    observed = np.asarray(ranker.data.values).reshape(layout.shape[0], -1)
    simulated = np.asarray(ranker.run(_simulate, theta))
    simulated = simulated[layout.usable(simulated)].reshape(-1, *observed.shape)
    structure = ranker.statistic.knowledge.structure
    is_panel = structure is not None and structure.ages is not None
    series = (bool(ranker.statistic.lags_seen) and not is_panel) or len(observed) == 1
    titles = layout.responses.titles()
    names = [title or f"column {j}" for j, title in enumerate(titles)]
    if len(observed) == 1 or titles == [""]:
        names = ["value"]
    if len(observed) == 1:
        observed = observed.T
        simulated = simulated.transpose(0, 2, 1)
    # Fixed covariates have nothing to compare.
    varies = (np.nan_to_num(simulated) != np.nan_to_num(observed)).any((0, 1))
    shown = np.flatnonzero(varies)[:_MOST_COLUMNS].tolist() or [0]
    panels = figure.subplots(len(shown), 1, squeeze=False)[:, 0]
    for ax, j in zip(panels, shown, strict=True):
        drawing.data_check(ax, observed[:, j], list(simulated[:, :, j]), names[j], series)
    return panels[0]


def _draw_region(figure: Any, joint: RankedPoints, estimate: dict[str, float]) -> None:
    names = joint.names
    if len(names) == 1:
        ax = drawing.region(joint, figure.subplots())
        ax.axvline(estimate[names[0]], color=drawing.VERMILION, linestyle="--", label="estimate")
        ax.legend()
    else:
        panels = drawing.corner(joint, drawing.corner_axes(len(names), figure))
        for (i, x), (j, y) in itertools.combinations(enumerate(names), 2):
            panels[j - 1, i].plot(estimate[x], estimate[y], "k+", markersize=10)
        panels[0, 0].set_title(f"{drawing.title(joint)}, + estimate")
