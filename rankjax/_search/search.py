"""What all the steps of a search share: the probes so far, and the count of simulations."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from .._core import keys
from .._core.ranks import Band
from .._core.terminal import meter, metered
from .._ranking.ranker import Ranker
from .._space.chart import Chart
from .._space.quantity import Quantity
from .._statistics.base import Guide
from .edges import Edges
from .local_model import Advice, Linear
from .probe import Forgiven, Probe, evaluate
from .quadratic import Quadratic, fit_quadratic
from .screen import Screen
from .sketcher import Sketcher

# The tests are padded to a multiple of this, so that the verbs share one compilation.
_AIMS = 8
# So many probes are sent to the device before any answer is read.
_PROBES_AT_ONCE = 8
# The region is where both the score and the network accept. If they agree, the sum of their
# models has this many times the curvature of either.
_DOUBLE_COUNT = 1.5
# A region's radius counts as at most this share of the bounds' range.
WIDEST_REACH = 0.5


@contextlib.contextmanager
def searching(ranker: Ranker, expected: float) -> Iterator[None]:
    """With a progress bar for about so many simulations."""
    # The search's matrices are tiny, and idle BLAS threads spin on the cores that XLA needs.
    threads = None if ranker.simulator.on_host else 1
    with metered(expected), threadpool_limits(threads, "blas"):
        meter().expect(expected)
        yield


class Target(NamedTuple):
    """A quantity on the chart, and the row of each verdict that holds its test."""

    row: int
    values: Callable[[np.ndarray], np.ndarray]
    gradient: Callable[[np.ndarray], np.ndarray]

    def negated(self) -> "Target":
        return Target(self.row, lambda us: -self.values(us), lambda u: -self.gradient(u))

    def rise(self, u: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, float]:
        """The frame's unit vector along which it rises fastest, and how far one radius takes it."""
        rise = self.gradient(u) @ frame
        extent = float(np.linalg.norm(rise))
        return rise / (extent or 1), extent


class Search:
    """Its users ask what it `affords` before they probe."""

    def __init__(
        self,
        ranker: Ranker,
        chart: Chart,
        band: Band,
        quantities: Sequence[Quantity] = (),
        budget: float = np.inf,
        keeps_ranked: bool = False,
    ) -> None:
        self.keeps_ranked = keeps_ranked
        self.chart = chart
        self.band = band
        self.budget = budget
        self._functions = [quantity.on_host(chart.theta) for quantity in quantities]
        self.ranker = ranker.with_kept_noise()
        self.guided = ranker.statistic.guided
        self.cost = ranker.simulations_per_rank
        self.rng = keys.host_rng(ranker.key, keys.Stream.SEARCH)
        self.probes: list[Probe] = []
        probes, cost = self.probes, self.cost  # with no cycle, the arrays are freed at once
        self.sketcher = Sketcher(ranker, chart, lambda: budget - len(probes) * cost)
        self.screen = Screen(self.sketcher, self.rng)
        self.edges = Edges(self.sketcher)
        self.forgiven = Forgiven()
        # For a statistic with no guide: a length for each parameter, on the region's scale.
        self.units = chart.span / 4
        self._quadratics: dict[Probe, Quadratic] = {}
        self._evaluate = self.ranker.launcher(evaluate, chart.theta, band)

    @property
    def simulations(self) -> int:
        return len(self.probes) * self.cost + self.sketcher.simulations

    @property
    def probes_left(self) -> float:
        return np.floor((self.budget - self.simulations) / self.cost)

    def affords(self, probes: int = 1) -> bool:
        return self.probes_left >= probes

    def target(self, index: int) -> Target:
        chart = self.chart
        (values, gradient) = self._functions[index]
        return Target(
            (index + 1) * self.guided,
            lambda us: values(chart.to_x(us)),
            lambda u: np.nan_to_num(gradient(chart.to_x(u)) * chart.slope(u), posinf=0, neginf=0),
        )

    def probe(self, u: np.ndarray) -> Probe:
        return self.probe_all([u])[0]

    def probe_all(self, points: Sequence[np.ndarray] | np.ndarray) -> list[Probe]:
        first = len(self.probes)
        self._quadratics.clear()
        # Several devices wait for each other in every call, and calls that overlap can stall them.
        size = 1 if self.ranker.simulator.on_host or jax.device_count() > 1 else _PROBES_AT_ONCE
        for start in range(0, len(points), size):
            us = points[start : start + size]
            answers = jax.device_get([self._launch(u) for u in us])
            for u, (verdict, guide, opinion, ranked) in zip(us, answers, strict=True):
                if guide is not None:
                    guide = Guide(*(np.nan_to_num(x.astype(float), posinf=1e30) for x in guide))
                    guide = guide._replace(factor=guide.factor * self.chart.slope(u))
                advice = None if opinion is None else Advice(opinion, self.chart)
                probe = Probe(u, verdict, guide, advice, self.band, ranked)
                if any(self.forgiven):
                    probe.forgive(self.forgiven)
                self.sketcher.has_failed |= bool(verdict.failures)
                self.probes.append(probe)
            meter().count(len(us) * self.cost)
        return self.probes[first:]

    def _launch(self, u: np.ndarray) -> tuple:
        x = self.chart.to_x(u)
        gradients = np.zeros((_AIMS * (len(self._functions) // _AIMS + 1) - 1, len(x)))
        for row, (_, gradient) in enumerate(self._functions if self.guided else []):
            gradients[row] = gradient(x)
        *answers, ranked = self._evaluate(x, gradients)
        return *answers, ranked if self.keeps_ranked else None

    def forgive(self, forgiven: Forgiven) -> None:
        self.forgiven = forgiven
        for probe in self.probes:
            probe.forgive(forgiven)

    def accepted(self, row: int) -> list[Probe]:
        return [probe for probe in self.probes if probe.accepted[row]]

    def quadratic(self, probe: Probe) -> Quadratic:
        """For a statistic with no guide, which has one test."""
        if probe not in self._quadratics:
            steps = np.array([other.u for other in self.probes]) - probe.u
            excesses = np.array([other.excess[0] for other in self.probes])
            self._quadratics[probe] = fit_quadratic(steps, excesses, self.units)
        return self._quadratics[probe]

    def sizes(self, excesses: Sequence[float], centre: Probe) -> np.ndarray:
        """Excesses on a scale that grows as the distance does, in the region around `centre`."""
        power = 1.0 if self.guided else self.quadratic(centre).power
        return np.asarray(excesses) ** (power / 2)

    def outline(self, probe: Probe, row: int) -> Linear:
        """A model in which that test accepts where the errors are shorter than 1."""
        if (guide := probe.guide) is None:
            return self.quadratic(probe).outline
        weights = guide.weights[row] / probe.cut[row]
        own = Linear(guide.score, guide.factor).aimed(guide.axes[row], weights)
        if probe.advice is None:
            return own
        theirs = (x / np.sqrt(probe.cut[row]) for x in probe.advice.linear(probe.u, row))
        return own.beside(Linear(*theirs), _DOUBLE_COUNT)

    def frame(self, probe: Probe, row: int, reach: float = WIDEST_REACH) -> np.ndarray:
        """The outline's, within this share of the bounds' range."""
        chart = self.chart
        return self.outline(probe, row).frame(np.maximum(reach * chart.span, chart.step))
