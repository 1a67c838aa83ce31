"""Nyström features: a kernel projected on the span of a few landmarks, at a cost linear in n."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import dot, positive_or, whitener
from ._base import Kernel, Points, count, take

# Relative to the landmarks' total variance: the least that keeps a float32 factorisation finite,
# and the least that keeps rounding out of a float64 gradient.
_RIDGE_EPSILONS = 8
_LEAST_RIDGE = 1e-8


class Landmarks(eqx.Module):
    """The kernel is first centred on the landmarks. That leaves MMD² as it is, and makes a
    conditionally positive kernel such as `Energy` positive."""

    kernel: Kernel
    points: Points
    means: Float[Array, " l"]
    projection: Float[Array, "l l"]
    # The mean of k(x, x) that the features miss.
    missed: Float[Array, ""]

    def __init__(self, kernel: Kernel, pilot: Points, size: int) -> None:
        self.kernel = kernel
        self.points = take(pilot, slice(size))
        gram = kernel.gram(self.points, self.points)
        self.means = gram.mean(1)
        centred = gram - self.means - self.means[:, None] + self.means.mean()
        magnitude = positive_or(size * jnp.abs(gram).max(), 1)
        ridge = max(_RIDGE_EPSILONS * float(jnp.finfo(gram.dtype).eps), _LEAST_RIDGE) * magnitude
        white = whitener(centred + ridge * jnp.eye(size))
        self.projection = white - white.mean(1, keepdims=True)
        rest = take(pilot, slice(size, count(pilot)))
        values = kernel.gram(self.points, rest)
        features = dot(self.projection, values - self.means[:, None])
        self.missed = self._trace(rest, values.mean(1)) - jnp.sum(features**2, axis=0).mean()

    def _trace(self, xs: Points, values: Float[Array, " l"]) -> Float[Array, ""]:
        return self.kernel.diagonal(xs).mean() - 2 * values.mean() + self.means.mean()

    def embed(self, xs: Points) -> tuple[Float[Array, " l"], Float[Array, ""]]:
        """The mean feature μ of the rows, and what to take from |μ|² to leave out i = j."""
        # With the rows first, a batch of data sets needs no transposing.
        values = self.kernel.gram(xs, self.points).mean(0)
        mean = dot(self.projection, values - self.means)
        return mean, (self._trace(xs, values) - self.missed - dot(mean, mean)) / (count(xs) - 1)
