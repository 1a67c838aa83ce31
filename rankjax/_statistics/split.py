"""Whitened features, split into a score and the misfit that is left."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import dot, positive_or, safe_sqrt, whitener
from .._features.whitening import unskewing

# The weight of the other parameters in an aimed test. Less lets them stray; more widens the cut.
_NUISANCE_WEIGHT = 0.3
# Misfit counts only beyond its mean plus this many standard deviations, so that it removes far-off
# roots of the score and costs a correct model almost no width.
_MISFIT_DEVIATIONS = 1.5
_MISFIT_WEIGHT = 0.1
_MISFIT_CURVE = 0.2
# On the unit diagonal of the information. It keeps an unidentified direction finite.
_RIDGE = 1e-5
# Third moments are noisy and speak only of near points: they take at most half off a square.
_LEAST_KEPT = 0.5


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
        skews = dot(scores.T * weights, _products(scores.T).T)
        # Shrunk as far as sampling noise explains them, since at large n they are little else.
        p = len(slopes)
        noise = p * (p + 1) * (p + 2) * jnp.sum(weights**2)
        skews *= jnp.maximum(1 - noise / positive_or(jnp.sum(skews**2), 1), 0)
        return cls(
            scores[:m],
            misfit[:m],
            usual + _MISFIT_DEVIATIONS * safe_sqrt(2 * usual),
            skews,
            dot(inverse, information) * lengths,
            inverse / positive_or(lengths, 1),
        )

    def axis(self, gradient: Float[Array, " p"]) -> Float[Array, " p"]:
        """The unit score of a quantity with this gradient, or 0 where it has none."""
        gradient = jnp.where(jnp.isfinite(gradient).all(), gradient, 0)
        axis = dot(self.inverse, gradient / positive_or(jnp.abs(gradient).max(), 1))
        axis = axis / positive_or(jnp.abs(axis).max(), 1)
        return axis / positive_or(safe_sqrt(dot(axis, axis)), 1)

    def _length(self, scores: Float[Array, "p m"]) -> Float[Array, " m"]:
        """The squared length of each score, on the scale of a likelihood ratio.

        A plain score has little power on the short side of its skewed distribution, as when
        theta's spread is wider than the data's.
        """
        squares = jnp.sum(scores**2, axis=0)
        cubes = jnp.sum(dot(self.skews, _products(scores)) * scores, axis=0)
        stretch = unskewing(cubes / positive_or(squares, 1), safe_sqrt(squares))
        return squares * jnp.maximum(stretch**2, _LEAST_KEPT)

    def lengths(self, axis: Float[Array, " p"]) -> tuple[Array, Array]:
        """K along the axis and, weighted, across it, as a profile likelihood would divide it."""
        along = dot(self.scores, axis)
        across = self._length(self.scores.T - axis[:, None] * along)
        weight = jnp.where(axis.any(), _NUISANCE_WEIGHT, 1)
        profiled = jnp.maximum(self._length(self.scores.T) - across, _LEAST_KEPT * along**2)
        return profiled, weight * across

    def distance(self, axis: Float[Array, " p"]) -> Float[Array, " m"]:
        """K, or with an axis, its part along that plus 0.3 of the rest."""
        along, across = self.lengths(axis)
        return along + across

    def observed_weights(self, axis: Float[Array, " p"]) -> Float[Array, " 2"]:
        """The weights on the observed score's squares, along and across, that give its distance."""
        along = dot(self.scores[0], axis) ** 2
        squares = jnp.stack([along, jnp.sum(self.scores[0] ** 2) - along])
        plain = jnp.array([1, jnp.where(axis.any(), _NUISANCE_WEIGHT, 1)])
        # Near 0 the ratio is mostly rounding.
        return (jnp.stack(self.lengths(axis))[:, 0] + 0.1 * plain) / (jnp.abs(squares) + 0.1)

    def reference_variables(
        self, axis: Float[Array, " p"], forgiven: Array | float = 0.0
    ) -> Float[Array, " m"]:
        """The distance, plus a penalty on misfit.

        Forgiving lowers the observed variable alone, so that it can only add to the region.
        """
        return self.distance(axis) + self.penalty().at[0].set(self.penalty(forgiven)[0])

    def penalty(self, forgiven: Array | float = 0.0) -> Float[Array, " m"]:
        excess = jnp.maximum(self.misfit - jnp.maximum(self.allowance, forgiven), 0)
        return _MISFIT_WEIGHT * excess + _MISFIT_CURVE * excess**2 / (1 + self.allowance)

    def left_over(self) -> Float[Array, " m"]:
        """What the fit p-value ranks: J, and any K too large for a near bound to excuse."""
        p = self.scores.shape[1]
        return self.misfit + jnp.maximum(jnp.sum(self.scores**2, 1) - (2 * p + 8), 0)


def _products(x: Float[Array, "p m"]) -> Float[Array, "p*p m"]:
    return (x[:, None] * x).reshape(-1, x.shape[1])
