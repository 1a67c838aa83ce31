"""Counts by inversion: under a fixed key, a small change of parameter changes few draws, by one.

Draws are floats that hold whole numbers, and NaN for an invalid parameter.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from .._core.arrays import usual_promotion
from .._simulators.from_noise import open_uniform
from ._continuous import Size, draw_shape, log_gamma

# Above this variance, the expansion's draw differs from exact inversion less than once in 10,000.
_LARGE_VARIANCE = 24.0
_TERMS_PER_TURN = 8


def _search(u: Array, first: Array, ratio: Callable[[Array], Array], active: Array) -> Array:
    """The least k whose distribution function reaches u; `ratio(k)` is P(k + 1) / P(k)."""
    tiny = jnp.finfo(u.dtype).eps / 8

    def turn(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, mass, left, count = state
        for j in range(_TERMS_PER_TURN):
            left = left - mass
            count = count + (left > 0)
            mass = mass * ratio(k + j)
        # Rounding can leave the total short of u for ever.
        left = jnp.where((mass < tiny) & (left < 0.5) & (ratio(k) < 1), 0, left)
        return k + _TERMS_PER_TURN, mass, left, count

    start = (jnp.zeros((), u.dtype), first, jnp.where(active, u, 0), jnp.zeros_like(u))
    return jax.lax.while_loop(lambda state: (state[2] > 0).any(), turn, start)[3]


def _expansion(z: Array, mean: Array, variance: Array, p: Array | float) -> Array:
    """The Cornish-Fisher quantile of a binomial, or of a Poisson for p = 0.

    Sheppard's corrections turn the cumulants of a count into those of a variable to be rounded.
    """
    pq = p * (1 - p)
    skew = 1 - 2 * p
    k2 = variance - 1 / 12
    s = jax.lax.rsqrt(k2)
    g1 = variance / k2 * skew * s
    g2 = (variance * (1 - 6 * pq) + 1 / 120) / k2 * s**2
    g3 = variance / k2 * skew * (1 - 12 * pq) * s**3
    z2 = z * z
    w = z + g1 * (z2 - 1) / 6 + g2 * z * (z2 - 3) / 24 - g1**2 * z * (2 * z2 - 5) / 36
    w += g3 * (z2 * (z2 - 6) + 3) / 120 - g1 * g2 * (z2 * (z2 - 5) + 2) / 24
    w += g1**3 * (z2 * (12 * z2 - 53) + 17) / 324
    return jnp.maximum(jnp.floor(mean) + jnp.round(mean % 1 + w / s), 0)


@usual_promotion()
def poisson_quantile(u: Array, z: Array, rate: ArrayLike) -> Array:
    """At the probability u, whose normal score is z."""
    rate = jax.lax.stop_gradient(jnp.asarray(rate, float))
    small = rate < _LARGE_VARIANCE
    near = jnp.where(small & (rate > 0), rate, 0)
    searched = _search(u, jnp.exp(-near), lambda k: near * (1 / (k + 1)), small)
    count = jnp.where(small, searched, _expansion(z, rate, rate, 0.0))
    return jnp.where(rate >= 0, count, jnp.nan)


@usual_promotion()
def binomial_quantile(u: Array, z: Array, trials: ArrayLike, p: ArrayLike) -> Array:
    trials, p = jax.lax.stop_gradient((jnp.asarray(trials, float), jnp.asarray(p, float)))
    valid = (trials >= 0) & (trials == jnp.round(trials)) & (p >= 0) & (p <= 1)
    variance = trials * p * (1 - p)
    small = valid & (variance < _LARGE_VARIANCE)
    flip = p > 0.5
    rare = jnp.where(small, jnp.minimum(p, 1 - p), 0)
    odds = rare / (1 - rare)
    searched = _search(
        jnp.where(flip, 1 - u, u),
        jnp.exp(trials * jnp.log1p(-rare)),
        lambda k: odds * jnp.maximum(trials - k, 0) * (1 / (k + 1)),
        small,
    )
    searched = jnp.where(flip, trials - searched, searched)
    count = jnp.where(small, searched, _expansion(z, trials * p, variance, p))
    return jnp.where(valid, jnp.clip(count, 0, trials), jnp.nan)


def noise(key: PRNGKeyArray, size: tuple[int, ...]) -> tuple[Array, Array]:
    u = open_uniform(key, size)
    return u, jax.scipy.special.ndtri(u)


def sample_poisson(key: PRNGKeyArray, rate: ArrayLike, size: Size = None) -> Array:
    """Poisson draws, which never fall as `rate` rises."""
    return poisson_quantile(*noise(key, draw_shape(size, rate)), rate)


def sample_binomial(key: PRNGKeyArray, trials: ArrayLike, p: ArrayLike, size: Size = None) -> Array:
    """Binomial draws, which never fall as `trials` or `p` rises."""
    return binomial_quantile(*noise(key, draw_shape(size, trials, p)), trials, p)


@usual_promotion()
def sample_negative_binomial(
    key: PRNGKeyArray, dispersion: ArrayLike, mean: ArrayLike, size: Size = None
) -> Array:
    """Counts of variance mean + mean² / dispersion: a Poisson inverted at a smooth gamma rate."""
    size = draw_shape(size, dispersion, mean)
    (first, second) = jax.random.split(key)
    rate = jnp.exp(log_gamma(first, dispersion, size)) * jnp.divide(mean, dispersion)
    return sample_poisson(second, rate, size)
