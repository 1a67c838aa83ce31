"""Whitened features, split into a score and the misfit that is left, and the variables they give."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import dot, positive_or, safe_sqrt, whitener

# The weight of the other parameters in an aimed test. Less lets them stray; more widens the cut.
_NUISANCE_WEIGHT = 0.3
# Misfit counts only beyond its mean plus this many standard deviations, so that it removes far-off
# roots of the score and costs a correct model almost no width.
_MISFIT_DEVIATIONS, _MISFIT_WEIGHT = 1.5, 0.1
_MISFIT_CURVE = 0.2
# On the unit diagonal of the information. It keeps an unidentified direction finite.
_RIDGE = 1e-5
_LARGEST_SKEW = 2.5


class Split(NamedTuple):
    scores: Float[Array, "m p"]
    misfit: Float[Array, " m"]  # J
    allowance: Float[Array, ""]  # the misfit that counts for nothing
    skews: Float[Array, "p p*p"]  # the third moments of the scores
    # The information is factorᵀ factor. A step d in theta moves the observed score by -factor d.
    factor: Float[Array, "p p"]
    inverse: Float[Array, "p p"]  # of factorᵀ

    @classmethod
    def of(
        cls,
        r: Float[Array, "sets k"],
        weights: Float[Array, " sets"],
        slopes: Float[Array, "p k"],
        m: int,
    ) -> "Split":
        """The first m rows of `r` are the ranked data sets. `slopes` is their Jacobian."""
        # Two stages of scaling, since the squares of slopes near 1e-20 or 1e20 do not fit.
        largest = positive_or(jnp.abs(slopes).max(1), 1)
        lengths = safe_sqrt(jnp.sum((slopes / largest[:, None]) ** 2, axis=1)) * largest
        units = slopes / positive_or(lengths, 1)[:, None]
        information = dot(units, units.T) + _RIDGE * jnp.eye(len(units))
        inverse = whitener(information)
        scores = dot(r, dot(inverse, units).T)
        misfit = jnp.maximum(jnp.sum(r * r, axis=1) - jnp.sum(scores**2, axis=1), 0)
        weights = weights / jnp.maximum(weights.sum(), 1)
        usual = dot(weights, misfit)
        return cls(
            scores[:m],
            misfit[:m],
            usual + _MISFIT_DEVIATIONS * safe_sqrt(2 * usual),
            dot(scores.T * weights, _products(scores)),
            dot(inverse, information) * lengths,
            inverse / positive_or(lengths, 1),
        )

    def axis(self, gradient: Float[Array, " p"]) -> Float[Array, " p"]:
        """The unit score of a quantity with this gradient, or 0 where it has none."""
        gradient = jnp.where(jnp.isfinite(gradient).all(), gradient, 0)
        axis = dot(self.inverse, gradient / positive_or(jnp.abs(gradient).max(), 1))
        axis = axis / positive_or(jnp.abs(axis).max(), 1)
        return axis / positive_or(safe_sqrt(dot(axis, axis)), 1)

    def _stretch(self, scores: Float[Array, "*batch p"]) -> Float[Array, "*batch"]:
        """The factor that takes a skewed score to its likelihood-ratio scale, by a cube root.

        A plain score has little power on the short side of its distribution, as when theta's
        spread is wider than the data's.
        """
        squares = positive_or(jnp.sum(scores**2, axis=-1), 1)
        tilt = jnp.sum(dot(scores, self.skews) * _products(scores), axis=-1) / squares
        limit = _LARGEST_SKEW * jnp.sqrt(squares)
        root = jnp.exp(jnp.log(jnp.maximum(1 + jnp.clip(tilt, -limit, limit) / 2, 0.01)) / 3)
        return 3 / (1 + root + root**2)

    def parts(self, axis: Float[Array, " p"]) -> tuple[Array, Array]:
        """Each score along the axis and across it, as (2, m, p); and their weights, as (2, m)."""
        along = dot(self.scores, axis)[:, None] * axis
        parts = jnp.stack([along, self.scores - along])
        weights = jnp.array([1, jnp.where(axis.any(), _NUISANCE_WEIGHT, 1)])
        return parts, weights[:, None] * self._stretch(parts) ** 2

    def distance(self, axis: Float[Array, " p"]) -> Float[Array, " m"]:
        """K, or with an axis, its part along that plus 0.3 of the rest."""
        parts, weights = self.parts(axis)
        return jnp.sum(weights * jnp.sum(parts**2, axis=-1), axis=0)

    def penalty(self, forgiven: Array | float = 0.0) -> Float[Array, " m"]:
        excess = jnp.maximum(self.misfit - jnp.maximum(self.allowance, forgiven), 0)
        return _MISFIT_WEIGHT * excess + _MISFIT_CURVE * excess**2 / (1 + self.allowance)

    def left_over(self) -> Float[Array, " m"]:
        """What the fit p-value ranks: J, and any K too large for a near bound to excuse."""
        p = self.scores.shape[1]
        return self.misfit + jnp.maximum(jnp.sum(self.scores**2, 1) - (2 * p + 8), 0)


def _products(x: Float[Array, "*batch p"]) -> Float[Array, "*batch p*p"]:
    return (x[..., :, None] * x[..., None, :]).reshape(*x.shape[:-1], -1)
