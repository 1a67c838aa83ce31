"""Starts: thetas whose simulations match a sketch of the data.

Points from all over the bounds are screened, and the best go downhill by Gauss-Newton, with
differences under common keys. The mirror images of the best optima are then tried too.
"""

import itertools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from .._core.arrays import float_dtype
from .._core.limits import precision_error
from .._data.checks import median_deviation
from .._features.design import lagged
from .._ranking.ranker import Ranker
from .._space.chart import Chart
from .._space.parameters import Parameters
from .sketches import MOST_RELATED_COLUMNS, AbstractSketch, MeanCurve, Quantiles, Stack

# A sketch is made from about so many simulated rows, in at most so many data sets.
_ROWS = 1000
_MOST_SETS = 24
# Each cell's mean needs this many data sets, however many rows they have.
_CURVE_SETS = 16
_SCREENED_PER_PARAMETER = 24
_ITERATIONS = 25
# Differences that must shrink by this factor are taken again before any step, up to so many times.
_FAR_TOO_LONG = 2
_RETRIES = 8


def _simulate(ranker: Ranker, theta: Parameters, sets: int, x: Array) -> tuple[Array, Array | None]:
    """Some data sets, and their summaries if those are all that the statistic sees."""
    stack = ranker.simulations(ranker.draws().seeds)[:sets].stack(theta.at(x).clipped())
    return stack, jax.vmap(ranker.statistic.reduced)(stack)


def _reduce_observed(ranker: Ranker) -> Array | None:
    return ranker.statistic.reduced(ranker.data.values)


def default_starts(parameters: int) -> int:
    return min(4 + 3 * parameters, 24)


class Start(NamedTuple):
    u: np.ndarray
    cost: float


