"""One compiled evaluation for all the searches, and the pool of every point that they try."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import keys
from .._core.arrays import positive_or, sort
from .._core.parameters import Parameters
from .._core.quantity import Quantity
from .._core.ranks import Band, Ranking
from .._statistics.simulated_score import SimulatedScore
from .._test.calls import bind
from .._test.evaluation import Evaluation, keep_noise, sizes_of
from .._test.rank_test import RankTest
from .chart import Chart
from .start import Sketch

# Aims are padded to a multiple of this, so that the verbs share one compilation.
_AIMS = 8
# Where nothing can be ranked, the excess is this.
FAR = 1e20
# The share of a budget that finding a start may take.
START_SHARE = 0.1


class Verdict(NamedTuple):
    """What the test says at one theta. Row 0 is the test itself; the others are aimed."""

    accepted: Any
    # The observed variable as a share of the highest accepted one: at most 1 where accepted.
    excess: Any
    cut: Any
    rank: Any
    smoothed_rank: Any
    failures: Any
    fit_p_value: Any


class Guide(NamedTuple):
    """The simulated score's account of where the data point. See `Split`."""

    score: Any
    factor: Any
    axes: Any
    weights: Any  # of the observed score along each axis, and across it
    misfit: Any
    allowance: Any
    penalty: Any


def _judge(ranking: Ranking, band: Band, never_negative: bool) -> tuple[Array, Array, Array]:
    z, accepted = ranking.z, ranking.accepts(band)
    others = sort(z[1:])
    cut = others[jnp.clip(jnp.asarray(band.high)[ranking.size()], 1, ranking.size() - 1) - 1]
    base = 0 if never_negative else others[0]
    excess = jnp.nan_to_num((z[0] - base) / positive_or(cut - base, 1e-30), nan=FAR)
    excess = jnp.where(accepted, jnp.minimum(excess, 1), jnp.clip(excess, 1.001, FAR))
    return accepted, excess, jnp.nan_to_num(positive_or(cut, 1))


def _evaluate(
    test: RankTest,
    theta: Parameters,
    band: Band,
    x: Float[Array, " p"],
    gradients: Float[Array, "aims p"],
    forgiven: Float[Array, ""],
) -> tuple[Verdict, Guide | None]:
    statistic, work = test.statistic, Evaluation(test, theta.at(x).clipped())
    if isinstance(statistic, SimulatedScore):
        split = statistic.split(work.context, work.summaries, work.finite)
        axes = jax.vmap(split.axis)(gradients.at[0].set(statistic.direction(work.theta)))
        # Forgiving lowers the observed variable alone, so that it can only add to the region.
        penalty = split.penalty().at[0].set(split.penalty(forgiven)[0])
        z = jnp.vstack([jax.vmap(split.distance)(axes) + penalty, split.left_over()])
        weights = jax.vmap(split.observed_weights)(axes)
        observed = split.misfit[0], split.allowance, penalty[0]
        guide = Guide(split.scores[0], split.factor, axes, weights, *observed)
    else:
        z, guide = statistic.compare(work.context, work.summaries, work.finite)[None], None
    rankings = jax.vmap(work.ranking)(z)
    first, last = (jax.tree.map(lambda x, row=row: x[row], rankings) for row in (0, -1))
    tests = jax.tree.map(lambda x: x[: len(gradients)], rankings)
    return Verdict(
        *jax.vmap(lambda ranking: _judge(ranking, band, statistic.never_negative))(tests),
        first.rank(),
        first.smoothed_rank(statistic.never_negative),
        first.failures(),
        last.p_value(),
    ), guide


class Probe(NamedTuple):
    u: np.ndarray
    verdict: Verdict
    guide: Guide | None  # with its factor in the chart's coordinates


class Bowl(NamedTuple):
    """A local model of the excess: |offset - matrix d|² + floor, a step d from `centre`."""

    centre: np.ndarray
    offset: np.ndarray
    matrix: np.ndarray
    floor: float

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return np.sum((self.offset - (u - self.centre) @ self.matrix.T) ** 2, axis=-1) + self.floor

    def frame(self, lengths: np.ndarray) -> np.ndarray:
        """L, such that the region is about {L x : |x| <= 1}, and no longer than `lengths`."""
        # By QR, since forming the precision would square a condition number that can be huge.
        return np.linalg.inv(np.linalg.qr(np.vstack([self.matrix, np.diag(1 / lengths)]), "r"))


