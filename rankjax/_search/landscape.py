"""One compiled evaluation for all the searches, and the pool of every point that they try."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import keys
from .._core.arrays import positive_or, sort
from .._core.ranks import Band, Ranking
from .._ranking.evaluation import Evaluation
from .._ranking.ranker import Ranker
from .._space.chart import Chart
from .._space.parameters import Parameters
from .._space.quantity import Quantity
from .._statistics.base import AbstractStatistic, Forgiven, Guide, Opinion
from .local_model import Advice, Bowl, Probe, Verdict, guided_bowl
from .start import Starts

# The tests are padded to a multiple of this, so that the verbs share one compilation.
_AIMS = 8
# Where nothing can be ranked, the excess is this.
FAR = 1e20
# A guided statistic is about chi-square. Where nearly all the data sets are equal, as with no
# events, its cut falls to 0, and a local model scaled by that would take vanishing steps.
_LEAST_GUIDED_CUT = 0.25
# The share of a budget that finding a start may take.
START_SHARE = 0.1


def _judge(
    ranking: Ranking, band: Band, statistic: AbstractStatistic
) -> tuple[Array, Array, Array]:
    z = ranking.z
    accepted = ranking.accepts(band)
    others = sort(z[1:])
    cut = others[jnp.clip(jnp.asarray(band.high)[ranking.size()], 1, ranking.size() - 1) - 1]
    cut = jnp.maximum(cut, _LEAST_GUIDED_CUT) if statistic.guided else cut
    base = 0 if statistic.never_negative else others[0]
    excess = jnp.nan_to_num((z[0] - base) / positive_or(cut - base, 1e-30), nan=FAR)
    # Counts can tie with the cut over a long stretch, all of which would look like the edge. The
    # p-value still tells how far that is, and its logarithm grows about as the variable does.
    at_edge = 1 - band.high[-1] / len(z)
    tied = (z[0] == cut) & jnp.isfinite(cut)
    excess = jnp.where(tied, jnp.log(ranking.p_value()) / jnp.log(at_edge), excess)
    excess = jnp.where(accepted, jnp.minimum(excess, 1), jnp.clip(excess, 1.001, FAR))
    return accepted, excess, jnp.nan_to_num(positive_or(cut, 1))


def evaluate(
    ranker: Ranker,
    theta: Parameters,
    band: Band,
    x: Float[Array, " p"],
    gradients: Float[Array, "aims p"],
    forgiven: Forgiven,
) -> tuple[Verdict, Guide | None, Opinion | None]:
    work = Evaluation(ranker, theta.at(x).clipped())
    z, misfit, guide, opinion = work.assess(gradients, forgiven)
    rankings = jax.vmap(work.ranking)(jnp.vstack([z, misfit]))
    own, tests, fit = (
        jax.tree.map(lambda x, rows=rows: x[rows], rankings) for rows in (0, slice(-1), -1)
    )
    return (
        Verdict(
            *jax.vmap(lambda ranking: _judge(ranking, band, ranker.statistic))(tests),
            own.rank(),
            own.smoothed_rank(ranker.statistic.never_negative),
            own.failures(),
            fit.p_value(),
        ),
        guide,
        opinion,
    )


class Target(NamedTuple):
    """A quantity on the chart, and the row of each verdict that holds its test."""

    row: int
    values: Callable[[np.ndarray], np.ndarray]
    gradient: Callable[[np.ndarray], np.ndarray]


class Landscape:
    """Counts its simulations. The searches ask `affords` before they probe."""

    def __init__(
        self,
        ranker: Ranker,
        chart: Chart,
        band: Band,
        quantities: Sequence[Quantity] = (),
        budget: float = np.inf,
    ) -> None:
        self.chart = chart
        self.band = band
        self.budget = budget
        self._functions = [quantity.on_host(chart.theta) for quantity in quantities]
        self.ranker = ranker.with_kept_noise()
        self.sizes = ranker.sizes
        self.guided = ranker.statistic.guided
        self.cost = ranker.simulations_per_rank
        self.starts = Starts(self.ranker, chart, START_SHARE * budget)
        self.rng = keys.host_rng(ranker.key, keys.Stream.SEARCH)
        self.probes: list[Probe] = []
        self.evaluations = 0
        self.forgiven = Forgiven()
        self.on_probe: Callable[[], Any] = lambda: None
        # For a statistic with no guide: a length for each parameter, on the region's scale.
        self.units = chart.span / 4
        self._evaluate = self.ranker.bind(evaluate, chart.theta, band)

    @property
    def simulations(self) -> int:
        return self.evaluations * self.cost + self.starts.simulations

    def affords(self, probes: int = 1) -> bool:
        return self.simulations + probes * self.cost <= self.budget

    def target(self, index: int) -> Target:
        chart = self.chart
        (values, gradient) = self._functions[index]
        return Target(
            (index + 1) * self.guided,
            lambda us: values(chart.to_x(us)),
            lambda u: np.nan_to_num(gradient(chart.to_x(u)) * chart.slope(u), posinf=0, neginf=0),
        )

    def probe(self, u: np.ndarray) -> Probe:
        x = self.chart.to_x(u)
        gradients = np.zeros((_AIMS * (len(self._functions) // _AIMS + 1) - 1, len(x)))
        for row, (_, gradient) in enumerate(self._functions if self.guided else []):
            gradients[row] = gradient(x)
        forgiven = Forgiven(*map(np.array, self.forgiven))
        verdict, guide, opinion = self._evaluate(x, gradients, forgiven)
        if guide is not None:
            guide = Guide(*(np.nan_to_num(np.asarray(part, float), posinf=1e30) for part in guide))
            guide = guide._replace(factor=guide.factor * self.chart.slope(u))
        advice = None if opinion is None else Advice(opinion, self.chart)
        self.evaluations += 1
        self.probes.append(Probe(u, verdict, guide, advice))
        self.on_probe()
        return self.probes[-1]

    @property
    def has_network(self) -> bool:
        return self.ranker.statistic.knowledge.network is not None

    def believed(self) -> np.ndarray:
        """Where the network places the observed data, the likeliest first."""
        advice = (self.probes[0] if self.probes else self.probe(self.chart.middle)).advice
        assert advice is not None
        return advice.peaks()

    def accepted(self, row: int) -> list[Probe]:
        return [probe for probe in self.probes if probe.verdict.accepted[row]]

    def bowl(self, probe: Probe, row: int) -> Bowl:
        """From the score where there is one, and else from the spread of the accepted points."""
        if probe.guide is not None:
            return guided_bowl(probe, row)
        points = np.array([other.u for other in self.accepted(row) or [probe]]) / self.units
        centred = points - points.mean(0)
        covariance = (3 * centred.T @ centred + 0.1 * np.eye(self.chart.size)) / len(points)
        matrix = np.linalg.inv(np.linalg.cholesky(covariance)) / self.units
        return Bowl(probe.u, matrix @ (points.mean(0) * self.units - probe.u), matrix, 0.0)
