"""Point estimates: a theta of low rank."""

from typing import Any, Literal

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from .._core import limits
from .._core.ranks import Band
from .._ranking.given import starting_point
from .._ranking.rank_test import RankTest
from .._reports.fit import Fit, Status
from .._search.budget import default_cap
from .._search.pieces import Pieces
from .._search.search import Search
from .._space import networks
from .._space.chart import Chart
from .._space.parameters import Parameters
from .._training.spsa import SPSA

_LEVEL = 0.95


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
            their own spread, so `optax.adam(0.05)` suits a parameter of any size. A network (over
            32 parameters, or 100 with bounds and a score) is stepped in its own weights.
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
    ranker = test.ranker(theta)
    moving = _moving(theta, trainable)
    network = theta.size > limits.search_parameters(ranker.statistic.guided and bool(theta.bounds))
    if init is None and (trainable is not None or network):
        raise ValueError("A network, and `trainable`, need `init` for the values to start from.")
    band = Band.of(test.m, min(_LEVEL, 1 - 1 / test.m))
    chart = None if network else Chart(theta, ranker.data.values, ranker.statistic.guided, moving)
    if (starts or 1) > 1 and (chart is None or not chart.closed.any()):
        raise ValueError("Several `starts` need finite bounds to be drawn from.")
    u = None if init is None or chart is None else chart.start
    if chart and optimizer is None and gradient is None and objective is None and not fresh_keys:
        cap = np.inf if starts or steps else default_cap(ranker, chart.size) - ranker.spent
        return _search(Search(ranker, chart, band, budget=cap), u, starts, steps)

    from .._training import optimise  # importing optax is slow, and the main job does without it

    options = {"objective": objective or "smoothed_rank", "fresh_keys": fresh_keys}
    if chart is None:
        run = optimise.optimise_network(
            ranker, theta, moving, optimizer, gradient, steps, **options
        )
    else:
        run = optimise.optimise(ranker, chart, u, optimizer, gradient, steps, starts, **options)
    estimate = theta.result(run.x, ranker.place(theta))
    accepted = test.accepts(estimate, ranks=(1, int(band.high[-1])))
    rank = int(test.rank(estimate))
    if network and not run.sloped.any():
        status = Status.NO_GRADIENT
    elif accepted and (run.settled or network or rank == 1):
        status = Status.CONVERGED
    else:
        status = Status.REJECTED if run.settled else Status.OUT_OF_STEPS
    path = theta.result(np.array(run.path)) if run.path else None
    return Fit(estimate, rank, status, np.sinh(run.losses), path)


def _search(search: Search, u: np.ndarray | None, starts: int | None, steps: int | None) -> Fit:
    chart = search.chart
    probes = np.inf if steps is None else (steps + 1) * (starts or 1)
    pieces = Pieces(search, probes)
    pieces.find(u, starts, all_pieces=False)
    best = pieces.estimate
    status = Status.CONVERGED if best.verdict.accepted[0] else Status.REJECTED
    if len(search.probes) >= probes and best.verdict.rank > 1:
        status = Status.OUT_OF_STEPS
    return Fit(
        chart.theta.result(chart.to_x(best.u), search.ranker.place(chart.theta)),
        int(best.verdict.rank),
        status,
        np.array([probe.verdict.smoothed_rank for probe in search.probes], float),
        chart.theta.result(chart.to_x(np.array([probe.u for probe in search.probes]))),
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
            raise limits.unknown_name(name, known, "one of the parameters")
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