class Starts:
    """`ranker` has its noise drawn."""

    def __init__(self, ranker: Ranker, chart: Chart, budget: float) -> None:
        self.chart = chart
        self.budget = budget
        self.simulations = 0
        self._layout = jax.device_get(ranker.data.layout)
        self._lags = ranker.statistic.lags_seen
        learned = jax.device_get(ranker.statistic.knowledge)
        self._structure = learned.structure
        self._values = values = np.asarray(ranker.data.values, float)
        self._fill = median_deviation(values.reshape(len(values), -1))[0].reshape(values.shape[1:])
        summary = None
        if jax.eval_shape(ranker.statistic.reduced, self._layout.example()) is not None:
            summary = ranker.bind(_reduce_observed)()[None]
        observed = self._columns(values[None], summary)
        if not observed.size:
            raise ValueError(f"The summary of the observed data is not finite.{self.nan_hint}")
        structure = self._structure
        is_curve = structure is not None and structure.trend
        self.sketch: AbstractSketch = MeanCurve(observed) if is_curve else Quantiles(observed)
        by_cell = is_curve or (structure is not None and not structure.lags)
        wanted = _CURVE_SETS if by_cell else min(_ROWS / len(values), _MOST_SETS)
        affordable = budget / (10 * _SCREENED_PER_PARAMETER * chart.size)
        self.sets = int(max(2, min(wanted, ranker.m, affordable)))
        self._simulate = ranker.bind(_simulate, chart.theta, self.sets)
        self._scattered = False
        # The thetas of the stored curves, the closest to the data first.
        self._hints = np.empty((0, chart.size))
        if learned.curves is not None:
            closest = np.argsort(learned.curves.errors(observed[0]))
            self._hints = chart.snap(chart.to_u(learned.curves.thetas[closest].astype(float)))

    @property
    def nan_hint(self) -> str:
        """For errors about NaN."""
        if self._layout.missing is None:
            return ""
        return (
            " Your own functions get NaN in empty cells, and must skip them, as `jnp.nansum` does."
        )

    def _columns(self, stack: np.ndarray, summaries: np.ndarray | None) -> Stack:
        layout = self._layout
        usable = layout.usable(stack)
        if summaries is not None:
            return np.asarray(summaries, float)[usable & np.isfinite(summaries).all(1), :, None]
        stack = np.asarray(stack, float)
        if (structure := self._structure) is not None:
            with np.errstate(invalid="ignore"):
                cells = structure.arrange_all(stack)
            if structure.has_holes:
                fill = structure.arrange(np.broadcast_to(self._fill, layout.shape))
                cells = np.where(np.isnan(cells), fill, cells)
            if structure.trend or not self._lags:
                return cells[usable]
            return np.stack([lagged(x.T, self._lags, np.empty(0)) for x in cells])[usable]
        tables = list(map(layout.filled, stack, itertools.repeat(self._fill)))
        room = MOST_RELATED_COLUMNS - tables[0][0].size * (self._lags + 1)
        context = layout.context[:, : max(room, 0)]
        return np.stack([lagged(table, self._lags, context) for table in tables])[usable]

    def _draw(self, u: np.ndarray) -> np.ndarray:
        self.simulations += self.sets
        return self._columns(*self._simulate(self.chart.to_x(u)))

    def affords(self, points: int) -> bool:
        return self.simulations + points * self.sets <= self.budget

    def residuals(self, points: np.ndarray) -> np.ndarray:
        """One row for each point; NaN where every simulation fails."""
        return self.sketch.compare(map(self._draw, points))

    def slopes(
        self, u: np.ndarray, residual: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian by differences, and better steps for next time."""
        chart = self.chart
        steps = np.clip(steps, chart.step, np.maximum(chart.span / 3, chart.step))
        signs = np.where(u + steps > chart.upper, -1, 1)
        points = chart.snap(u + np.diag(signs * steps))[chart.moving]
        rises = np.zeros((chart.size, len(residual)))
        rises[chart.moving] = self.residuals(points) - residual
        failed = np.isnan(rises).any(1)
        rises[failed] = 0
        moves = np.linalg.norm(rises * self.sketch.weigh(residual)[1], axis=1)
        change = np.where(failed, 0.1, np.clip(self.sketch.move / (moves + 1e-12), 0.01, 10))
        return (rises / (signs * steps)[:, None]).T, steps * change

    def first_steps(self, u: np.ndarray) -> np.ndarray:
        chart = self.chart
        size = np.where(chart.closed, chart.span, np.maximum(np.abs(u), 1))
        return np.where(chart.log, 0.1, 0.01 * size)

    def units(self, u: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        """For each parameter, a change that moves the simulations by about their own spread."""
        chart = self.chart
        (residual,) = self.residuals(u[None])
        steps = self.first_steps(u) if guess is None else guess * self.sketch.move / 3
        for _ in range(3 if guess is None else 1):
            if np.isfinite(residual).all() and self.affords(chart.size):
                steps = self.slopes(u, residual, steps)[1]
        most = np.where(chart.log, np.minimum(1, chart.span / 4), chart.span / 4)
        return np.maximum(np.minimum(steps * 3 / self.sketch.move, most), chart.step)

    def refine(self, u: np.ndarray, known: list[Start], iterations: int = _ITERATIONS) -> Start:
        """Reweighted Gauss-Newton. It stops early on reaching a start that is already known."""
        chart = self.chart
        (residual,) = self.residuals(u[None])
        steps = self.first_steps(u)
        idle = 0
        retries = _RETRIES
        for _ in range(iterations):
            if not (np.isfinite(residual).all() and self.affords(chart.size + 4)):
                break
            tried = steps
            slopes, steps = self.slopes(u, residual, steps)
            # Differences that were far too long, as across a narrow peak, point anywhere.
            if np.any(np.maximum(steps, chart.step) < tried / _FAR_TOO_LONG) and retries:
                retries -= 1
                continue
            errors, weights = self.sketch.weigh(residual)
            cost = self.sketch.cost(residual)
            target = chart.solve(u, slopes * weights[:, None], -errors * weights)
            # With no bound to say so, a scale may be positive: approach 0 before crossing it.
            crossing = np.isinf(chart.stated[0]) & (u * target < 0) & (np.abs(u) > steps)
            longest = np.min(0.9 * u[crossing] / (u - target)[crossing], initial=1)
            for length in longest * np.array([1, 0.4, 0.1]):
                trial = chart.snap(u + length * (target - u))
                (moved,) = self.residuals(trial[None])
                if self.sketch.cost(moved) < cost:
                    u = trial
                    residual = moved
                    break
            idle = 0 if self.sketch.improves(cost, self.sketch.cost(residual)) else idle + 1
            for other in known:
                if other.cost <= self.sketch.cost(residual) and np.all(
                    np.abs(other.u - u) < 2 * steps
                ):
                    return other
            if idle == 2:
                break
        return Start(u, self.sketch.cost(residual))

    def _mirrors(self, u: np.ndarray) -> np.ndarray:
        """u with two like parameters swapped, or one negated: where a symmetry would put a twin."""
        chart = self.chart
        points = [u]
        for i, j in itertools.combinations(range(chart.size), 2):
            if chart.closed[i] and np.array_equal(chart.stated[:, i], chart.stated[:, j]):
                points.append(u.copy())
                points[-1][[i, j]] = u[[j, i]]
        # Not an open parameter, which may be a scale that the user takes to be positive.
        signed = chart.closed & ~chart.log & (chart.lower < -np.abs(u))
        flips = u * (1 - 2 * np.eye(chart.size)[signed])
        return chart.snap(np.vstack([*points, flips])[1:])

    def find(self, count: int, rng: np.random.Generator) -> list[Start]:
        """Distinct local optima, the best first, from `count` or more points all over the box."""
        found: list[Start] = []
        mirrored: set[int] = set()
        first = not self._scattered
        self._scattered = True

        def descend_from(points: np.ndarray, count: int) -> None:
            if not len(points) or not self.affords(len(points)):
                return
            costs = np.array([self.sketch.cost(residual) for residual in self.residuals(points)])
            for index in np.argsort(costs)[:count]:
                if np.isfinite(costs[index]) and self.affords(1):
                    start = self.refine(points[index], found)
                    found.extend([] if any(start is other for other in found) else [start])
            found.sort(key=lambda start: start.cost)

        screened = min(_SCREENED_PER_PARAMETER * (self.chart.size + 1), self.budget / self.sets / 4)
        hints, self._hints = np.split(self._hints, [count])
        descend_from(hints, count)
        points = self.chart.scatter(max(int(screened), 1), rng)
        if first:  # a regression saturates nearly everywhere but in the middle
            points[0] = self.chart.middle
        descend_from(points, count)
        if not found and first:
            raise ValueError(
                "The simulator returned NaN or infinity at every parameter that was tried within "
                "the bounds. Narrow the bounds, or give an `init` where it works. If its NaN means "
                '"not observed", pass `missing="simulated"`; if a covariate has empty cells, drop '
                "those rows."
            )
        for _ in range(2):  # three components need two swaps to reach every order
            rivals = [
                start for start in found if start.cost < self.sketch.rival_cost(found[0].cost)
            ][:3]
            mirrors = [self._mirrors(start.u) for start in rivals if id(start) not in mirrored]
            mirrored.update(map(id, rivals))
            descend_from(np.vstack([np.empty((0, self.chart.size)), *mirrors]), count // 2)
        return found

    def errors(self, u: np.ndarray) -> Stack | None:
        """The observed cells and then each simulation's, standardised where their places matter.

        Only the observed ones keep their holes.
        """
        stack = self._draw(u) if self.affords(1) else np.empty(0)
        if len(stack) < 2:
            return None
        if self._structure is None:
            observed = self._values.reshape(len(self._values), -1).T
            return np.concatenate([observed[None], stack[:, -len(observed) :]])
        variances = stack.var(0, ddof=1)
        spreads = np.sqrt(variances + variances.mean(1, keepdims=True) / len(stack)) + 1e-30
        cells = np.concatenate([self._structure.arrange(self._values)[None], stack])
        return (cells - stack.mean(0)) / spreads

    def check_resolution(self, u: np.ndarray) -> None:
        """Refuses simulations whose noise is lost in rounding, as on top of large timestamps."""
        stack = self._draw(u) if self.affords(1) else np.empty(0)
        if len(stack) < 2 or len(np.unique(stack[0])) < 3:
            return
        rounding = np.finfo(float_dtype()).eps * np.abs(stack[0])
        exact = np.all(stack % 1 == 0) and rounding.max() < 1  # counts
        if not exact and np.all(np.ptp(stack, axis=0) <= 4 * rounding):
            raise precision_error("At the best fit, the simulations' noise is lost in rounding")

    def cost(self, u: np.ndarray) -> float:
        return self.sketch.cost(self.residuals(u[None])[0]) if self.affords(1) else np.inf
