"""A few simulations at each of many thetas: far cheaper than a test, and enough to steer by."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from .._core.arrays import float_dtype
from .._core.limits import precision_error
from .._data.checks import median_deviation
from .._features.design import with_lags
from .._learning.table import Table
from .._ranking.ranker import Ranker
from .._space.chart import Chart
from .sketches import MOST_RELATED_COLUMNS, AbstractSketch, MeanCurve, Quantiles, Stacks

# A sketch is made from about so many simulated rows, in at most so many data sets.
_ROWS = 400
_MOST_SETS = 8
# Each cell's mean needs this many data sets, however many rows they have.
_CURVE_SETS = 12
# One search for starts may take this share of a budget, and no more than so many tests would.
SCREEN_SHARE = 0.2
_MOST_TESTS = 20
# A test with no guide usually has a small m, and cannot lead a poor start home.
_MOST_UNGUIDED_TESTS = 100
# A sketch for each parameter takes at most this share of that.
_SKETCH_SHARE = 1 / 400
_CLEAR_OF_NOISE = 2.0
# Data sets are sketched about this many cells at a time.
_CELLS_AT_ONCE = 2**21


def _summarise_observed(ranker: Ranker) -> jax.Array:
    assert ranker.statistic.reduction is not None
    return ranker.statistic.reduction(ranker.data.values)


class Sketcher:
    """All thetas share the same few keys. `left()` is the budget, less what others spend."""

    def __init__(
        self, ranker: Ranker, chart: Chart, left: Callable[[], float] = lambda: np.inf
    ) -> None:
        self.chart = chart
        self._left = left
        self.has_failed = False
        self._table = Table(ranker.simulator, ranker.data.layout, chart.theta)
        self._layout = jax.device_get(ranker.data.layout)
        self._lags = ranker.statistic.lags_seen
        self._reduction = ranker.statistic.reduction
        self.learned = jax.device_get(ranker.statistic.knowledge)
        self._values = values = np.asarray(ranker.data.values, float)
        self._fill = median_deviation(values.reshape(len(values), -1))[0].reshape(values.shape[1:])
        seen = values if self._reduction is None else ranker.bind(_summarise_observed)()
        (self.observed,) = self._columns(seen[None])
        if self._reduction is not None and not np.isfinite(seen).all():
            raise ValueError(f"The summary of the observed data is not finite.{self.nan_hint}")
        structure = self.learned.structure
        is_curve = structure is not None and structure.trend
        self.sketch: AbstractSketch = (MeanCurve if is_curve else Quantiles)(self.observed)
        by_cell = is_curve or (structure is not None and not structure.lags)
        wanted = _CURVE_SETS if by_cell else min(_ROWS / len(values), _MOST_SETS)
        tests = _MOST_TESTS if ranker.statistic.guided else _MOST_UNGUIDED_TESTS
        self._most = tests * ranker.simulations_per_rank
        affordable = _SKETCH_SHARE * self.allowance / chart.size
        # The data sets at each point.
        self.sets = max(round(min(wanted, affordable)), self.sketch.least_sets)
        self._is_noisy = ranker.simulator.on_host or self.sets < round(wanted)

    @property
    def move(self) -> float:
        """How far a difference should move the sketch. Common keys do little for NumPy's samplers,
        which reject draws, so a move must then stand clear of the noise."""
        return max(
            self.sketch.move, self._is_noisy * _CLEAR_OF_NOISE * self.sketch.noise(self.sets)
        )

    @property
    def allowance(self) -> float:
        """For one search for starts."""
        return min(SCREEN_SHARE * self.left(), self._most)

    def left(self) -> float:
        return self._left() - self.simulations

    @property
    def simulations(self) -> int:
        return self._table.simulations

    @property
    def nan_hint(self) -> str:
        """For errors about NaN."""
        if self._layout.missing is None:
            return ""
        return (
            " Your own functions get NaN in empty cells, and must skip them, as `jnp.nansum` does."
        )

    def _columns(self, stack: np.ndarray) -> Float[np.ndarray, "sets columns rows"]:
        """Of data sets that did not fail, or of their summaries."""
        layout = self._layout
        stack = np.asarray(stack, float)
        if self._reduction is not None:
            return stack[:, :, None]
        if (structure := self.learned.structure) is not None:
            with np.errstate(invalid="ignore"):
                cells = structure.arrange_all(stack)
            if structure.has_holes:
                fill = structure.arrange(np.broadcast_to(self._fill, layout.shape))
                cells = np.where(np.isnan(cells), fill, cells)
            return cells if structure.trend else with_lags(cells, self._lags)
        if layout.missing is not None:
            stack = np.stack([layout.filled(data_set, self._fill) for data_set in stack])
        columns = with_lags(stack.reshape(*stack.shape[:2], -1).mT, self._lags)
        context = layout.context[self._lags :, : max(MOST_RELATED_COLUMNS - columns.shape[1], 0)].T
        return np.hstack([np.broadcast_to(context, (len(stack), *context.shape)), columns])

    def _simulate(self, points: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The data sets with these keys at each point, in one stack; and which are usable."""
        xs = np.repeat(self.chart.to_x(points), len(numbers), axis=0)
        stack, usable = self._table.simulate(xs, self._reduction, np.tile(numbers, len(points)))
        self.has_failed |= not usable.all()
        return stack, usable.reshape(len(points), -1)

    def data_sets(
        self, x: np.ndarray, numbers: Int[np.ndarray, " sets"]
    ) -> Iterator[tuple[Float[np.ndarray, "sets n *row"], Bool[np.ndarray, " sets"]]]:
        """Whole data sets at one theta, with these keys, some at a time; and which are usable."""
        size = max(_CELLS_AT_ONCE // self._layout.cells, 1)
        for start in range(0, len(numbers), size):
            part = numbers[start : start + size]
            yield self._table.simulate(np.tile(x, (len(part), 1)), None, part)

    def succeeds(
        self, points: Float[np.ndarray, "points p"], numbers: Int[np.ndarray, " sets"]
    ) -> Bool[np.ndarray, "points sets"]:
        return self._simulate(points, numbers)[1]

    def _draw(self, points: np.ndarray, sets: int) -> tuple[Stacks, Bool[np.ndarray, " points"]]:
        """At the points where enough succeed. Those are repeated in place of the others."""
        stack, usable = self._simulate(points, np.arange(sets))
        if self._reduction is not None:
            usable = usable & np.isfinite(stack).all(1).reshape(usable.shape)
        counts = usable.sum(1, keepdims=True)
        kept = counts[:, 0] >= self.sketch.least_sets
        if not kept.any():
            return np.empty((0, sets, *self.observed.shape)), kept
        order = np.argsort(~usable[kept], axis=1, kind="stable")
        picks = np.take_along_axis(order, np.arange(sets) % counts[kept], axis=1)
        picks += sets * np.flatnonzero(kept)[:, None]
        return self._columns(stack[picks.ravel()]).reshape(-1, sets, *self.observed.shape), kept

    def compare(self, points: np.ndarray, sets: int | None = None) -> list[np.ndarray | None]:
        """For each point, its sketch beside the data's; `None` if it fails or is too costly."""
        sets = sets or self.sets
        results: list[np.ndarray | None] = [None] * len(points)
        count = int(min(len(points), self.left() / sets))
        size = max(_CELLS_AT_ONCE // (sets * max(self.observed.size, self._layout.cells)), 1)
        for start in range(0, count, size):
            stacks, kept = self._draw(points[start : min(start + size, count)], sets)
            compared = self.sketch.compare(stacks) if kept.any() else []
            for index, row in zip(np.flatnonzero(kept), compared, strict=True):
                results[start + index] = row
        return results

    def costs(self, points: np.ndarray, sets: int | None = None) -> Float[np.ndarray, " points"]:
        compared = self.compare(points, sets)
        kept = [index for index, row in enumerate(compared) if row is not None]
        costs = np.full(len(points), np.inf)
        if kept:
            costs[kept] = self.sketch.cost(np.array([compared[index] for index in kept]))
        return costs

    def sample(self, u: np.ndarray) -> Float[np.ndarray, "sets columns rows"] | None:
        """Two or more data sets that did not fail."""
        sets = max(self.sets, 2)
        if self.left() < sets:
            return None
        stack, usable = self._simulate(u[None], np.arange(sets))
        return self._columns(stack[usable[0]]) if usable.sum() > 1 else None

    def errors(self, stack: np.ndarray) -> Float[np.ndarray, "sets columns rows"]:
        """The observed cells and then a sample's, standardised where their places matter.

        Only the observed ones keep their holes.
        """
        structure = self.learned.structure
        if structure is None:
            observed = self._values.reshape(len(self._values), -1).T
            return np.concatenate([observed[None], stack[:, -len(observed) :]])
        variances = stack.var(0, ddof=1)
        spreads = np.sqrt(variances + variances.mean(1, keepdims=True) / len(stack)) + 1e-30
        cells = np.concatenate([structure.arrange(self._values)[None], stack])
        return (cells - stack.mean(0)) / spreads


def check_resolution(stack: Float[np.ndarray, "sets columns rows"] | None) -> None:
    """Refuses simulations whose noise is lost in rounding, as on top of large timestamps."""
    if stack is None or len(np.unique(stack[0])) < 3:
        return
    rounding = np.finfo(float_dtype()).eps * np.abs(stack[0])
    exact = np.all(stack % 1 == 0) and rounding.max() < 1  # counts
    if not exact and np.all(np.ptp(stack, axis=0) <= 4 * rounding):
        raise precision_error("At the best fit, the simulations' noise is lost in rounding")
