"""Gaussian process regression of many outputs, with one kernel."""

import numpy as np
from jaxtyping import Float

# The noise variance is one of these shares of the kernel's: the highest whose deviance is
# within so much of the least.
_NOISE_LEVELS = np.array([1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0])
_PLAUSIBLE_DEVIANCE = 1.0
# An output's scale is estimated with its prior guess counted as so many points.
_PRIOR_POINTS = 2.0
# Noise beyond this share of the prior guess has to be shown by the points, and with this weight.
_USUAL_ROUGHNESS = 0.25
_ROUGHNESS_PRIOR = 2.0
# The weights of the kernel's parts, beside a slope with weight 1.
_CONSTANT = 0.3
_CURVATURE = 0.5
_ROUGH = 0.3


def _kernel(products: np.ndarray, squared_distances: np.ndarray) -> np.ndarray:
    """A constant, a slope, a curvature, and a Matérn remainder."""
    r = np.sqrt(3 * np.maximum(squared_distances, 0))
    return _CONSTANT + products * (1 + _CURVATURE * products) + _ROUGH * (1 + r) * np.exp(-r)


class Regression:
    """The outputs come in blocks, each with one scale and one level of noise.

    Args:
        noises: Each point's own noise variance, as a share of the kernel's.
        priors: A guess at each block's scale.
    """

    def __init__(
        self,
        xs: Float[np.ndarray, "points p"],
        blocks: list[Float[np.ndarray, "points outputs"]],
        noises: Float[np.ndarray, " points"],
        priors: list[float],
    ) -> None:
        self._xs = xs
        self._squares = np.sum(xs**2, axis=1)
        self._splits = np.cumsum([block.shape[1] for block in blocks])[:-1]
        values, self._vectors = np.linalg.eigh(self._cross(xs)[0] + np.diag(noises))
        spectra = np.maximum(values, 0) + _NOISE_LEVELS[:, None]
        rotated = self._vectors.T @ np.hstack(blocks)
        squares = np.split((1 / spectra) @ rotated**2, self._splits, axis=1)
        count = len(xs) + _PRIOR_POINTS
        sums = np.array([x.mean(1) for x in squares]) + _PRIOR_POINTS * np.square(priors)[:, None]
        deviances = count * np.log(sums) + np.log(spectra).sum(1)
        roughness = sums / count * _NOISE_LEVELS / np.square(priors)[:, None]
        deviances += _ROUGHNESS_PRIOR * np.log1p(roughness / _USUAL_ROUGHNESS**2)
        plausible = deviances <= deviances.min(1, keepdims=True) + _PLAUSIBLE_DEVIANCE
        levels = np.max(plausible * np.arange(len(_NOISE_LEVELS)), axis=1)
        self._variances = sums[np.arange(len(blocks)), levels] / count
        self._spectra = spectra[levels].T
        self._weights = rotated / np.repeat(self._spectra, [x.shape[1] for x in blocks], axis=1)
        # Each block's variance from one point to the next.
        self.roughness = self._variances * _NOISE_LEVELS[levels]

    def _cross(self, xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        products = xs @ self._xs.T
        squares = np.sum(xs**2, axis=1)
        return _kernel(products, squares[:, None] + self._squares - 2 * products), squares

    def __call__(
        self, xs: Float[np.ndarray, "new p"]
    ) -> tuple[list[np.ndarray], Float[np.ndarray, "blocks new"]]:
        """Each block's means, and the variance of those."""
        cross, squares = self._cross(xs)
        rotated = cross @ self._vectors
        left = _kernel(squares, np.zeros(1)) - (rotated**2 @ (1 / self._spectra)).T
        means = np.split(rotated @ self._weights, self._splits, axis=1)
        return means, self._variances[:, None] * np.maximum(left, _NOISE_LEVELS[0])
