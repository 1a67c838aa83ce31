"""Starts, from matching a sketch of the data: its quantiles, and how its columns move together.

Unlike a rank, a sketch still slopes far from the data. A start may use the data freely.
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

_ROWS, _MOST_SETS = 1000, 24  # simulated for one sketch
_BINS = 10
_MOST_RELATED_COLUMNS = 32
_SCREENED_PER_PARAMETER = 24
_ITERATIONS = 25
# How far a difference step should move the sketch, in the data's own spread.
_MOVE = 0.3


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


class Sketch:
    """`ranker` has its noise drawn."""

    def __init__(self, ranker: Ranker, chart: Chart, budget: float) -> None:
        self.chart = chart
        self.budget = budget
        self.simulations = 0
        self._layout = jax.device_get(ranker.data.layout)
        self._lags = ranker.statistic.lags_seen
        values = np.asarray(ranker.data.values, float)
        self._fill = median_deviation(values.reshape(len(values), -1))[0].reshape(values.shape[1:])
        summary = None
        if jax.eval_shape(ranker.statistic.reduced, self._layout.example()) is not None:
            summary = ranker.bind(_reduce_observed)()[None]
        self._observed = self._columns(values[None], summary)
        if not self._observed.size:
            raise ValueError(f"The summary of the observed data is not finite.{self.nan_hint}")
        affordable = budget / (10 * _SCREENED_PER_PARAMETER * chart.size)
        self.sets = int(max(2, min(_ROWS / len(values), _MOST_SETS, ranker.m, affordable)))
        self._simulate = ranker.bind(_simulate, chart.theta, self.sets)
        self._centre, self._scale = median_deviation(self._observed[0].T)
        self._target = None
        self._scattered = False

    @property
    def nan_hint(self) -> str:
        """For errors about NaN."""
        if self._layout.missing is None:
            return ""
        return (
            " Your own functions get NaN in empty cells, and must skip them, as `jnp.nansum` does."
        )

    def _columns(self, stack: np.ndarray, summaries: np.ndarray | None) -> np.ndarray:
        """The data sets that did not fail, as (sets, columns, rows). A summary is one row."""
        layout = self._layout
        usable = layout.usable(stack)
        if summaries is not None:
            return np.asarray(summaries, float)[usable & np.isfinite(summaries).all(1), :, None]
        tables = list(map(layout.filled, np.asarray(stack, float), itertools.repeat(self._fill)))
        room = _MOST_RELATED_COLUMNS - tables[0][0].size * (self._lags + 1)
        context = layout.context[:, : max(room, 0)]
        return np.stack([lagged(table, self._lags, context) for table in tables])[usable]

    def _draw(self, u: np.ndarray) -> np.ndarray:
        self.simulations += self.sets
        return self._columns(*self._simulate(self.chart.to_x(u)))

    def affords(self, points: int) -> bool:
        return self.simulations + points * self.sets <= self.budget

    def _calibrate(self, stacks: list[np.ndarray]) -> np.ndarray:
        """The observed sketch. A column with no spread borrows that of the nearer simulations."""
        stacks = [stack for stack in stacks if len(stack)]
        spreads = np.array([stack.std(axis=(0, 2)) for stack in stacks] or [self._scale])
        borrowed = np.array([np.quantile(s[s > 0], 0.3) if s.any() else 1 for s in spreads.T])
        near = np.where(self._centre != 0, np.minimum(borrowed, np.abs(self._centre)), borrowed)
        self._scale = np.where(self._scale > 0, self._scale, near)
        return self._describe(self._observed)

    def _describe(self, stack: np.ndarray) -> np.ndarray:
        z = np.clip((stack - self._centre[:, None]) / self._scale[:, None], -1e30, 1e30)
        _, columns, rows = z.shape
        edges = np.unique(np.arange(_BINS) * rows // _BINS)
        counts = np.diff(edges, append=rows)

        def binned(ordered: np.ndarray) -> np.ndarray:
            return (np.add.reduceat(ordered, edges, axis=-1) / counts).mean(0)

        bins = binned(np.sort(z, axis=-1))
        parts = [bins]
        if rows > 1:
            inner = len(edges) // 5
            parts.append(2 * np.log(bins[:, -1 - inner] - bins[:, inner] + 1e-3))
        if rows > 2 and 1 < columns <= _MOST_RELATED_COLUMNS:
            centred = z - z.mean(-1, keepdims=True)
            covariance = np.einsum("sir,sjr->ij", centred, centred) / (len(z) * rows)
            deviations = np.sqrt(np.diag(covariance) + 1e-6)
            correlation = covariance / np.outer(deviations, deviations)
            parts.append(3 * correlation[np.triu_indices(columns, 1)])
            parts.append(np.log(np.diag(np.linalg.inv(correlation + 1e-6 * np.eye(columns)))))
            # Each column along each other one traces a regression curve, whatever its shape.
            for j in range(columns if columns <= 3 else 0):
                along = np.take_along_axis(z, np.argsort(z[:, j : j + 1], axis=-1), axis=-1)
                if len(np.unique(self._observed[0, j])) == rows:  # else the rows' order would show
                    parts.append(np.delete(binned(along), j, axis=0))
        return np.concatenate([part.ravel() for part in parts])

    def residuals(self, points: np.ndarray) -> np.ndarray:
        """One row for each point; NaN where every simulation fails."""
        stacks = map(self._draw, points)
        if self._target is None:
            stacks = list(stacks) if not self._scale.all() else stacks
            self._target = self._calibrate(stacks if isinstance(stacks, list) else [])
        failed = self._target * np.nan
        return np.array([self._describe(s) if len(s) else failed for s in stacks]) - self._target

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
        moves = np.linalg.norm(rises / np.sqrt(1 + residual**2), axis=1)
        change = np.where(failed, 0.1, np.clip(_MOVE / (moves + 1e-12), 0.01, 10))
        return (rises / (signs * steps)[:, None]).T, steps * change

    def first_steps(self, u: np.ndarray) -> np.ndarray:
        chart = self.chart
        size = np.where(chart.closed, chart.span, np.maximum(np.abs(u), 1))
        return np.where(chart.log, 0.1, 0.01 * size)

    def units(self, u: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        """For each parameter, a change that moves the simulations by about their own spread."""
        chart = self.chart
        (residual,) = self.residuals(u[None])
        steps = self.first_steps(u) if guess is None else guess * _MOVE / 3
        for _ in range(3 if guess is None else 1):
            if np.isfinite(residual).all() and self.affords(chart.size):
                steps = self.slopes(u, residual, steps)[1]
        most = np.where(chart.log, np.minimum(1, chart.span / 4), chart.span / 4)
        return np.maximum(np.minimum(steps * 3 / _MOVE, most), chart.step)

    def refine(self, u: np.ndarray, known: list[Start], iterations: int = _ITERATIONS) -> Start:
        """Reweighted Gauss-Newton. It stops early on reaching a start that is already known."""
        chart = self.chart
        (residual,) = self.residuals(u[None])
        steps = self.first_steps(u)
        idle = 0
        for _ in range(iterations):
            if not (np.isfinite(residual).all() and self.affords(chart.size + 4)):
                break
            slopes, steps = self.slopes(u, residual, steps)
            weights = (1 + residual**2) ** -0.5
            cost = _cost(residual)
            target = chart.solve(u, slopes * weights[:, None], -residual * weights)
            # With no bound to say so, a scale may be positive: approach 0 before crossing it.
            crossing = np.isinf(chart.stated[0]) & (u * target < 0) & (np.abs(u) > steps)
            longest = np.min(0.9 * u[crossing] / (u - target)[crossing], initial=1)
            for length in longest * np.array([1, 0.4, 0.1]):
                trial = chart.snap(u + length * (target - u))
                (moved,) = self.residuals(trial[None])
                if _cost(moved) < cost:
                    u = trial
                    residual = moved
                    break
            idle = idle + 1 if _cost(residual) > 0.98 * cost - 1e-4 else 0
            for other in known:
                if other.cost <= _cost(residual) and np.all(np.abs(other.u - u) < 2 * steps):
                    return other
            if idle == 2:
                break
        return Start(u, _cost(residual))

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

    def starts(self, count: int, rng: np.random.Generator) -> list[Start]:
        """Distinct local optima, the best first, from `count` or more points all over the box."""
        found: list[Start] = []
        mirrored: set[int] = set()
        first = not self._scattered
        self._scattered = True

        def descend_from(points: np.ndarray, count: int) -> None:
            if not len(points) or not self.affords(len(points)):
                return
            costs = np.array([_cost(residual) for residual in self.residuals(points)])
            for index in np.argsort(costs)[:count]:
                if np.isfinite(costs[index]) and self.affords(1):
                    start = self.refine(points[index], found)
                    found.extend([] if any(start is other for other in found) else [start])
            found.sort(key=lambda start: start.cost)

        screened = min(_SCREENED_PER_PARAMETER * (self.chart.size + 1), self.budget / self.sets / 4)
        descend_from(self.chart.scatter(max(int(screened), 1), rng), count)
        if not found and first:
            raise ValueError(
                "The simulator returned NaN or infinity at every parameter that was tried within "
                "the bounds. Narrow the bounds, or give an `init` where it works. If its NaN means "
                '"not observed", pass `missing="simulated"`; if a covariate has empty cells, drop '
                "those rows."
            )
        for _ in range(2):  # three components need two swaps to reach every order
            rivals = [start for start in found if start.cost < self.rival_cost(found[0].cost)][:3]
            mirrors = [self._mirrors(start.u) for start in rivals if id(start) not in mirrored]
            mirrored.update(map(id, rivals))
            descend_from(np.vstack([np.empty((0, self.chart.size)), *mirrors]), count // 2)
        return found

    def rival_cost(self, best: float) -> float:
        """Twice the best, plus what sampling noise can leave. Worse starts are a last resort."""
        assert self._target is not None
        return 2 * best + 4 * len(self._target) / self._observed.shape[2]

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
        return _cost(self.residuals(u[None])[0]) if self.affords(1) else np.inf


def _cost(residual: np.ndarray) -> float:
    """Logarithmic, so that an outlier in one bin cannot outvote the rest."""
    return float(np.nan_to_num(np.log1p(residual**2).sum(), nan=np.inf, posinf=np.inf))
