"""Where one data set places theta: a mixture of normals, and likelihood ratios from it.

The network that gives the mixture is trained on thetas that are even in a cube, so the mixture's
density is about proportional to the likelihood. These functions take NumPy or JAX arrays, so that a
search can try thousands of thetas on the observed data set's mixture.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core.arrays import dot, float_dtype
from .._space.bounds import Bounds

# A positive parameter whose bounds are in at least this ratio gets a log scale.
_LOG_RATIO = 19
# The weight of the other parameters in an aimed ratio. A third of it gives the same widths.
NUISANCE_WEIGHT = 0.1


class Cube(NamedTuple):
    """Coordinates in which the bounds are -1 and 1."""

    logarithmic: Any
    offset: Float[Any, " p"]
    middle: Float[Any, " p"]
    radius: Float[Any, " p"]

    @classmethod
    def of(cls, bounds: Bounds) -> "Cube":
        low = bounds.low - bounds.step / 2
        high = bounds.high + bounds.step / 2
        # A parameter from 0 to more than 1 is no share, and is likely a scale or a rate.
        offset = np.where((low == 0) & (high > 1), high / _LOG_RATIO, 0)
        logarithmic = (offset > 0) | ((low > 0) & (high >= _LOG_RATIO * low))
        low, high = cls(logarithmic, offset, 0, 1).place(np.stack([low, high]))
        parts = (offset, (low + high) / 2, (high - low) / 2)
        return cls(logarithmic, *(part.astype(float_dtype()) for part in parts))

    def place(self, x: Float[Any, "*batch p"]) -> Float[Any, "*batch p"]:
        xp = x.__array_namespace__()
        logs = xp.log(xp.where(self.logarithmic, x + self.offset, 1))
        return (xp.where(self.logarithmic, logs, x) - self.middle) / self.radius

    def theta(self, u: Float[np.ndarray, "*batch p"]) -> Float[np.ndarray, "*batch p"]:
        v = self.middle + self.radius * u
        return np.where(self.logarithmic, np.exp(v * self.logarithmic) - self.offset, v)

    def slope(self, x: Float[Any, " p"]) -> Float[Any, " p"]:
        """Of theta, along each coordinate."""
        return self.radius * x.__array_namespace__().where(self.logarithmic, x + self.offset, 1)


def _log_sum_exp(x: Any) -> Any:
    xp = x.__array_namespace__()
    top = x.max(-1)
    return top + xp.log(xp.exp(x - top[..., None]).sum(-1))


class Mixture(NamedTuple):
    log_weights: Float[Any, "*sets parts"]
    means: Float[Any, "*sets parts p"]
    # Each part's precision is rootᵀ root, with a triangular root.
    roots: Float[Any, "*sets parts p p"]
    log_determinants: Float[Any, "*sets parts"]

    def log_density(self, u: Float[Any, "*batch p"]) -> Float[Any, "*batch"]:
        z = (self.roots * (u[..., None, :] - self.means)[..., None, :]).sum(-1)
        return _log_sum_exp(self.log_weights + self.log_determinants - (z**2).sum(-1) / 2)


class Belief(NamedTuple):
    """One data set's mixture."""

    mixture: Mixture
    covariances: Float[Any, "parts p p"]
    # The parts' means and the mean of those, within the cube. The highest stands in for the mode.
    peaks: Float[Any, "peaks p"]
    top: Float[Any, ""]

    @classmethod
    def of(cls, mixture: Mixture) -> "Belief":
        mean = dot(jnp.exp(mixture.log_weights), mixture.means)
        peaks = jnp.clip(jnp.vstack([mixture.means, mean]), -1, 1)
        identity = jnp.broadcast_to(jnp.eye(len(mean)), mixture.roots.shape)
        spreads = jax.scipy.linalg.solve_triangular(mixture.roots, identity, lower=True)
        return cls(mixture, dot(spreads, spreads.mT), peaks, mixture.log_density(peaks).max())

    def deviance(self, u: Float[Any, "*batch p"]) -> Float[Any, "*batch"]:
        """Twice the log of the likelihood ratio."""
        xp = u.__array_namespace__()
        return 2 * xp.maximum(self.top - self.mixture.log_density(u), 0)

    def aimed_deviance(
        self, u: Float[Any, "*batch p"], direction: Float[Any, " p"]
    ) -> Float[Any, "*batch"]:
        """The marginal deviance along a direction, and a little of the rest. 0 means no aim."""
        xp = u.__array_namespace__()
        aimed = xp.any(direction != 0)
        direction = xp.where(aimed, direction, 1)
        direction = direction / xp.abs(direction).max()
        means = dot(self.mixture.means, direction)
        # As products: under two maps, XLA's CPU back end gets sums with `direction` wrong.
        scales = xp.sqrt(dot(dot(self.covariances, direction), direction))

        def marginal(points: Any) -> Any:
            z = (dot(points, direction[:, None]) - means) / scales
            return _log_sum_exp(self.mixture.log_weights - xp.log(scales) - z**2 / 2)

        along = 2 * xp.maximum(marginal(self.peaks).max() - marginal(u), 0)
        whole = self.deviance(u)
        return xp.where(aimed, along + NUISANCE_WEIGHT * xp.maximum(whole - along, 0), whole)

    def moments(self) -> tuple[Float[np.ndarray, " p"], Float[np.ndarray, "p p"]]:
        weights = np.exp(self.mixture.log_weights)
        mean = weights @ self.mixture.means
        offsets = self.mixture.means - mean
        parts = self.covariances + offsets[:, :, None] * offsets[:, None]
        return mean, np.tensordot(weights, parts, 1)
