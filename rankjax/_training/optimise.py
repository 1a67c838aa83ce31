"""`fit` with an optimiser: the choice of gradient, of starts, and when to start again."""

import functools
from typing import Any

import numpy as np
import optax

from .._core import keys
from .._core.program import derivative_rules
from .._ranking.ranker import Ranker
from .._search.gauss_newton import refined
from .._search.screen import Screen, default_starts
from .._search.sketcher import Sketcher
from .._space.chart import Chart
from .._space.parameters import Parameters
from .descent import Problem
from .driver import LEG, Run, descend, train, with_extra_args
from .spsa import SPSA

_STEPS = 600
_NETWORK_STEPS = 1000
_ADAM = optax.adam(0.05)
# A network's rate falls to this share of the first, so that the last steps average out the noise.
_NETWORK_RATE = 3e-3
_LAST_RATE_SHARE = 0.01
# A run that ends above this share of the ranks has not found the data.
_LOST = 0.8


@functools.cache
def _network_optimizer(steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(_NETWORK_RATE, steps, alpha=_LAST_RATE_SHARE))


def _problem(ranker: Ranker, theta: Parameters, spsa: SPSA | None, **options: Any) -> Problem:
    if spsa is None and ranker.simulator.on_host and not ranker.statistic.guided:
        spsa = SPSA()
    rules = derivative_rules(ranker) if spsa is None and not ranker.statistic.guided else ()
    return Problem(ranker, theta, spsa=spsa, rules=rules, **options)


def optimise_network(
    ranker: Ranker,
    theta: Parameters,
    moving: np.ndarray,
    optimizer: Any,
    spsa: SPSA | None,
    steps: int | None,
    **options: Any,
) -> Run:
    steps = steps or _NETWORK_STEPS
    optimizer = with_extra_args(_network_optimizer(steps) if optimizer is None else optimizer)
    ranker = ranker if options["fresh_keys"] else ranker.with_kept_noise()
    return train(_problem(ranker, theta, spsa, network=True, **options), optimizer, moving, steps)


def optimise(
    ranker: Ranker,
    chart: Chart,
    init: np.ndarray | None,
    optimizer: Any,
    spsa: SPSA | None,
    steps: int | None,
    starts: int | None,
    **options: Any,
) -> Run:
    ranker = ranker.with_kept_noise()
    steps = steps or _STEPS
    optimizer = with_extra_args(_ADAM if optimizer is None else optimizer)
    sketcher = Sketcher(ranker, chart)
    rng = keys.host_rng(ranker.key, keys.Stream.START)
    problem = _problem(ranker, chart.theta, spsa, network=False, **options)

    def run_from(u: np.ndarray) -> Run:
        # Autodiff is silently zero through a count, or a weight that enters as `u < w`.
        if problem.spsa is None and not descend(problem, optimizer, sketcher, u, 1).sloped.all(
            where=chart.moving
        ):
            blind = _problem(ranker, chart.theta, SPSA(), network=False, **options)
            return descend(blind, optimizer, sketcher, u, steps)
        return descend(problem, optimizer, sketcher, u, steps)

    def sketched(count: int) -> list[np.ndarray]:
        screen = Screen(sketcher, rng)
        screen.search(max(count, default_starts(chart.size)))
        return [*(start.u for start in screen.found), *chart.scatter(count, rng)][:count]

    points = [] if init is None else [init]
    if wanted := (starts or 1) - len(points):
        points += sketched(wanted)
    run = min(map(run_from, points), key=lambda run: run.loss)
    lost = np.sinh(run.loss) > (0 if problem.objective == "gap" else _LOST * ranker.m)
    if lost and starts is None and init is not None and len(run.losses) > 3 * LEG:
        # Far from the data a kernel is flat, and the rank with it. The sketch still slopes there.
        near = sketched(1)[0] if chart.closed.all() else refined(sketcher, init)
        again = run_from(near)
        if again.loss < run.loss:
            return again._replace(losses=run.losses + again.losses, path=run.path + again.path)
    return run
