"""Gamma, beta and t draws without rejection, so that they are smooth in their parameters.

Gamma(a) is Gamma(a + 1) U^(1/a). For shapes of 1 or more, the log quantile is an analytic function
of the normal score and of 1/√shape, so one Chebyshev series serves them all.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpy.polynomial import chebyshev

from .._core.arrays import dot, usual_promotion
from .._simulators.from_noise import open_uniform

Size = int | tuple[int, ...] | None
# For each precision: the largest normal score that JAX draws, and the terms in it and in the shape.
_SERIES = {4: (5.5, 24, 14), 8: (8.3, 64, 36)}


def draw_shape(size: Size, *parameters: ArrayLike) -> tuple[int, ...]:
    if size is None:
        return jnp.broadcast_shapes(*map(jnp.shape, parameters))
    return (size,) if isinstance(size, int) else tuple(size)


@functools.cache
def _coefficients(itemsize: int) -> np.ndarray:
    """Of √a log(quantile / a), in the scaled normal score and in 2/√a - 1."""
    from scipy import special

    reach, z_terms, a_terms = _SERIES[itemsize]
    x = chebyshev.chebpts1(z_terms)
    y = chebyshev.chebpts1(a_terms)
    z = reach * x[:, None]
    a = (2 / (y + 1)) ** 2
    lower = special.gammaincinv(a, special.ndtr(z))
    upper = special.gammainccinv(a, special.ndtr(-z))
    values = np.sqrt(a) * np.log(np.where(z < 0, lower, upper) / a)
    # SciPy loses the far lower tail at the largest shapes, where this expansion is exact instead.
    s = a**-0.5
    expansion = z - (z**2 + 2) * s / 6 + (z**3 + 5 * z) * s**2 / 36
    expansion -= (6 * z**4 + 59 * z**2 + 58) * s**3 / 1620
    values = np.where(a > 1e5, expansion, values)
    return chebyshev.chebfit(y, chebyshev.chebfit(x, values, z_terms - 1).T, a_terms - 1)


def gamma_log_quantile(a: Array, z: Array) -> Array:
    """The log of the Gamma(a) quantile at the normal score z, for a >= 1."""
    reach, _, a_terms = _SERIES[z.dtype.itemsize]
    s = jax.lax.rsqrt(a)
    basis = [jnp.ones_like(s), 2 * s - 1]
    while len(basis) < a_terms:
        basis.append(2 * basis[1] * basis[-1] - basis[-2])
    series = dot(jnp.stack(basis, -1), jnp.asarray(_coefficients(z.dtype.itemsize), z.dtype))
    x = jnp.clip(z / reach, -1, 1)
    current = 0.0
    later = 0.0
    for k in range(series.shape[-1] - 1, 0, -1):
        current, later = series[..., k] + 2 * x * current - later, current
    return jnp.log(a) + s * (series[..., 0] + x * current - later)


@usual_promotion()
def log_gamma(key: PRNGKeyArray, a: ArrayLike, size: tuple[int, ...]) -> Array:
    a = jnp.asarray(a, float)
    u = open_uniform(key, (2, *size))
    z = jax.scipy.special.ndtri(u[0])
    boost = jnp.log(u[1])
    return gamma_log_quantile(a + 1, z) + boost / jnp.where(a < 0, jnp.nan, a)


def sample_gamma(key: PRNGKeyArray, shape: ArrayLike, size: Size = None) -> Array:
    """Gamma draws of scale 1, differentiable in `shape`.

    >>> rj.models.sample_gamma(jax.random.key(0), 2.5, 4).shape
    (4,)
    """
    return jnp.exp(log_gamma(key, shape, draw_shape(size, shape)))


@usual_promotion()
def sample_beta(key: PRNGKeyArray, a: ArrayLike, b: ArrayLike, size: Size = None) -> Array:
    """Beta(a, b) draws, differentiable in both."""
    size = draw_shape(size, a, b)
    (first, second) = jax.random.split(key)
    return jax.nn.sigmoid(log_gamma(first, a, size) - log_gamma(second, b, size))


@usual_promotion()
def sample_t(key: PRNGKeyArray, df: ArrayLike, size: Size = None) -> Array:
    """Student's t draws, differentiable in the degrees of freedom."""
    size = draw_shape(size, df)
    (first, second) = jax.random.split(key)
    half = jnp.divide(df, 2)
    log_variance = jnp.log(half) - log_gamma(second, half, size)
    return jax.random.normal(first, size) * jnp.exp(log_variance / 2)
