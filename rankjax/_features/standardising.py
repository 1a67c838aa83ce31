"""Makes cells that differ by position, and depend on each other, about standard and independent.

Each cell's centre and scale come from the pilot at its position, shrunk towards the column's as far
as they differ by noise alone. A linear filter then takes out what the lags, the earlier columns and
the group's mean predict.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import dot, positive_or, safe_sqrt, sort, whitener
from .scales import FARTHEST, drawn_in
from .series import MOST_SEPARATE_COLUMNS
from .structure import Cells, Grouping, Structure, filled, seen_mean

Stack = Float[Array, "sets columns rows"]

# Continuous residuals are drawn in beyond about this many standard deviations.
TAIL = 3.0
# The mean square root of |z| for a standard normal z. Unlike a variance, it survives any tails.
_NORMAL_ROOT = 0.822
# A discrete cell's pilot is taken to hold so many more of its column's usual squared errors.
_UNSEEN_EVENTS = 2.0
# Relative to a variance of 1. It keeps collinear lags, columns and movements finite.
RIDGE = 1e-5
_RIDGE_FLOOR = 1e-3
# Added to a variance of about 1 before its logarithm is taken.
LEAST_VARIANCE = 0.01


def _shrunk(estimates: Cells, noise: Array) -> Cells:
    """Each column's estimates, pulled to their mean as far as their variance is `noise`."""
    pooled = estimates.mean(1, keepdims=True)
    signal = jnp.mean((estimates - pooled) ** 2 - noise, 1, keepdims=True)
    signal = jnp.maximum(signal, 0)
    return estimates - (estimates - pooled) * noise / positive_or(signal + noise, 1)


def _typical(sizes: Stack, floor: Array | float) -> Cells:
    """Each cell's mean size, shrunk on the log scale."""
    mean = sizes.mean(0) + floor
    mean = positive_or(mean, positive_or(mean.mean(1, keepdims=True), 1))
    noise = jnp.mean((sizes / mean).var(0), 1, keepdims=True) / len(sizes)
    return jnp.exp(_shrunk(jnp.log(mean), noise))


class Standardiser(eqx.Module):
    """Centres and scales each cell by the pilot's values at its position. A hole gives 0."""

    discrete: bool = eqx.field(static=True)
    centre: Cells
    scale: Cells

    def __init__(self, pilot: Stack, structure: Structure) -> None:
        self.discrete = structure.discrete
        if structure.has_holes:
            never_seen = jnp.isnan(pilot).all(0)
            usual = jnp.where(never_seen, seen_mean(pilot, (0, 2)), seen_mean(pilot, 0))
            pilot = filled(pilot, usual)
        if self.discrete:
            centre = pilot.mean(0)
            squares = (pilot - centre) ** 2
            # A cell may have seen no event at all.
            events = _UNSEEN_EVENTS * squares.mean((0, 2))[:, None]
            self.scale = jnp.sqrt(_typical(squares, events / len(pilot)))
        else:
            centre = sort(jnp.moveaxis(pilot, 0, -1))[..., len(pilot) // 2]
            self.scale = (_typical(safe_sqrt(jnp.abs(pilot - centre)), 0) / _NORMAL_ROOT) ** 2
            centre += self.scale * drawn_in((pilot - centre) / self.scale, TAIL).mean(0)
        self.centre = _shrunk(centre, self.scale**2 / len(pilot))

    def __call__(self, cells: Cells) -> Cells:
        r = jnp.clip((filled(cells, self.centre) - self.centre) / self.scale, -FARTHEST, FARTHEST)
        return r if self.discrete else drawn_in(r, TAIL)


class Filter(eqx.Module):
    """A linear map that makes the pilot's residuals about independent, each with variance 1."""

    structure: Structure
    # From the lags of all the columns to the current ones; and then across the columns.
    slopes: Float[Array, "columns lagged"] | None
    across: Float[Array, "columns columns"] | None
    # The share of its group's mean that is taken from each cell.
    shares: Cells | None
    scale: Cells | float

    def __init__(self, pilot: Stack, structure: Structure) -> None:
        self.structure = structure
        self.slopes = self.across = self.shares = None
        self.scale = 1.0
        separate = structure.columns <= MOST_SEPARATE_COLUMNS
        if structure.lags and separate:
            past = jax.vmap(self._past)(pilot)
            white = whitener(with_ridge(_moments(past, past)))
            self.slopes = dot(dot(_moments(pilot, past), white.T), white)
        if structure.columns > 1 and separate:
            filtered = jax.vmap(self)(pilot)
            self.across = whitener(with_ridge(_moments(filtered, filtered)))
        if structure.groupings:
            self.shares = _group_shares(jax.vmap(self)(pilot), structure.groupings[0])
        squares = jax.vmap(self)(pilot) ** 2
        seen = squares.any(0)
        pooled = squares.mean(0).sum(1) / jnp.maximum(seen.sum(1), 1)
        self.scale = jnp.sqrt(positive_or(pooled, 1))[:, None]
        if structure.lags:  # an opening row has no past to be predicted from
            self.scale *= jnp.sqrt(_typical(squares / self.scale**2, LEAST_VARIANCE))

    def _past(self, r: Cells) -> Float[Array, "lagged rows"]:
        return jnp.concatenate([self.structure.lagged(r, lag) for lag in self.structure.lags])

    def __call__(self, r: Cells) -> Cells:
        if self.slopes is not None:
            r = r - dot(self.slopes, self._past(r))
        if self.across is not None:
            r = dot(self.across, r)
        if self.shares is not None:
            r = r - self.shares * self.structure.groupings[0].means(r)
        return r / self.scale


def _moments(a: Float[Array, "sets i rows"], b: Float[Array, "sets j rows"]) -> Array:
    return dot(a, b.mT).mean(0) / a.shape[2]


def with_ridge(covariance: Array) -> Array:
    return covariance + jnp.diag(RIDGE * (jnp.diag(covariance) + _RIDGE_FLOOR))


def _group_shares(pilot: Stack, grouping: Grouping) -> Cells:
    """Those that whiten a random intercept of the pilot's size."""
    rows = pilot.shape[2]
    groups = len(grouping.sizes)
    means = grouping.means(pilot)
    within = jnp.mean(jnp.sum((pilot - means) ** 2, 2), 0) / (rows - groups)
    between = jnp.maximum(jnp.mean(means**2, (0, 2)) - within * groups / rows, 0)
    ratio = between / (within + RIDGE)
    return 1 - jax.lax.rsqrt(1 + ratio[:, None] * grouping.sizes[grouping.codes])
