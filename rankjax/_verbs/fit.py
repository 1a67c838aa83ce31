"""Point estimates: a theta of low rank."""

import dataclasses
import enum
from typing import Any, Literal

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from .._core import limits, networks
from .._core.parameters import Parameters, unknown_name
from .._core.ranks import Band
from .._test.evaluation import sizes_of
from .._test.rank_test import RankTest
from .chart import Chart, starting_point
from .estimate import find_optima
from .landscape import Landscape
from .spsa import SPSA

_LEVEL = 0.95


class Status(enum.StrEnum):
    CONVERGED = "converged"
    OUT_OF_STEPS = "out_of_steps"
    NO_GRADIENT = "no_gradient"
    REJECTED = "rejected"

    @property
    def message(self) -> str:
        return {
            "converged": "The search ended at a theta that the test accepts.",
            "out_of_steps": "The search was still going. Raise `steps`, or go on from `.theta`.",
            "no_gradient": "The gradient is zero at the start. Try `gradient=rj.SPSA()`.",
            "rejected": "The test rejects the best theta found. The model may not fit these data; "
            "or try wider bounds, another `init` or more `starts`.",
        }[self]


@dataclasses.dataclass(frozen=True)
class Fit:
    """Attributes:
    theta: The estimate, in the structure of `init` or `bounds`.
    rank: The test's rank there, from 1 to m.
    trace: The objective at each step.
    path: Theta at each step, along a leading axis; `None` for a network.
    """

    theta: PyTree
    rank: int
    status: Status
    trace: np.ndarray = dataclasses.field(repr=False)
    path: PyTree | None = dataclasses.field(repr=False)

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    def coordinate(self, name: str) -> np.ndarray:
        """One parameter, such as "rate" or "w[0]", at each step and then at the estimate."""
        theta = Parameters.of(self.theta, None)
        if self.path is None or name not in theta.names():
            raise unknown_name(name, theta.names(), "one of the parameters with a path")
        j, steps = theta.names().index(name), len(self.trace)
        leaves = jax.tree.leaves(Parameters.of(self.path, None).free)
        path = np.hstack([np.reshape(leaf, (steps, -1)) for leaf in leaves])
        return np.append(path[:, j], theta.host_vector()[j])


