"""What one evaluation shows: the verdict at its theta, and a model of the test around it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .._learning.belief import NUISANCE_WEIGHT
from .._space.chart import Chart
from .._statistics.base import Guide, Opinion
from .._statistics.split import straying

# The network's peaks are followed up to this deviance: well past any cut.
_PLAUSIBLE_DEVIANCE = 12.0
# The region is where both the score and the network accept. If they agree, the sum of their
# models has this many times the curvature of either.
_DOUBLE_COUNT = 1.5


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


class Pull(NamedTuple):
    """A step d leaves the standardised errors offset - matrix d."""

    offset: np.ndarray
    matrix: np.ndarray

    def aimed(self, axis: np.ndarray, along: float, across: float) -> "Pull":
        """With these weights on the squares along a unit axis, and across it."""
        weigh = np.sqrt(across) * np.eye(len(axis))
        weigh += (np.sqrt(along) - np.sqrt(across)) * np.outer(axis, axis)
        return Pull(weigh @ self.offset, weigh @ self.matrix)

    def beside(self, other: "Pull", divisor: float = 1.0) -> "Pull":
        return Pull(*(np.concatenate(x) / np.sqrt(divisor) for x in zip(self, other, strict=True)))


class Advice:
    """The network's opinion on the chart. It costs no simulation to ask about another theta."""

    def __init__(self, opinion: Opinion, chart: Chart) -> None:
        self.opinion: Opinion = jax.tree.map(
            lambda x: np.nan_to_num(x.astype(float)) if x.dtype.kind == "f" else x, opinion
        )
        self.chart = chart

    def _place(self, u: np.ndarray) -> np.ndarray:
        return self.opinion.cube.place(self.chart.to_x(u))

    def peaks(self) -> np.ndarray:
        belief = self.opinion.belief
        deviances = belief.deviance(belief.peaks)
        order = np.argsort(deviances)[: np.count_nonzero(deviances < _PLAUSIBLE_DEVIANCE)]
        xs = np.clip(self.opinion.cube.theta(belief.peaks[order]), self.chart.low, self.chart.high)
        return self.chart.snap(self.chart.to_u(xs))

    def deviance(self, u: np.ndarray) -> float:
        return float(self.opinion.belief.deviance(self._place(u)))

    def variable(self, u: np.ndarray, row: int) -> np.ndarray:
        belief, _, directions, rates, forgiven = self.opinion
        return rates[row] * (belief.aimed_deviance(self._place(u), directions[row]) - forgiven)

    def pull(self, u: np.ndarray, row: int | None = None) -> Pull:
        """Towards the mixture's mean; with a row, weighted as that test's variable is."""
        belief, cube, directions, rates, forgiven = self.opinion
        mean, covariance = belief.moments()
        # Forgiving widens what the network accepts.
        covariance = covariance * (1 + forgiven) + 1e-12 * np.eye(len(mean))
        factor = np.linalg.cholesky(covariance)
        root = np.linalg.inv(factor)
        slopes = self.chart.slope(u) / cube.slope(self.chart.to_x(u))
        pull = Pull(root @ (mean - self._place(u)), root * slopes)
        if row is None:
            return pull
        axis = directions[row] @ factor
        across = NUISANCE_WEIGHT if axis.any() else 1
        return pull.aimed(axis / (np.linalg.norm(axis) or 1), rates[row], rates[row] * across)


class Probe(NamedTuple):
    u: np.ndarray
    verdict: Verdict
    guide: Guide | None  # with its factor in the chart's coordinates
    advice: Advice | None

    @property
    def pull(self) -> Pull:
        """Where the score and the network, if there is one, point."""
        assert self.guide is not None
        pull = Pull(self.guide.score, self.guide.factor)
        return pull if self.advice is None else pull.beside(self.advice.pull(self.u))

    @property
    def distance(self) -> float:
        """How far from those two it is, as a chi-square."""
        assert self.guide is not None
        deviance = 0.0
        if self.advice is not None:
            deviance = max(self.advice.deviance(self.u) - self.advice.opinion.forgiven, 0)
        return float(self.guide.score @ self.guide.score + deviance)


class Bowl(NamedTuple):
    """A local model of the excess: |offset - matrix d|² + floor, a step d from `centre`."""

    centre: np.ndarray
    offset: np.ndarray
    matrix: np.ndarray
    floor: float
    # A finer model, for which the quadratic is only an outline.
    finer: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, u: np.ndarray) -> np.ndarray:
        if self.finer is not None:
            return self.finer(u)
        return np.sum((self.offset - (u - self.centre) @ self.matrix.T) ** 2, axis=-1) + self.floor

    def frame(self, lengths: np.ndarray) -> np.ndarray:
        """L, such that the region is about {L x : |x| <= 1}, and no longer than `lengths`."""
        # By QR, since forming the precision would square a condition number that can be huge.
        return np.linalg.inv(np.linalg.qr(np.vstack([self.matrix, np.diag(1 / lengths)]), "r"))


def guided_bowl(probe: Probe, row: int) -> Bowl:
    guide = probe.guide
    assert guide is not None
    cut = float(probe.verdict.cut[row])
    pull = Pull(guide.score, guide.factor).aimed(guide.axes[row], *guide.weights[row])
    axis = guide.axes[row]
    advice = probe.advice

    def finer(u: np.ndarray) -> np.ndarray:
        steps = u - probe.u
        z = np.sum((pull.offset - steps @ pull.matrix.T) ** 2, axis=-1) + guide.penalty
        if axis.any():
            scores = guide.score - steps @ guide.factor.T
            z += straying(np.sum(scores**2, axis=-1) - (scores @ axis) ** 2, guide.leash)
        return (z if advice is None else np.maximum(z, advice.variable(u, row))) / cut

    outline = Pull(*(x / np.sqrt(cut) for x in pull))
    if advice is not None:
        outline = pull.beside(advice.pull(probe.u, row), _DOUBLE_COUNT * cut)
    return Bowl(probe.u, *outline, guide.penalty / cut, finer)
