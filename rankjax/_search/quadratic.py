"""A local model of a test whose statistic has no score: a quadratic, fitted to the probes.

The accepted points' spread gives a first ellipsoid. Ridge regression corrects it, with most weight
on the probes that are nearby and near the region's edge. A statistic may grow as a distance, as its
square or faster, so the fit is to the power of the excess that it predicts best.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .local_model import Linear

# The weight in the spread of the point with the least excess.
_MIDDLE_WEIGHT = 1e-3
# The weight, in points, of the units that the spread starts from.
_PRIOR_POINTS = 0.1
_POWERS = np.array([0.5, 1.0, 2.0])
# The probes with the least noise are used: so many for each coefficient, within these limits.
_PER_COEFFICIENT = 6
_PROBES = (40, 150)
# A probe's noise variance: at best; for the logarithm of its excess, to the fourth power; and for
# its distance in the region's radii, to the sixth.
_LEAST_NOISE = 1e-3
_EXCESS_NOISE = 0.02
_DISTANCE_NOISE = 1e-3
_EXCESSES = (0.05, 50.0)
# No axis is more than three times as long as the spread says, since the fit may be a saddle.
_LEAST_CURVATURE = 1 / 9
# The middle keeps this much room below the cut, so that there is a region to outline.
_HIGHEST_FLOOR = 0.9


class Quadratic(NamedTuple):
    """The excess to this power is about `floor + (1 - floor) |errors|^2`."""

    outline: Linear
    floor: float
    power: float

    def sizes(self, steps: Float[np.ndarray, "points p"]) -> Float[np.ndarray, " points"]:
        errors, slopes = self.outline
        squares = np.sum((errors - steps @ slopes.T) ** 2, axis=1)
        return np.sqrt(np.maximum(self.floor + (1 - self.floor) * squares, 0))


def _spread(steps: np.ndarray, excesses: np.ndarray, units: np.ndarray) -> Linear:
    """Of the accepted points. Those in the middle count little, as a search piles them up."""
    accepted = excesses <= 1
    points = steps[accepted] / units if accepted.any() else np.zeros((1, len(units)))
    weights = np.resize(excesses[accepted] - excesses.min(), len(points)) + _MIDDLE_WEIGHT
    weights /= weights.max()
    middle = np.average(points, 0, weights)
    # Points that fill a ball have a variance of its squared radius over p + 2.
    squares = (len(units) + 2) * (weights * (points - middle).T) @ (points - middle)
    covariance = (squares + _PRIOR_POINTS * np.eye(len(units))) / weights.sum()
    root = np.linalg.inv(np.linalg.cholesky(covariance))
    return Linear(root @ middle, root / units)


def fit_quadratic(
    steps: Float[np.ndarray, "probes p"], excesses: Float[np.ndarray, " probes"], units: np.ndarray
) -> Quadratic:
    """`steps` lead to all the probes from the one that the model is about."""
    size = steps.shape[1]
    middle, root = _spread(steps, excesses, units)
    xs = steps @ root.T
    noises = (
        _LEAST_NOISE
        + _EXCESS_NOISE * np.log(np.clip(excesses, _EXCESSES[0], None)) ** 4
        + _DISTANCE_NOISE * np.sum(xs**2, axis=1) ** 3
    )
    count = np.clip(_PER_COEFFICIENT * (size + 1) * (size + 2) // 2, *_PROBES)
    used = np.argsort(noises)[:count]
    used = used[excesses[used] < _EXCESSES[1]]
    xs = xs[used]
    products = xs @ xs.T
    inverse = np.linalg.inv(1 + products * (1 + products) + np.diag(noises[used]))
    left = excesses[used, None] ** _POWERS - np.sum((xs - middle) ** 2, axis=1, keepdims=True)
    duals = inverse @ left
    # Each probe's error when it is left out, on the scale of the excess itself.
    errors = duals / np.diag(inverse)[:, None] / _POWERS
    best = np.argmin(np.log1p(errors**2 / noises[used, None]).sum(0))
    dual = duals[:, best]

    height = middle @ middle + dual.sum()
    gradient = dual @ xs - 2 * middle
    curvatures, axes = np.linalg.eigh(np.eye(size) + (dual * xs.T) @ xs)
    roots = np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE))
    to_middle = -(gradient @ axes) / (2 * roots)
    floor = min(float(height - to_middle @ to_middle), _HIGHEST_FLOOR)
    outline = (to_middle, (roots * axes).T @ root)
    return Quadratic(Linear(*(x / np.sqrt(1 - floor) for x in outline)), floor, _POWERS[best])
