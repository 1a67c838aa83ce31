"""Linear models of a test around one theta, from the score and from the network."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from .._learning.belief import NUISANCE_WEIGHT
from .._space.chart import Chart
from .._statistics.base import Opinion

# The network's peaks are followed up to this deviance: well past any cut.
_PLAUSIBLE_DEVIANCE = 12.0


class Linear(NamedTuple):
    """A step d leaves the standardised errors `errors - slopes d`."""

    errors: Float[np.ndarray, "*probes k"]
    slopes: Float[np.ndarray, "*probes k p"]

    def aimed(self, axis: Float[np.ndarray, "*probes k"], weights: Any) -> "Linear":
        """The error along a unit axis, and then those across it. Their squares get two weights."""
        both = np.concatenate([self.errors[..., None], self.slopes], axis=-1)
        along = axis[..., None, :] @ both
        roots = np.sqrt(weights)[..., None, None]
        across = both - axis[..., None] * along
        both = np.concatenate([roots[..., 0, :, :] * along, roots[..., 1, :, :] * across], axis=-2)
        return Linear(both[..., 0], both[..., 1:])

    def beside(self, other: "Linear", divisor: float = 1.0) -> "Linear":
        return Linear(
            *(np.concatenate(x) / np.sqrt(divisor) for x in zip(self, other, strict=True))
        )

    def frame(self, lengths: np.ndarray) -> Float[np.ndarray, "p p"]:
        """F, such that the steps F x with |x| <= 1 move the errors by at most 1.

        They are no longer than `lengths`.
        """
        # By QR, since forming the precision would square a condition number that can be huge.
        return np.linalg.inv(np.linalg.qr(np.vstack([self.slopes, np.diag(1 / lengths)]), "r"))


class Advice:
    """The network's opinion on the chart. It costs no simulation to ask about another theta."""

    def __init__(self, opinion: Opinion, chart: Chart) -> None:
        self.opinion: Opinion = jax.tree.map(
            lambda x: np.nan_to_num(x.astype(float)) if x.dtype.kind == "f" else x, opinion
        )
        self.chart = chart
        # So much deviance does not count.
        self.forgiven = 0.0

    def _place(self, u: np.ndarray) -> np.ndarray:
        return self.opinion.cube.place(self.chart.to_x(u))

    def peaks(self) -> np.ndarray:
        """Where it places the observed data, the likeliest first."""
        belief = self.opinion.belief
        deviances = belief.deviance(belief.peaks)
        order = np.argsort(deviances)[: np.count_nonzero(deviances < _PLAUSIBLE_DEVIANCE)]
        xs = np.clip(self.opinion.cube.theta(belief.peaks[order]), self.chart.low, self.chart.high)
        return self.chart.snap(self.chart.to_u(xs))

    def deviance(self, u: np.ndarray) -> float:
        return max(float(self.opinion.belief.deviance(self._place(u))) - self.forgiven, 0)

    def aimed_deviance(self, u: np.ndarray, row: int) -> np.ndarray:
        deviance = self.opinion.belief.aimed_deviance(self._place(u), self.opinion.directions[row])
        return np.maximum(deviance - self.forgiven, 0)

    def variables(self, u: np.ndarray) -> Float[np.ndarray, " tests"]:
        rates = self.opinion.rates
        return rates * [self.aimed_deviance(u, row) for row in range(len(rates))]

    def linear(self, u: np.ndarray, row: int | None = None) -> Linear:
        """Towards the mixture's mean; with a row, weighted as that test's variable is."""
        belief, cube, directions, rates = self.opinion
        mean, covariance = belief.moments()
        # Forgiving widens what the network accepts.
        covariance = covariance * (1 + self.forgiven) + 1e-12 * np.eye(len(mean))
        factor = np.linalg.cholesky(covariance)
        root = np.linalg.inv(factor)
        slopes = self.chart.slope(u) / cube.slope(self.chart.to_x(u))
        linear = Linear(root @ (mean - self._place(u)), root * slopes)
        if row is None:
            return linear
        axis = directions[row] @ factor
        weights = rates[row] * np.array([1, NUISANCE_WEIGHT if axis.any() else 1])
        return linear.aimed(axis / (np.linalg.norm(axis) or 1), weights)
