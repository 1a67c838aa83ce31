"""Reweighted Gauss-Newton on a sketch, with differences under common keys.

Each descent is a generator: it yields points, and is sent their sketches. So many can run side by
side, and share each call of the simulator.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from .._space.chart import Chart
from .sketcher import Sketcher

_ITERATIONS = 25
# It stops after so many steps in a row that gain little.
_MOST_IDLE = 2
_STEP_LENGTHS = np.array([1, 0.4, 0.1])
# The first difference: of a logarithm; and else as a share of the range, or of so many times the
# parameter's size if that is less.
_FIRST_LOG_STEP = 0.1
_FIRST_STEP = 0.01
_WIDEST_RANGE = 1e4
# A difference changes by at most these factors at a time; by the first if its point failed.
_FAILED_CHANGE = 0.1
_CHANGES = (0.01, 10)
# Differences that must shrink by this factor are taken again before any step, up to so many times.
_FAR_TOO_LONG = 2
_RETRIES = 8
# Two descents have met when they are within so many differences of each other.
_MET = 2
# With no bound to say so, a scale may be positive: a step goes at most this share of the way to 0.
_TOWARDS_ZERO = 0.9
# So many differences move the simulations by about their own spread.
_DIFFERENCES_PER_UNIT = 3

Asking = Generator[np.ndarray, list, None]


class Start(NamedTuple):
    u: np.ndarray
    cost: float
    # How many descents ended here.
    votes: int = 1


def _first_steps(chart: Chart, u: np.ndarray) -> np.ndarray:
    widest = _WIDEST_RANGE * np.maximum(np.abs(u) / _WIDEST_RANGE**0.5, chart.smallest)
    size = np.where(chart.closed, np.minimum(chart.span, widest), np.maximum(np.abs(u), 1))
    return np.where(chart.log, _FIRST_LOG_STEP, _FIRST_STEP * size)


class _Descent:
    def __init__(self, sketcher: Sketcher, u: np.ndarray) -> None:
        self.sketcher = sketcher
        self.chart = sketcher.chart
        self.sketch = sketcher.sketch
        self.u = u
        self.steps = _first_steps(self.chart, u)
        self.cost = np.inf
        self.votes = 1

    def differences(self) -> tuple[np.ndarray, np.ndarray]:
        """The points to difference with, and their signed steps."""
        chart = self.chart
        self.steps = np.clip(self.steps, chart.step, np.maximum(chart.span / 3, chart.step))
        signed = np.where(self.u + self.steps > chart.upper, -self.steps, self.steps)
        return chart.snap(self.u + np.diag(signed))[chart.moving], signed

    def slopes(self, here: np.ndarray, beside: list, signed: np.ndarray) -> np.ndarray:
        """The Jacobian. It also sets better steps for next time."""
        rises = np.zeros((self.chart.size, len(here)))
        rises[self.chart.moving] = [here * np.nan if x is None else x - here for x in beside]
        failed = np.isnan(rises).any(1)
        rises[failed] = 0
        moves = np.linalg.norm(rises * self.sketch.weigh(here)[1], axis=1)
        change = np.clip(self.sketcher.move / (moves + 1e-12), *_CHANGES)
        self.steps = self.steps * np.where(failed, _FAILED_CHANGE, change)
        return (rises / signed[:, None]).T

    def _trials(self, here: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        u = self.u
        errors, weights = self.sketch.weigh(here)
        target = self.chart.solve(u, slopes * weights[:, None], -errors * weights)
        crossing = np.isinf(self.chart.stated[0]) & (u * target < 0) & (np.abs(u) > self.steps)
        longest = np.min(_TOWARDS_ZERO * u[crossing] / (u - target)[crossing], initial=1)
        return self.chart.snap(u + longest * _STEP_LENGTHS[:, None] * (target - u))

    def _joins(self, others: list["_Descent"]) -> bool:
        """Gives its votes to a better descent that it has met."""
        near = _MET * self.steps * self.sketch.move / self.sketcher.move
        for other in others:
            is_better = other is not self and other.votes and other.cost <= self.cost
            if is_better and np.all(np.abs(other.u - self.u) <= near):
                other.votes += self.votes
                self.votes = 0
                return True
        return False

    def run(self, others: list["_Descent"]) -> Asking:
        (here,) = yield self.u[None]
        if here is None:
            return
        self.cost = float(self.sketch.cost(here))
        idle = 0
        retries = _RETRIES
        for _ in range(_ITERATIONS):
            points, signed = self.differences()
            slopes = self.slopes(here, (yield points), signed)
            # Differences that were far too long, as across a narrow peak, point anywhere.
            shrunk = np.maximum(self.steps, self.chart.step) < np.abs(signed) / _FAR_TOO_LONG
            if shrunk.any() and retries:
                retries -= 1
                continue
            before = self.cost
            for trial in self._trials(here, slopes):
                (there,) = yield trial[None]
                if there is not None and (cost := float(self.sketch.cost(there))) < before:
                    self.u = trial
                    self.cost = cost
                    here = there
                    break
            idle = 0 if self.sketch.improves(before, self.cost) else idle + 1
            if self._joins(others) or idle == _MOST_IDLE:
                return


def descend(
    sketcher: Sketcher, points: np.ndarray, known: list[Start], allowance: float
) -> list[Start]:
    """The known optima and those below the points, without repeats, and the best first."""
    descents = [_Descent(sketcher, u) for u in [*(start.u for start in known), *points]]
    for descent, start in zip(descents, known, strict=False):
        descent.cost = start.cost
        descent.votes = start.votes
    asked = {run: next(run) for run in (x.run(descents) for x in descents[len(known) :])}
    stop = sketcher.simulations + allowance
    while asked and sketcher.simulations < stop and sketcher.left() >= sketcher.sets:
        answers = iter(sketcher.compare(np.vstack(list(asked.values()))))
        for run, question in list(asked.items()):
            try:
                asked[run] = run.send([next(answers) for _ in question])
            except StopIteration:
                del asked[run]
    found = [Start(x.u, x.cost, x.votes) for x in descents if x.votes and np.isfinite(x.cost)]
    return sorted(found, key=lambda start: start.cost)


def refined(sketcher: Sketcher, u: np.ndarray) -> np.ndarray:
    return next((start.u for start in descend(sketcher, u[None], [], sketcher.allowance)), u)


def units(sketcher: Sketcher, u: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """For each parameter, a change that moves the simulations by about their own spread."""
    chart = sketcher.chart
    (here,) = sketcher.compare(u[None])
    per_step = _DIFFERENCES_PER_UNIT / sketcher.move
    descent = _Descent(sketcher, u)
    if guess is not None:
        descent.steps = guess / per_step
    for _ in range(3 if guess is None else 1):
        points, signed = descent.differences()
        if here is not None:
            descent.slopes(here, sketcher.compare(points), signed)
    most = np.where(chart.log, np.minimum(1, chart.span / 4), chart.span / 4)
    return np.maximum(np.minimum(descent.steps * per_step, most), chart.step)
