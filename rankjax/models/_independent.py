"""Models of independent rows."""

# Equinox copies a method's annotations into the bound method, and JAX's types cannot be pickled.
from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy import special, stats
from jaxtyping import Array, PRNGKeyArray

from .._simulators.from_noise import open_uniform
from ._continuous import sample_gamma
from ._counts import sample_negative_binomial, sample_poisson

Theta = Mapping[str, Any]


def _total(log_densities: Array, data: Array) -> Array:
    """Empty cells add nothing."""
    return jnp.where(jnp.isnan(data), 0, log_densities).sum()


class Normal(eqx.Module):
    """Parameters: `loc`, `scale`."""

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        return theta["loc"] + theta["scale"] * jax.random.normal(key, (n,))

    def log_likelihood(self, theta: Theta, data: Array) -> Array:
        return _total(stats.norm.logpdf(data, theta["loc"], theta["scale"]), data)


class Exponential(eqx.Module):
    """Parameter: `rate`, which is 1 / mean."""

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        return -jnp.log(open_uniform(key, (n,))) / theta["rate"]

    def log_likelihood(self, theta: Theta, data: Array) -> Array:
        return _total(stats.expon.logpdf(data, scale=1 / theta["rate"]), data)


class Gamma(eqx.Module):
    """Parameters: `shape`, `scale`."""

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        return theta["scale"] * sample_gamma(key, theta["shape"], n)

    def log_likelihood(self, theta: Theta, data: Array) -> Array:
        return _total(stats.gamma.logpdf(data, theta["shape"], scale=theta["scale"]), data)


class Poisson(eqx.Module):
    """Parameter: `rate`."""

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        return sample_poisson(key, theta["rate"], n)

    def log_likelihood(self, theta: Theta, data: Array) -> Array:
        return _total(stats.poisson.logpmf(data, theta["rate"]), data)


class NegativeBinomial(eqx.Module):
    """Parameters: `size`, `mean`. The variance is mean + mean² / size."""

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        return sample_negative_binomial(key, theta["size"], theta["mean"], n)

    def log_likelihood(self, theta: Theta, data: Array) -> Array:
        size = theta["size"]
        return _total(stats.nbinom.logpmf(data, size, size / (size + theta["mean"])), data)


def _over_shape(fn: Any, sign: int, shape: Array, x: Array) -> Array:
    """`fn(shape x) / shape` for expm1 (sign 1) or log1p (sign -1), smooth through shape = 0."""
    small = jnp.abs(shape) < 1e-6
    return jnp.where(
        small, x + sign * shape * x * x / 2, fn(shape * x) / jnp.where(small, 1, shape)
    )


class GEV(eqx.Module):
    """The generalised extreme value distribution. Parameters: `loc`, `scale`, `shape`.

    A positive shape gives a heavy upper tail; SciPy's `c` has the opposite sign.
    """

    def quantile(self, theta: Theta, probability: Array | float) -> Array:
        """The T-year return level is the quantile at 1 - 1/T."""
        gumbel = -jnp.log(-jnp.log(probability))
        return theta["loc"] + theta["scale"] * _over_shape(jnp.expm1, 1, theta["shape"], gumbel)

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        return self.quantile(theta, open_uniform(key, (n,)))

    def log_likelihood(self, theta: Theta, data: Array) -> Array:
        shape = theta["shape"]
        z = (data - theta["loc"]) / theta["scale"]
        inside = 1 + shape * z > 0
        gumbel = _over_shape(jnp.log1p, -1, shape, jnp.where(inside, z, 0))
        density = -jnp.log(theta["scale"]) - (1 + shape) * gumbel - jnp.exp(-gumbel)
        return _total(jnp.where(inside, density, -jnp.inf), data)


class GAndK(eqx.Module):
    """A + B (1 + c tanh(g z / 2)) z (1 + z²)^k, for normal z. Parameters: `A`, `B`, `g`, `k`."""

    c: float = 0.8

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        z = jax.random.normal(key, (n,))
        # As exp and log, the logarithm is part of the noise and is computed once.
        tails = z * jnp.exp(theta["k"] * jnp.log1p(z * z))
        return theta["A"] + theta["B"] * (1 + self.c * jnp.tanh(theta["g"] * z / 2)) * tails


class GaussianMixture(eqx.Module):
    """K normal components. Parameters: `loc` (K,), `scale` (K,) or a scalar, and `weight`.

    With two components `weight` is the first one's probability. With more it has K - 1 entries in
    (0, 1): each component's share of what the earlier ones leave.
    """

    def weights(self, theta: Theta) -> Array:
        shares = jnp.atleast_1d(theta["weight"])
        if jnp.asarray(theta["loc"]).shape != (len(shares) + 1,):
            raise ValueError("`loc` needs one entry for each component, and `weight` one fewer.")
        return jnp.append(shares, 1) * jnp.cumprod(jnp.append(1, 1 - shares))

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        first, second = jax.random.split(key)
        u = jax.random.uniform(first, (n,))
        z = jax.random.normal(second, (n,))
        loc, scale = jnp.broadcast_arrays(jnp.asarray(theta["loc"]), jnp.asarray(theta["scale"]))
        draws = loc[0] + scale[0] * z
        for k, edge in enumerate(jnp.cumsum(self.weights(theta))[:-1], start=1):
            draws = jnp.where(u >= edge, loc[k] + scale[k] * z, draws)
        return draws

    def log_likelihood(self, theta: Theta, data: Array) -> Array:
        loc = jnp.asarray(theta["loc"])
        scale = jnp.asarray(theta["scale"])
        densities = stats.norm.logpdf(data[:, None], loc, scale)
        return _total(special.logsumexp(densities, axis=1, b=self.weights(theta)), data)
