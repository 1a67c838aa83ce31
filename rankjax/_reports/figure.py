"""The picture of an inference."""

import itertools
from typing import Any

import equinox as eqx
import jax
import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from .._core import drawing, keys
from .._core.parameters import Parameters
from .._simulators.simulations import Simulations
from .._test.calls import run
from .._test.evaluation import trace_simulator
from .._test.rank_test import RankTest
from .._verbs.region import region

_SIMULATED, _MOST_COLUMNS = 20, 3


@eqx.filter_jit
def _simulate(test: RankTest, theta: Parameters) -> jax.Array:
    seeds = jax.random.split(keys.stream(test.key, keys.Stream.PLOT), _SIMULATED)
    return Simulations(trace_simulator(test, theta), (seeds, None)).stack(theta.clipped())


def draw_inference(result: Any) -> Figure:
    test = result.test
    joint = result.searched or region(test, level=result.level, init=result.theta)
    side = max(3.6, 1.8 * len(joint.names) - 0.6)
    figure = pyplot.figure(figsize=(side + 4.9, side), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[side + 0.7, 4.2], squeeze=False)[0]
    _draw_region(left, joint, result.estimate)

    observed = np.asarray(test.data).reshape(len(test.data), -1)
    simulated = np.asarray(run(test, _simulate, test.parameters(result.theta)))
    simulated = simulated.reshape(-1, *observed.shape)
    simulated = simulated[np.isfinite(simulated).all((1, 2))]
    series = bool(getattr(test.statistic, "lags", 0)) or len(observed) == 1
    names = result.columns or [f"column {j}" for j in range(observed.shape[1])]
    if len(observed) == 1 or (observed.shape[1] == 1 and not result.columns):
        names = ["value"]
    if len(observed) == 1:
        observed, simulated = observed.T, simulated.transpose(0, 2, 1)
    # Fixed covariates have nothing to compare.
    shown = np.flatnonzero((simulated != observed).any((0, 1)))[:_MOST_COLUMNS].tolist() or [0]
    panels = right.subplots(len(shown), 1, squeeze=False)[:, 0]
    for ax, j in zip(panels, shown, strict=True):
        drawing.data_check(ax, observed[:, j], list(simulated[:, :, j]), names[j], series)
    panels[0].legend(frameon=False)
    p_value = "" if result.fit_p_value is None else f" (p = {result.fit_p_value:.2g})"
    panels[0].set_title(f"Data and fit{p_value}")
    return figure


def _draw_region(figure: Any, joint: Any, estimate: dict[str, float]) -> None:
    names = joint.names
    if len(names) == 1:
        ax = joint.plot(figure.subplots())
        ax.axvline(estimate[names[0]], color=drawing.VERMILION, linestyle="--", label="estimate")
        ax.legend()
    else:
        panels = drawing.corner(joint, drawing.corner_axes(len(names), figure))
        for (i, x), (j, y) in itertools.combinations(enumerate(names), 2):
            panels[j - 1, i].plot(estimate[x], estimate[y], "k+", markersize=10)
        panels[0, 0].set_title(f"{drawing.title(joint)}, + estimate")
