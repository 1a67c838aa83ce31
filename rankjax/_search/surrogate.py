"""A model of one test around one probe, fitted to all the probes near it.

The test accepts where several sizes are all below 1: the score's, with and without the penalties;
the network's; and one for the share of simulations that fail. Those sizes have kinks and square
away their signs, so the model is of their ingredients, which are nearly linear in theta. It starts
from the probe's own Jacobian, bends that as the other probes' Jacobians differ from it, and leaves
the rest to a Gaussian process. A statistic with no score starts from a fitted quadratic.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._core.ranks import LEAST_SUCCESS
from .._statistics.base import Guide
from .._statistics.split import straying
from .local_model import Linear
from .probe import Probe
from .regression import Regression
from .search import Search

# The probes that are used: so many, within so many of the region's radii.
_NEIGHBOURS = 24
_NEIGHBOURS_PER_PARAMETER = 6
_MOST_NEIGHBOURS = 72
NEIGHBOURHOOD = 4.0
# A thin region counts as this thick, relative to its extents, since it bends on their scale.
_THICKNESS = 0.3
# Features saturate far outside the region. Probes count for less beyond the first size, and for
# nothing beyond the second.
_SATURATING = 1.5
_SATURATED = 6.0
_SATURATION_NOISE = 0.3
# The model is local, so a probe's noise grows by this times the sixth power of its distance.
_DISTANCE_NOISE = 0.003
# Guesses at what the linear model misses at one radius: in the score along the aim and across it;
# in a penalty; in the logarithm of the network's rate; in the rest; and with no score.
_SCORE_ERROR = 0.08
_PENALTY_ERROR = 0.1
_RATE_ERROR = 0.05
_REST_ERROR = 0.01
_UNGUIDED_ERROR = 0.1
_FAILURE_ERROR = 0.2
# The size of failure where nothing at all can be ranked.
_WORST_FAILURE = 1.5
# Ridges: on the change in the Jacobian; on how much of that to trust; and on a penalty's slope.
_DRIFT_RIDGE = 0.2
_BEND_RIDGE = 0.002
_PENALTY_RIDGE = 4.0
# The largest penalty that is modelled, in units of the cut.
_LARGEST_PENALTY = 4.0


class Sizes(NamedTuple):
    """The test accepts where all are at most 1."""

    means: Float[np.ndarray, "sizes points"]
    # The standard errors of those, and the standard deviations from one point to the next.
    errors: Float[np.ndarray, "sizes points"]
    roughness: Float[np.ndarray, "sizes points"]
    # What the doubt about where a ridge runs adds to their squares. It does not lower the chance
    # that some point nearby is accepted.
    astray: Float[np.ndarray, " points"]


class Neighbourhood:
    """Coordinates around a probe, in which the region has a radius of about 1."""

    def __init__(self, search: Search, centre: Probe, row: int, reach: float) -> None:
        self.centre = centre
        frame = search.frame(centre, 0, reach) * min(np.sqrt(centre.cut[row] / centre.cut[0]), 1)
        extents = np.linalg.norm(frame, axis=1)
        unit = frame / extents[:, None]
        thickened = unit @ unit.T + _THICKNESS**2 * np.eye(len(unit))
        self._matrix = np.linalg.inv(np.linalg.cholesky(thickened)).T / extents[:, None]
        squares = np.sum(self(np.array([probe.u for probe in search.probes])) ** 2, axis=1)
        order = np.argsort(squares)[: np.count_nonzero(squares < NEIGHBOURHOOD**2)]
        # The nearest first.
        self.probes = [search.probes[index] for index in order]

    def __call__(self, us: np.ndarray) -> np.ndarray:
        return (us - self.centre.u) @ self._matrix


def _coefficient(x: np.ndarray, y: np.ndarray, ridge: float, prior: float) -> float:
    return float((np.sum(x * y) + ridge * prior) / (np.sum(x * x) + ridge))


class _ScoreModel:
    """The score's errors along the aim and across it, in units of the cut; and the penalties."""

    def __init__(
        self, place: Neighbourhood, probes: list[Probe], row: int, noises: np.ndarray
    ) -> None:
        """`probes` start with the centre."""
        self._place = place
        self._row = row
        guides = Guide(*map(np.array, zip(*(probe.guide or () for probe in probes), strict=True)))
        cuts = np.array([probe.cut[row] for probe in probes])
        weights = guides.weights[:, row] / cuts[:, None]
        errors, slopes = Linear(guides.score, guides.factor).aimed(guides.axes[:, row], weights)
        self._linear = Linear(errors[0], slopes[0])
        self._weights = weights[0]
        self._cut = cuts[0]
        self._leash = guides.leash[0] if guides.axes[0, row].any() else np.inf
        us = np.array([probe.u for probe in probes])
        xs = place(us)
        trust = 1 / np.sqrt(1 + noises + np.sum(xs**2, axis=1))[:, None]
        normal = (trust * xs).T @ (trust * xs) + _DRIFT_RIDGE * np.eye(xs.shape[1])
        drifts = (slopes - slopes[0]).reshape(len(xs), -1)
        self._drift = np.linalg.solve(normal, (trust**2 * xs).T) @ drifts

        # Features in a data set's own units do not bend as their Jacobian does.
        straight, bend = self._straight_and_bend(us)
        pairs = zip(*(np.split(trust * x, [1], 1) for x in (bend, errors - straight)), strict=True)
        along, across = (np.clip(_coefficient(x, y, _BEND_RIDGE, 1), 0, 1) for x, y in pairs)
        self._bent = np.append(along, np.full(xs.shape[1], across))
        left = errors - straight - self._bent * bend

        # A penalty grows with the whole score, as a likelihood ratio does.
        penalties = np.array([probe.penalties for probe in probes]) / cuts[:, None]
        penalties = np.clip(penalties, -_LARGEST_PENALTY, _LARGEST_PENALTY)
        self._penalties = penalties[0]
        growth = self._growth(errors)
        rises = penalties - penalties[0]
        self._penalty_slopes = np.array(
            [
                max(_coefficient(trust * growth, trust * x[:, None], _PENALTY_RIDGE, 0), 0)
                for x in rises.T
            ]
        )
        rises -= growth * self._penalty_slopes

        own = np.array([probe.own_excess[row] for probe in probes])
        modelled = self._square(errors) + np.maximum(penalties, 0).sum(1)
        # On the scale of a size, near the edge.
        rest = np.clip((own - modelled) / (1 + np.maximum(own, 1)), -1, 1)
        rates = np.ones(len(probes))
        if probes[0].advice is not None:
            rates = np.array([p.advice.opinion.rates[row] for p in probes if p.advice]) / cuts
        self._rate = rates[0]
        blocks = [left[:, :1], left[:, 1:], *rises.T[..., None], rest[:, None]]
        blocks.append(np.log(rates / rates[0])[:, None])
        priors = [_SCORE_ERROR, _SCORE_ERROR, _PENALTY_ERROR, _PENALTY_ERROR, _REST_ERROR]
        self._regression = Regression(xs, blocks, noises, [*priors, _RATE_ERROR])

    def _straight_and_bend(self, us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = us - self._place.centre.u
        drifts = (self._place(us) @ self._drift).reshape(len(us), *self._linear.slopes.shape)
        straight = self._linear.errors - steps @ self._linear.slopes.T
        # By the trapezoid rule.
        return straight, -(drifts @ steps[..., None])[..., 0] / 2

    def _growth(self, errors: np.ndarray) -> Float[np.ndarray, "points 1"]:
        """How far the whole score's square is above the centre's."""
        squares = errors**2 - self._linear.errors**2
        return squares[:, :1] / self._weights[0] + squares[:, 1:].sum(1)[:, None] / self._weights[1]

    def _square(self, errors: np.ndarray) -> np.ndarray:
        across = np.sum(errors[:, 1:] ** 2, axis=1)
        unweighted = across / self._weights[1]
        strayed = straying(unweighted, np.minimum(self._leash, unweighted))
        return errors[:, 0] ** 2 + across + strayed / self._cut

    def __call__(self, us: np.ndarray) -> Sizes:
        (along, across, *rises, rest, log_rate), doubts = self._regression(self._place(us))
        # Each block's two variances go through the same steps.
        both = np.stack(np.broadcast_arrays(doubts, self._regression.roughness[:, None]), axis=1)
        in_along, in_across, *in_penalties, in_rest, in_rate = both
        straight, bend = self._straight_and_bend(us)
        errors = straight + self._bent * bend + np.hstack([along, across])
        square = np.maximum(self._square(errors) + 2 * rest[:, 0], 1e-12)
        share = np.minimum(np.sum(errors[:, 1:] ** 2, axis=1) / square, 1)
        variance = (1 - share) * in_along + share * in_across + in_rest
        means = [np.sqrt(square)]
        variances = [variance]
        penalties = self._penalties + self._growth(errors) * self._penalty_slopes + np.hstack(rises)
        for own, other, in_own in zip(penalties.T, penalties.T[::-1], in_penalties, strict=True):
            total = square + own + np.maximum(other, 0)
            root = np.sqrt(np.maximum(total, 1))
            means.append(np.minimum(root, (1 + total) / 2))
            variances.append(variance + in_own / (2 * root) ** 2)
        if (advice := self._place.centre.advice) is not None:
            rate = self._rate * np.exp(np.clip(log_rate[:, 0], -1, 1))
            means.append(np.sqrt(rate * advice.aimed_deviance(us, self._row)))
            variances.append(in_rate * np.maximum(means[-1], 1) ** 2 / 4)
        astray = (us.shape[1] - 1) * in_across[0]
        doubt, roughness = np.sqrt(np.array(variances)).swapaxes(0, 1)
        return Sizes(np.array(means), doubt, roughness, astray)


class _PlainModel:
    """One size, as its departure from what is `expected` after a step from the centre."""

    def __init__(
        self,
        place: Neighbourhood,
        expected: Callable[[np.ndarray], np.ndarray | float],
        us: np.ndarray,
        sizes: np.ndarray,
        noises: np.ndarray,
        prior: float,
    ) -> None:
        self._place = place
        self._expected = expected
        left = sizes - expected(us - place.centre.u)
        self._regression = Regression(place(us), [left[:, None]], noises, [prior])

    def __call__(self, us: np.ndarray) -> Sizes:
        (left,), doubts = self._regression(self._place(us))
        means = self._expected(us - self._place.centre.u) + left[:, 0]
        roughness = np.full_like(doubts, self._regression.roughness[0])
        return Sizes(means[None], np.sqrt(doubts), np.sqrt(roughness), np.zeros(len(us)))


def _failure(probe: Probe, simulated: int) -> float:
    """0 where no simulation fails, and 1 where so many do that theta is rejected."""
    if probe.failed and probe.verdict.failures < (1 - LEAST_SUCCESS) * simulated:
        return _WORST_FAILURE
    share = max(1 - probe.verdict.failures / simulated, LEAST_SUCCESS ** (_WORST_FAILURE**2))
    return float(np.sqrt(np.log(share) / np.log(LEAST_SUCCESS)))


class Surrogate:
    def __init__(self, search: Search, place: Neighbourhood, row: int) -> None:
        centre = place.centre
        count = _NEIGHBOURS + _NEIGHBOURS_PER_PARAMETER * search.chart.size
        near = [centre, *(probe for probe in place.probes if probe is not centre)]
        near = near[: min(count, _MOST_NEIGHBOURS)]
        us = np.array([probe.u for probe in near])
        sizes = search.sizes([probe.own_excess[row] for probe in near], centre)
        distant = _DISTANCE_NOISE * np.sum(place(us) ** 2, axis=1) ** 3
        saturated = np.clip(sizes, _SATURATING, _SATURATED) - _SATURATING
        noises = distant + _SATURATION_NOISE * saturated**2
        failed = np.array([probe.failed for probe in near])
        kept = ~failed & ((sizes < _SATURATED) | (not search.guided))
        kept[0] = True
        self._models: list[_ScoreModel | _PlainModel] = []
        if search.guided:
            probes = [near[index] for index in np.flatnonzero(kept)]
            self._models.append(_ScoreModel(place, probes, row, noises[kept]))
        else:
            seen = us[kept], np.minimum(sizes[kept], _SATURATED), noises[kept]
            self._models.append(
                _PlainModel(place, search.quadratic(centre).sizes, *seen, _UNGUIDED_ERROR)
            )
        failures = np.array([_failure(probe, search.ranker.m - 1) for probe in near])
        if failures.max() > 0.5:
            seen = us, failures, distant
            self._models.append(_PlainModel(place, lambda _: 0.5, *seen, _FAILURE_ERROR))

    def __call__(self, us: Float[np.ndarray, "points p"]) -> Sizes:
        *parts, astray = zip(*(model(us) for model in self._models), strict=True)
        means, errors, roughness = map(np.vstack, parts)
        return Sizes(means, errors, roughness, astray[0])
