"""Whitened features, split into a score and the misfit that is left."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core.arrays import dot, positive_or, safe_sqrt, shared_quantile, whitener
from .._features.whitening import unskewing

# An aimed test gives the other parameters' score a weight. Less lets them stray to where it is
# weak; more widens the cut. So they share a total weight, and none has more than the greatest.
_GREATEST_WEIGHT = 0.3
_TOTAL_WEIGHT = 1.2
# Features that come from a data set's own fit hardly change as the others stray, and need less.
_PIVOTAL_TOTAL_WEIGHT = 0.5
# Beyond its 99.5% point their score counts in earnest, so that they cannot stray far.
_LEASH_SHARE = 0.995
_STRAY_WEIGHT = 0.5
# The third moments are too many to estimate beyond this many parameters, or from fewer data sets.
_MOST_SKEWED = 6
_LEAST_SETS_FOR_SKEWS = 150
# Misfit counts only beyond its mean plus this many standard deviations, so that it removes far-off
# roots of the score and costs a correct model almost no width.
_MISFIT_DEVIATIONS = 1.5
# Where rare events give it a long tail, it must pass this share of the data sets too.
_MISFIT_SHARE = 0.985
_MISFIT_WEIGHT = 0.1
_MISFIT_CURVE = 0.2
# On the unit diagonal of the information. It keeps an unidentified direction finite.
_RIDGE = 1e-5
# Third moments are noisy and speak only of near points: they take at most half off a square.
_LEAST_KEPT = 0.5
# Below this squared score, a ratio of two lengths is mostly rounding.
_SMALL_SQUARE = 0.1
# A bound can excuse a squared score of twice the parameters and this much more.
_EXCUSED_SQUARE = 8


class Split(NamedTuple):
    scores: Float[Array, "m p"]
    misfit: Float[Array, " m"]  # J
    allowance: Float[Array, ""]  # the misfit that counts for nothing
    skews: Float[Array, "p p*p"] | None  # the third moments of the scores
    # The information is factorᵀ factor. A step d in theta moves the observed score by -factor d.
    factor: Float[Array, "p p"]
    inverse: Float[Array, "p p"]  # of factorᵀ
    # In an aimed test: the weight of the score across the aim, and where that counts in earnest.
    nuisance_weight: float
    leash: Float[Array, ""]

    @classmethod
    def of(
        cls,
        r: Float[Array, "sets k"],
        weights: Float[Array, " sets"],
        slopes: Float[Array, "p k"],
        m: int,
        *,
        skewed: bool,
        pivotal: bool,
        long_tailed: bool,
        misfit: Float[Array, " sets"] | None = None,
    ) -> "Split":
        """The first m rows of `r` are the ranked data sets. `slopes` is their Jacobian.

        The misfit is what the score leaves of `r`, unless it is given.
        """
        # Two stages of scaling, since the squares of slopes near 1e-20 or 1e20 do not fit.
        largest = positive_or(jnp.abs(slopes).max(1), 1)
        lengths = safe_sqrt(jnp.sum((slopes / largest[:, None]) ** 2, axis=1)) * largest
        units = slopes / positive_or(lengths, 1)[:, None]
        information = dot(units, units.T) + _RIDGE * jnp.eye(len(units))
        inverse = whitener(information)
        scores = dot(r, dot(inverse, units).T)
        if misfit is None:
            misfit = jnp.maximum(jnp.sum(r * r, axis=1) - jnp.sum(scores**2, axis=1), 0)
        weights = weights / jnp.maximum(weights.sum(), 1)
        usual = dot(weights, misfit)
        tail = shared_quantile(misfit, weights > 0, _MISFIT_SHARE) if long_tailed else 0
        total_weight = _PIVOTAL_TOTAL_WEIGHT if pivotal else _TOTAL_WEIGHT
        skewed = skewed and len(slopes) <= _MOST_SKEWED and len(r) >= _LEAST_SETS_FOR_SKEWS
        return cls(
            scores[:m],
            misfit[:m],
            jnp.maximum(usual + _MISFIT_DEVIATIONS * safe_sqrt(2 * usual), tail),
            _skews(scores, weights) if skewed else None,
            dot(inverse, information) * lengths,
            inverse / positive_or(lengths, 1),
            min(total_weight / max(len(slopes) - 1, 1), _GREATEST_WEIGHT),
            shared_quantile(jnp.sum(scores**2, axis=1), jnp.isfinite(misfit), _LEASH_SHARE),
        )

    def without(self, unranked: Bool[Array, " m"]) -> "Split":
        """With an infinite variable for the data sets whose features are not finite."""
        return self._replace(misfit=jnp.where(unranked, jnp.inf, self.misfit))

    def axis(self, gradient: Float[Array, " p"]) -> Float[Array, " p"]:
        """The unit score of a quantity with this gradient, or 0 where it has none."""
        axis = dot(self.inverse, gradient / positive_or(jnp.abs(gradient).max(), 1))
        axis = axis / positive_or(jnp.abs(axis).max(), 1)
        return axis / positive_or(safe_sqrt(dot(axis, axis)), 1)

    def _length(self, scores: Float[Array, "p m"]) -> Float[Array, " m"]:
        """The squared length of each score, on the scale of a likelihood ratio.

        A plain score has little power on the short side of its skewed distribution, as when
        theta's spread is wider than the data's.
        """
        squares = jnp.sum(scores**2, axis=0)
        if self.skews is None:
            return squares
        cubes = jnp.sum(dot(self.skews, _products(scores)) * scores, axis=0)
        stretch = unskewing(cubes / positive_or(squares, 1), safe_sqrt(squares))
        return squares * jnp.maximum(stretch**2, _LEAST_KEPT)

    def lengths(self, axis: Float[Array, " p"]) -> tuple[Array, Array]:
        """K along the axis and, weighted, across it, as a profile likelihood would divide it."""
        along = dot(self.scores, axis)
        across = self._length(self.scores.T - axis[:, None] * along)
        weight = jnp.where(axis.any(), self.nuisance_weight, 1)
        profiled = jnp.maximum(self._length(self.scores.T) - across, _LEAST_KEPT * along**2)
        return profiled, weight * across

    def distance(self, axis: Float[Array, " p"]) -> Float[Array, " m"]:
        """K, or with an axis, its part along that plus a share of the rest."""
        along, across = self.lengths(axis)
        rest = jnp.sum(self.scores**2, axis=1) - dot(self.scores, axis) ** 2
        return along + across + axis.any() * straying(rest, self.leash)

    def observed_weights(self, axis: Float[Array, " p"]) -> Float[Array, " 2"]:
        """The weights on the observed score's squares, along and across, that give its distance."""
        along = dot(self.scores[0], axis) ** 2
        squares = jnp.stack([along, jnp.sum(self.scores[0] ** 2) - along])
        plain = jnp.array([1, jnp.where(axis.any(), self.nuisance_weight, 1)])
        lengths = jnp.stack(self.lengths(axis))[:, 0]
        return (lengths + _SMALL_SQUARE * plain) / (jnp.abs(squares) + _SMALL_SQUARE)

    def penalty(self) -> Float[Array, " m"]:
        return misfit_penalty(jnp.maximum(self.misfit - self.allowance, 0), self.allowance)

    def left_over(self) -> Float[Array, " m"]:
        """What the fit p-value ranks: J, and any K too large for a near bound to excuse."""
        excused = 2 * self.scores.shape[1] + _EXCUSED_SQUARE
        return self.misfit + jnp.maximum(jnp.sum(self.scores**2, 1) - excused, 0)


def misfit_penalty(excess: Any, allowance: Any) -> Any:
    """What so much misfit beyond the allowance adds. It has the sign of the excess."""
    return _MISFIT_WEIGHT * excess + _MISFIT_CURVE * excess * (excess > 0) * excess / (
        1 + allowance
    )


def straying(rest: Any, leash: Any) -> Any:
    """What an aimed test adds where the other parameters' squared score is beyond the usual."""
    return _STRAY_WEIGHT * (rest - leash) * (rest > leash)


def _skews(scores: Float[Array, "sets p"], weights: Float[Array, " sets"]) -> Array:
    """Shrunk as far as sampling noise explains them, since at large n they are little else."""
    skews = dot(scores.T * weights, _products(scores.T).T)
    p = scores.shape[1]
    noise = p * (p + 1) * (p + 2) * jnp.sum(weights**2)
    return skews * jnp.maximum(1 - noise / positive_or(jnp.sum(skews**2), 1), 0)


def _products(x: Float[Array, "p m"]) -> Float[Array, "p*p m"]:
    return (x[:, None] * x).reshape(-1, x.shape[1])
