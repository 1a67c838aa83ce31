"""The mean and covariance of the features, in two stages.

The first uses the pilot's rows, of which there are many, as if they were independent. The second
corrects it across whole data sets, as far as those show that it is wrong.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core.arrays import dot, whitener

# Beyond this many features the covariance is taken as diagonal: residuals are nearly uncorrelated.
_MOST_DENSE = 200
# Relative to each feature's variance. It also mutes the roughest contrasts between steps.
_RIDGE = 1e-4
# Features are of order 1, so this variance only matters for one that is constant.
_FLOOR = 1e-8
# Extras have variance 1. A rare event, such as a new minimum of counts, must not dominate.
_EXTRAS_RIDGE = 0.1
# Shrink a little more than Ledoit and Wolf would, so that independent rows get the full benefit.
_SHRINKAGE = 1.5
# The longest whitened vector that a float32 covariance can take beside ordinary ones.
_LONGEST = 300.0
_LARGEST_SKEW = 2.5
# Near the end of a skewed support the cube root is steep, so its argument stops here.
_LEAST_CUBE = 0.01
# An outlier's weight falls from where its squared distance is the usual one times the first of
# these, plus the second. Among few data sets no distance gets that large, so the fall starts by a
# share of their number, but never before the nearer line.
_FAR_LINE = (4, 30)
_NEAR_LINE = (1.5, 1)
_SETS_PER_DISTANCE = 3
# Some of the target always stays, so that few data sets still give a covariance of full rank.
_LEAST_SHRUNK = 0.01
# A diagonal covariance gets this much of the rows' own, lest a variance be small by chance.
_DIAGONAL_RIDGE = 0.1


def unskewing(tilt: Array, length: Array) -> Array:
    """The factor that makes a standardised value t about normal: Wilson and Hilferty's cube root.

    `tilt` is t times the skewness, and `length` is |t|. Past the end of the support it is linear.
    """
    tilt = jnp.clip(tilt, -_LARGEST_SKEW * length, _LARGEST_SKEW * length)
    root = jnp.exp(jnp.log(jnp.maximum(1 + tilt / 2, _LEAST_CUBE)) / 3)
    return 3 / (1 + root + root**2)


def apply(white: Array, x: Float[Array, "*batch k"]) -> Float[Array, "*batch k"]:
    """`white` is a matrix, or the diagonal of one."""
    return x * white if white.ndim == 1 else dot(x, white.T)


class RowWhitening(NamedTuple):
    """Whitens the features that are means over rows, and leaves the extras after them."""

    white: Array
    # The whitened row covariance: the identity, less what the ridge supplied.
    covariance: Array

    @classmethod
    def of(cls, terms: Float[Array, "sets additive rows"], n: int, aligned: bool) -> "RowWhitening":
        """If rows are `aligned` with their positions, each position is centred on its own, which
        leaves out what fixed covariates contribute. Rows that pad a random length are not: one
        more event shifts all the later ones."""
        centred = terms - terms.mean(0 if aligned else (0, 2), keepdims=True)
        divisor = float((len(terms) - 1) * terms.shape[2] * n)
        ridge = (_RIDGE * terms.var(axis=(0, 2)) + _FLOOR) / n
        if len(ridge) > _MOST_DENSE:
            variance = jnp.sum(centred**2, axis=(0, 2)) / divisor
            return cls((variance + ridge) ** -0.5, variance / (variance + ridge))
        # A product for each data set is quicker, unless its result outgrows its rows.
        if centred.shape[2] < len(ridge):
            centred = jnp.swapaxes(centred, 0, 1).reshape(1, len(ridge), -1)
        white = whitener(dot(centred, centred.mT).sum(0) / divisor + jnp.diag(ridge))
        return cls(white, jnp.eye(len(white)) - dot(white * ridge, white.T))

    def __call__(self, x: Float[Array, "*batch k"]) -> Float[Array, "*batch k"]:
        additive = len(self.white)
        return jnp.concatenate([apply(self.white, x[..., :additive]), x[..., additive:]], axis=-1)


def pooled_whitening(
    x: Float[Array, "sets k"], usable: Bool[Array, " sets"], rows: RowWhitening
) -> tuple[Float[Array, " k"], Array, Float[Array, " sets"]]:
    """The mean, the whitener and the weight that each data set had. All are treated alike."""
    k = x.shape[1]
    weights = usable.astype(x.dtype)
    x = x * jnp.minimum(1, _LONGEST / jnp.sqrt(1 + jnp.sum(x * x, axis=1, keepdims=True)))
    # Far from the truth the observed data set is an outlier, and would hide itself by inflating
    # the covariance. So outliers are dropped, whichever data sets they are.
    mean, covariance = _moments(x, weights, rows.white.ndim == 1)
    white = _whitener(covariance + (1 if covariance.ndim == 1 else jnp.eye(k)) / 2)
    distance = jnp.sum(apply(white, x - mean) ** 2, axis=1)
    usual = dot(weights, distance) / jnp.maximum(weights.sum(), 1)
    near, far = (slope * usual + offset for slope, offset in (_NEAR_LINE, _FAR_LINE))
    cap = jnp.maximum(jnp.minimum(far, weights.sum() / _SETS_PER_DISTANCE), near)
    weights = weights * jnp.clip(2 - distance / cap, 0, 1)
    mean, covariance = _moments(x, weights, rows.white.ndim == 1)
    if covariance.ndim == 1:
        floor = 1 - (1 - _DIAGONAL_RIDGE) * rows.covariance
        floor = jnp.pad(floor, (0, k - len(floor)), constant_values=_EXTRAS_RIDGE)
        return mean, _whitener(covariance + floor), weights
    return mean, _whitener(_shrink(covariance, x - mean, weights, rows.covariance)), weights


def _whitener(covariance: Array) -> Array:
    return covariance**-0.5 if covariance.ndim == 1 else whitener(covariance)


def _moments(x: Array, weights: Array, diagonal: bool) -> tuple[Array, Array]:
    weights = weights / jnp.maximum(weights.sum(), 1)
    mean = dot(weights, x)
    centred = x - mean
    return mean, dot(weights, centred**2) if diagonal else dot(centred.T * weights, centred)


def _shrink(covariance: Array, centred: Array, weights: Array, target: Array) -> Array:
    """Shrinks the additive block towards `target`, keeping the extras' regression on it."""
    additive = len(target)
    sets = jnp.maximum(weights.sum(), 1)
    block = covariance[:additive, :additive]
    identity = jnp.eye(additive)
    lengths = jnp.sum(centred[:, :additive] ** 2, axis=1)
    noise = (dot(weights, lengths**2) / sets - jnp.sum(block**2)) / sets
    share = jnp.clip(
        _SHRINKAGE * noise / (jnp.sum((block - target) ** 2) + _FLOOR), _LEAST_SHRUNK, 1
    )
    shrunk = share * target + (1 - share) * block + (identity - target)
    if additive == len(covariance):
        return shrunk
    white = whitener(block + (identity - target) + identity * additive / sets)
    explained = dot(white, covariance[:additive, additive:])
    slopes = dot(white.T, explained)
    left = covariance[additive:, additive:] - dot(explained.T, explained)
    cross = dot(shrunk, slopes)
    extras = dot(slopes.T, cross) + left + _EXTRAS_RIDGE * jnp.eye(len(left))
    return jnp.block([[shrunk, cross], [cross.T, extras]])