class Target(NamedTuple):
    """A quantity on the chart, and the row of each verdict that holds its test."""

    row: int
    values: Callable[[np.ndarray], np.ndarray]
    gradient: Callable[[np.ndarray], np.ndarray]


class Landscape:
    """Counts its simulations. The searches ask `affords` before they probe."""

    def __init__(
        self,
        test: RankTest,
        chart: Chart,
        band: Band,
        quantities: Sequence[Quantity] = (),
        budget: float = np.inf,
    ) -> None:
        self.chart, self.band, self.budget = chart, band, budget
        self._functions = [quantity.on_host(chart.theta) for quantity in quantities]
        self.test = keep_noise(test, chart.theta)
        self.sizes = sizes_of(test, chart.theta)
        self.guided = isinstance(test.statistic, SimulatedScore)
        self.cost = test.m + test.statistic.cost(self.sizes).simulations
        self.sketch = Sketch(self.test, chart, self.sizes.shape, START_SHARE * budget)
        self.rng = keys.host_rng(test.key, keys.Stream.SEARCH)
        self.probes: list[Probe] = []
        self.evaluations, self.forgiven = 0, 0.0
        self.on_probe: Callable[[], Any] = lambda: None
        # For a statistic with no guide: a length for each parameter, on the region's scale.
        self.units = chart.span / 4
        self._evaluate = bind(_evaluate, self.test, chart.theta, band)

    @property
    def simulations(self) -> int:
        return self.evaluations * self.cost + self.sketch.simulations

    def affords(self, probes: int = 1) -> bool:
        return self.simulations + probes * self.cost <= self.budget

    def target(self, index: int) -> Target:
        chart, (values, gradient) = self.chart, self._functions[index]
        return Target(
            (index + 1) * self.guided,
            lambda us: values(chart.to_x(us)),
            lambda u: np.nan_to_num(gradient(chart.to_x(u)) * chart.slope(u), posinf=0, neginf=0),
        )

    def probe(self, u: np.ndarray) -> Probe:
        x = self.chart.to_x(u)
        gradients = np.zeros((_AIMS * (len(self._functions) // _AIMS + 1), len(x)))
        for row, (_, gradient) in enumerate(self._functions if self.guided else [], start=1):
            gradients[row] = gradient(x)
        verdict, guide = self._evaluate(x, gradients, np.array(self.forgiven))
        if guide is not None:
            guide = Guide(*(np.nan_to_num(np.asarray(part, float), posinf=1e30) for part in guide))
            guide = guide._replace(factor=guide.factor * self.chart.slope(u))
        self.evaluations += 1
        self.probes.append(Probe(u, verdict, guide))
        self.on_probe()
        return self.probes[-1]

    def accepted(self, row: int) -> list[Probe]:
        return [probe for probe in self.probes if probe.verdict.accepted[row]]

    def bowl(self, probe: Probe, row: int) -> Bowl:
        """From the score where there is one, and else from the spread of the accepted points."""
        if (guide := probe.guide) is not None:
            axis, cut = guide.axes[row], float(probe.verdict.cut[row])
            along, across = np.sqrt(guide.weights[row] / cut)
            weigh = across * np.eye(len(axis)) + (along - across) * np.outer(axis, axis)
            return Bowl(probe.u, weigh @ guide.score, weigh @ guide.factor, guide.penalty / cut)
        points = np.array([other.u for other in self.accepted(row) or [probe]]) / self.units
        centred = points - points.mean(0)
        covariance = (3 * centred.T @ centred + 0.1 * np.eye(self.chart.size)) / len(points)
        matrix = np.linalg.inv(np.linalg.cholesky(covariance)) / self.units
        return Bowl(probe.u, matrix @ (points.mean(0) * self.units - probe.u), matrix, 0.0)
