"""The loop that drives any optimiser, in legs. Between legs it rescales the coordinates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from .._core import compiled
from .._core.terminal import progress
from .._search import gauss_newton
from .._search.sketcher import Sketcher
from .._space.chart import Chart
from .._space.parameters import Parameters
from .descent import Frame, Problem, evaluate, update

LEG = 20
# The run has settled when steps this much shorter than the first bring nothing.
_SETTLED = 1 / 50
_MOST_STRETCH = 8.0
# A leg that gains less than this shortens the steps by this factor. One whose best point comes
# after this share of it is still travelling, and doubles them.
_LEAST_GAIN = 1e-3
_SHRINKAGE = 0.4
_LATE_SHARE = 0.8
# A whole number's unit is this many of its steps, since an optimiser moves by a small part of one.
_LATTICE_UNIT = 10


class Run(NamedTuple):
    x: np.ndarray
    loss: float
    losses: list[float]
    path: list[np.ndarray]
    settled: bool
    # Which parameters had a gradient at the start.
    sloped: np.ndarray


class Stepper:
    def __init__(self, problem: Problem, optimizer: Any, v: np.ndarray) -> None:
        self.problem = problem
        self.optimizer = optimizer
        self.free = jax.device_put(problem.theta.at(v).free)
        self.state = optimizer.init(self.free)
        self.steps = 0
        self.first_gradient: Any = None

    def _run(self, fn: Callable, *args: Any) -> Any:
        return self.problem.ranker.simulator.run(lambda: compiled.run(fn, *args))

    def leg(self, frame: Frame, steps: int) -> tuple[np.ndarray, list[jax.Array]]:
        """The losses and positions. They are fetched once, so that the device is never idle."""
        losses = []
        positions = []
        frame = jax.device_put(frame)
        for _ in range(steps):
            args = (self.problem, frame, np.array(self.steps, np.int32), self.free)
            loss, gradient, x = self._run(evaluate, *args)
            self.free, self.state = self._run(
                update, self.optimizer, *args, self.state, loss, gradient
            )
            self.first_gradient = gradient if self.steps == 0 else self.first_gradient
            self.steps += 1
            losses.append(loss)
            positions.append(x)
        return np.nan_to_num(np.array(jax.device_get(losses), float), nan=np.inf), positions

    def sloped(self) -> np.ndarray:
        return _on_host(self.first_gradient) != 0


def _on_host(free: Any) -> np.ndarray:
    return Parameters(free, None, None).host_vector()


def _frame(chart: Chart, u: np.ndarray, v: Any, scale: np.ndarray) -> Frame:
    room = chart.lower - u, chart.upper - u
    return Frame(chart.to_x(u), v, scale * chart.moving, *room, chart.log, chart.slope(u))


def descend(problem: Problem, optimizer: Any, sketcher: Sketcher, u: np.ndarray, steps: int) -> Run:
    """Each leg starts from the best point so far, with shorter steps if the last leg found none."""
    chart = sketcher.chart
    stepper = Stepper(problem, optimizer, np.zeros(len(u)))
    best = np.inf
    stretch = 1.0
    units = None
    losses = []
    path = []
    with progress("Fitting", steps) as bar:
        while len(losses) < steps and stretch > _SETTLED:
            units = gauss_newton.units(sketcher, u, units)
            scale = np.maximum(stretch * units, _LATTICE_UNIT * chart.step)
            frame = _frame(chart, u, _on_host(stepper.free), scale)
            values, positions = stepper.leg(frame, min(LEG, steps - len(losses)))
            xs = np.clip(np.array(jax.device_get(positions), float), chart.low, chart.high)
            # Under fresh keys one low value is luck, so the last point and the mean count instead.
            index = len(values) - 1 if problem.fresh_keys else int(np.argmin(values))
            reached = values.mean() if problem.fresh_keys else values[index]
            before = best if problem.fresh_keys else min(best, values[0])
            gained = reached < before - _LEAST_GAIN
            if reached < best or problem.fresh_keys:
                u = chart.snap(chart.to_u(xs[index]))
                best = reached
            travelling = gained and index >= _LATE_SHARE * (len(values) - 1)
            change = 2 if travelling else 1 if gained else _SHRINKAGE
            stretch = min(stretch * change, _MOST_STRETCH)
            losses += values.tolist()
            path += list(xs)
            bar.update(len(values))
    return Run(chart.to_x(u), best, losses, path, stretch <= _SETTLED, stepper.sloped())


def train(problem: Problem, optimizer: Any, moving: np.ndarray, steps: int) -> Run:
    """For a network, whose initialisation has already scaled its weights."""
    x = problem.theta.host_vector()
    zeros = np.zeros_like(x)
    room = np.full_like(x, 1e30)
    if (bounds := problem.theta.bounds) is not None:
        below = np.maximum(bounds.low - x, -room)
        above = np.minimum(bounds.high - x, room)
    else:
        below = -room
        above = room
    frame = Frame(x, x, moving.astype(float), below, above, zeros > 0, zeros)
    stepper = Stepper(problem, optimizer, x)
    best = np.inf
    losses = []
    with progress("Training", steps) as bar:
        while len(losses) < steps:
            values, positions = stepper.leg(frame, min(LEG, steps - len(losses)))
            index = -1 if problem.fresh_keys else int(np.argmin(values))
            if problem.fresh_keys or values[index] < best:
                x = positions[index]
                best = values[index]
            losses += values.tolist()
            bar.update(len(values))
    return Run(np.asarray(x, float), best, losses, [], False, stepper.sloped())


def with_extra_args(optimizer: Any) -> optax.GradientTransformationExtraArgs:
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)  # pyright: ignore[reportArgumentType]
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"`optimizer` must be one such as `optax.adam(0.05)`, not {optimizer!r}.")
    return optax.with_extra_args_support(optimizer)
