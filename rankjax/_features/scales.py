"""Robust centres and scales, and smooth ways to hold values within bounds."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import positive_or, quantiles, repeat_usable, spread

# Enough rows for a median that only has to be roughly right.
_CENTRE_ROWS = 255
# Standardised values are held within this, so that their squares fit in float32.
FARTHEST = 1e6
# Factors of products are squashed to within this many standard deviations.
SQUASH = 4.0


def step(u: Array) -> Array:
    """A cheap sigmoid. For equal efficiency, it leaves half the noise in the Jacobian that a
    clipped ramp would."""
    return u * jax.lax.rsqrt(1 + u * u)


def squash(x: Array, limit: float = SQUASH) -> Array:
    return limit * step(x / limit)


def drawn_in(x: Array, limit: float = SQUASH) -> Array:
    """Beyond about the limit it grows as a logarithm, so far values keep their order."""
    return limit * jnp.arcsinh(x / limit)


def centre_and_scale(x: Float[Array, "d n"]) -> tuple[Float[Array, "d 1"], Float[Array, "d 1"]]:
    """The median, and the spread, unless tails such as a wide lognormal's have run off with it."""
    few = x[:, :_CENTRE_ROWS]
    half = np.array([0.5])
    centre = quantiles(few, half)
    deviation = positive_or(quantiles(jnp.abs(few - centre), half), jnp.inf)
    return centre, jnp.minimum(spread(x)[:, None], 10 * deviation)


def without_holes(x: Float[Array, "d n"]) -> Float[Array, "d n"]:
    """Each row with its own values repeated in place of NaN, which keeps its distribution."""
    return jax.vmap(repeat_usable)(x, ~jnp.isnan(x))