def fit(
    test: RankTest,
    init: PyTree | None = None,
    *,
    optimizer: Any = None,
    gradient: SPSA | None = None,
    objective: Literal["smoothed_rank", "gap"] | None = None,
    steps: int | None = None,
    starts: int | None = None,
    trainable: Any = None,
    fresh_keys: bool = False,
) -> Fit:
    """Finds a theta of low smoothed rank. With no options it needs only wide bounds, or `init`.

    Args:
        optimizer: Any optax one. It steps in coordinates where 1 moves the simulations by about
            their own spread, so `optax.adam(0.05)` suits a parameter of any size. A network (more
            than 32 parameters) is stepped in its own weights.
        gradient: `SPSA()` replaces autodiff. It is also used where autodiff gives zero.
        objective: `"smoothed_rank"`, or `"gap"`.
        steps: The most steps from each start.
        starts: How many starts. By default, further ones are tried only when needed.
        trainable: The parameters to move: names such as `["layers.1"]`, each with all below it;
            an Equinox filter; or for an NNX module, an NNX filter.
        fresh_keys: Draws new noise at each step, so that a network cannot overfit it.

    >>> test = rj.RankTest(rj.models.Exponential(), [3, 12, 4, 1, 7], {"rate": (1e-3, 10)}, key=0)
    >>> print(rj.fit(test).status)
    converged
    """
    if objective not in (None, "smoothed_rank", "gap"):
        raise ValueError(f'`objective` must be "smoothed_rank" or "gap", not {objective!r}.')
    if not isinstance(gradient, SPSA | None):
        raise TypeError(f"`gradient` must be `rj.SPSA()` or None, not {gradient!r}.")
    steps = None if steps is None else limits.check_count("steps", steps, 1)
    starts = None if starts is None else limits.check_count("starts", starts, 1)
    theta = starting_point(test, init)
    sizes_of(test, theta)  # refuses a bad simulator or statistic before anything else
    moving, network = _moving(theta, trainable), theta.size > limits.SEARCH_PARAMETERS
    if init is None and (trainable is not None or network):
        raise ValueError("A network, and `trainable`, need `init` for the values to start from.")
    band = Band.of(test.m, min(_LEVEL, 1 - 1 / test.m))
    chart = None if network else Chart(test, theta, moving)
    if (starts or 1) > 1 and (chart is None or not chart.closed.any()):
        raise ValueError("Several `starts` need finite bounds to be drawn from.")
    u = None if init is None or chart is None else chart.snap(chart.to_u(theta.host_vector()))
    if chart and optimizer is None and gradient is None and objective is None and not fresh_keys:
        return _search(Landscape(test, chart, band), u, starts, steps)

    from . import optimise  # importing optax is slow, and the main job does without it

    options = {"objective": objective or "smoothed_rank", "fresh_keys": fresh_keys}
    if chart is None:
        run = optimise.optimise_network(test, theta, moving, optimizer, gradient, steps, **options)
    else:
        run = optimise.optimise(test, chart, u, optimizer, gradient, steps, starts, **options)
    estimate = theta.result(run.x)
    accepted, rank = test.accepts(estimate, ranks=(1, int(band.high[-1]))), int(test.rank(estimate))
    if network and not run.sloped.any():
        status = Status.NO_GRADIENT
    elif accepted and (run.settled or network or rank == 1):
        status = Status.CONVERGED
    else:
        status = Status.REJECTED if run.settled else Status.OUT_OF_STEPS
    path = theta.result(np.array(run.path)) if run.path else None
    return Fit(estimate, rank, status, np.sinh(run.losses), path)


def _search(land: Landscape, u: np.ndarray | None, starts: int | None, steps: int | None) -> Fit:
    chart, probes = land.chart, np.inf if steps is None else (steps + 1) * (starts or 1)
    best = find_optima(land, u, starts, everywhere=starts is not None, probes=probes)[0]
    status = Status.CONVERGED if best.verdict.accepted[0] else Status.REJECTED
    if land.evaluations >= probes and best.verdict.rank > 1:
        status = Status.OUT_OF_STEPS
    return Fit(
        chart.theta.result(chart.to_x(best.u)),
        int(best.verdict.rank),
        status,
        np.array([probe.verdict.smoothed_rank for probe in land.probes], float),
        chart.theta.result(chart.to_x(np.array([probe.u for probe in land.probes]))),
    )


def _moving(theta: Parameters, trainable: Any) -> np.ndarray:
    """Which entries of the parameter vector `trainable` picks."""
    leaves = jax.tree.leaves(theta.free)
    names = [trainable] if isinstance(trainable, str) else trainable
    if trainable is None:
        picks = [True] * len(leaves)
    elif isinstance(names, list | tuple | set) and all(isinstance(name, str) for name in names):
        known = theta.leaf_names()
        under = {name: [f"{leaf}.".startswith(f"{name}.") for leaf in known] for name in names}
        for name in (name for name in names if not any(under[name])):
            raise unknown_name(name, known, "one of the parameters")
        picks = np.any([[False] * len(known), *under.values()], axis=0)
    elif isinstance(theta.free, networks.SplitModule):
        picks = networks.nnx_filter(theta.free, trainable)
    else:
        paths = jax.tree.leaves_with_path(eqx.filter(theta.unpack(), trainable))
        chosen = {path for path, _ in paths}
        picks = [path in chosen for path, _ in jax.tree.leaves_with_path(theta.free)]
    if not any(picks):
        raise ValueError("`trainable` picks no parameter.")
    return np.repeat(picks, [leaf.size for leaf in leaves])
