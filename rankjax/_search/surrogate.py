"""Where to look next for an interval's end.

A Gaussian process learns how the test departs from its local quadratic model. The next point is
the one with the greatest expected gain: its chance of acceptance times how far it lies beyond.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from .._space.chart import Chart
from .local_model import Bowl

# The warp is about linear near the region's edge, and flattens what lies far outside.
_SHIFT = 0.5
_HIGHEST = 8.0
_NEIGHBOURS = 20
_NEIGHBOURS_PER_PARAMETER = 8
_NEIGHBOURHOOD = 4.0
# Before any evidence, the warped excess is uncertain by this much at one region radius.
_PRIOR_ERROR = 0.25
_PRIOR_WEIGHT = 2.0
# With more parameters than this, the model's error in slope is shared among them.
_SLOPED_DIRECTIONS = 3
_NOISE_LEVELS = np.array([1e-4, 1e-3, 1e-2, 1e-1, 1.0])
_CANDIDATES = 256
_ROUNDS = 3


def _warp(excess: np.ndarray | float) -> np.ndarray:
    return np.log(np.maximum(excess, 0) + _SHIFT)


def _covariance(products: np.ndarray, squared_distances: np.ndarray) -> np.ndarray:
    """A constant, a slope, a curvature, and a rough remainder."""
    r = np.sqrt(3 * np.maximum(squared_distances, 0))
    return 0.3 + products * (1 + 0.3 * products) + 0.3 * (1 + r) * np.exp(-r)


class Surrogate:
    """Lives in the bowl's frame, where the region has a radius of about 1."""

    def __init__(self, bowl: Bowl, frame: np.ndarray, us: np.ndarray, excess: np.ndarray) -> None:
        self.bowl = bowl
        self.frame = frame
        self._slope_share = min(1, _SLOPED_DIRECTIONS / len(frame))
        self._to_frame = np.linalg.inv(frame).T
        xs = (us - bowl.centre) @ self._to_frame
        squares = np.sum(xs**2, axis=1)
        near = np.argsort(squares)[: _NEIGHBOURS + _NEIGHBOURS_PER_PARAMETER * len(frame)]
        near = near[squares[near] < _NEIGHBOURHOOD**2]
        self._xs = xs[near]
        self._squares = squares[near]
        residuals = _warp(np.minimum(excess[near], _HIGHEST))
        residuals -= _warp(np.minimum(bowl(us[near]), _HIGHEST))
        # Far points count for less, as the model is local.
        trust = (1 + self._squares) ** -1.0
        values, vectors = np.linalg.eigh(self._cross(self._xs)[0] * np.outer(trust, trust))
        spectra = np.maximum(values, 0) + _NOISE_LEVELS[:, None]
        rotated = (residuals * trust) @ vectors
        weight = len(near) + _PRIOR_WEIGHT
        variances = (np.sum(rotated**2 / spectra, 1) + _PRIOR_WEIGHT * _PRIOR_ERROR**2) / weight
        level = np.argmin(weight * np.log(variances) + np.log(spectra).sum(1))
        self._root = trust[:, None] * vectors / np.sqrt(spectra[level])
        self._weights = rotated / np.sqrt(spectra[level])
        self._variance = variances[level]
        self._noise = _NOISE_LEVELS[level]

    @property
    def roughness(self) -> float:
        """The noise in the excess from one point to the next, in units of the region's radius."""
        return float(np.sqrt(self._variance * self._noise))

    def _cross(self, xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        products = xs @ self._xs.T
        distances = np.sum(xs**2, axis=1)[:, None] + self._squares - 2 * products
        return _covariance(products * self._slope_share, distances), distances

    def predict(self, us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The warped excess, less its value at the edge; and the chance of acceptance."""
        xs = (us - self.bowl.centre) @ self._to_frame
        cross, distances = self._cross(xs)
        projected = cross @ self._root
        mean = _warp(self.bowl(us)) + projected @ self._weights - _warp(1)
        squares = np.sum(xs**2, axis=1)
        left = _covariance(squares * self._slope_share, np.zeros(1)) - np.sum(projected**2, axis=1)
        chance = special.ndtr(-mean / np.sqrt(self._variance * (np.maximum(left, 0) + self._noise)))
        return mean, np.where((distances.min(1) < 1e-10) | (squares > _NEIGHBOURHOOD**2), 0, chance)


class Proposal(NamedTuple):
    u: np.ndarray
    expected_gain: float
    # The furthest point that is more likely accepted than not.
    likely: np.ndarray
    roughness: float = 0.0


def forward_step(frame: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The unit vector in the frame along which the quantity rises fastest, or 0."""
    direction = gradient @ frame
    return direction / (np.linalg.norm(direction) or 1)


def propose(
    surrogate: Surrogate,
    chart: Chart,
    gain: Callable[[np.ndarray], np.ndarray],
    gradient: np.ndarray,
    rng: np.random.Generator,
) -> Proposal:
    centre = surrogate.bowl.centre
    size = chart.size
    half = _CANDIDATES // 2

    def lengths(least: float, most: float, count: int = half) -> np.ndarray:
        return least * (most / least) ** rng.random((count, 1))

    def sideways(forward: np.ndarray, count: int) -> np.ndarray:
        steps = rng.standard_normal((count, size)) / np.sqrt(size)
        return steps - np.outer(steps @ forward, forward)

    def spray(frame: np.ndarray) -> np.ndarray:
        forward = forward_step(frame, gradient)
        nearby = surrogate.predict(centre + 0.05 * np.vstack([frame.T, -frame.T]))[0]
        downhill = nearby[size:] - nearby[:size]
        downhill = forward_step(np.eye(size), downhill - (downhill @ forward) * forward)
        steps = lengths(0.004, 2) * forward + lengths(0.01, 1) * downhill
        steps[half // 2 :] -= lengths(0.01, 1, half // 2) * downhill / 2
        return centre + (steps + lengths(0.01, 1) * sideways(forward, half)) @ frame.T

    # The second frame is flattened against the near bounds, so that its steps slide along them.
    room = np.minimum(centre - chart.lower, chart.upper - centre)
    extents = np.linalg.norm(surrogate.frame, axis=1)
    flat = surrogate.bowl.frame(np.clip(room, 1e-3 * extents, 2 * extents))
    points = np.vstack([spray(surrogate.frame), spray(flat)])
    forward = forward_step(surrogate.frame, gradient)
    best = Proposal(centre, 0.0, centre)
    likely = centre
    likely_gain = 0.0
    for _ in range(_ROUNDS):
        points = chart.snap(points)
        chance = surrogate.predict(points)[1]
        gains = np.clip(np.nan_to_num(gain(points)), 0, None)
        if (sure := gains * (chance > 0.5)).max() > likely_gain:
            likely = points[np.argmax(sure)]
            likely_gain = sure.max()
        order = np.argsort(-gains * chance)
        if (expected := gains[order[0]] * chance[order[0]]) > best.expected_gain:
            best = Proposal(points[order[0]], float(expected), centre)
        parents = np.resize(np.vstack([best.u, likely, points[order[:6]]]), (_CANDIDATES, size))
        steps = lengths(0.01, 0.4, _CANDIDATES) * sideways(forward, _CANDIDATES)
        steps += lengths(0.002, 0.1, _CANDIDATES) * rng.standard_normal((_CANDIDATES, 1)) * forward
        points = parents + steps @ surrogate.frame.T
    return best._replace(likely=likely, roughness=surrogate.roughness)
