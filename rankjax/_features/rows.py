"""The automatic features of a data set, which are set up from a pilot.

Without `lags`, none depends on the order of the rows. A hole adds nothing to any sum.
"""

from statistics import NormalDist

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import dot, positive_or, quantiles, sort, whitener
from .design import Design, with_lags
from .residuals import Residual, Residuals
from .scales import FARTHEST, squash, step, without_holes
from .whitening import unskewing

# Pilot rows behind the knots and the regression of each column on those before it.
_FIT_ROWS = 2048
_FIT_ROWS_PER_COLUMN = 16
# Extras are squashed to within this many standard deviations.
_EXTRAS_SQUASH = 10.0
# With fewer rows, a data set's own spread is too noisy to divide by.
_ROWS_TO_SCALE = 8
_OWN_RIDGE = 1e-3
# The outer knots leave out about one row, since features of rarer events widen small samples. That
# share stays within these, which are 2.5 and 1.5 standard deviations of a normal.
_TAIL_SHARES = (0.006, 0.067)
# An extra that never varies in the pilot is given this spread, over the number of rows.
_LEAST_EXTRAS_SPREAD = 0.1
# It keeps the logarithm finite where all the rows of a data set are equal.
_LEAST_DEVIATION = 0.01


def _own_regression(predictors: Float[Array, "k rows"], response: Array) -> Float[Array, "k rows"]:
    """Terms whose means are a data set's own slopes, over its own noise.

    Plain products would mix the slopes, as far as these predictors happen to correlate.
    """
    rows = len(response)
    white = whitener(dot(predictors, predictors.T) / rows + _OWN_RIDGE * jnp.eye(len(predictors)))
    weights = dot(dot(white.T, white), predictors)
    left = response - dot(dot(weights, response) / rows, predictors)
    return weights * response * jax.lax.rsqrt(left.var() + _OWN_RIDGE)


def _usual_range(pilot: Float[Array, "columns rows"], steps: int) -> Float[Array, "2 columns"]:
    """For a column with so few values that the steps count each one, the least and the greatest.

    Its extremes then matter only where they are new. Otherwise a data set that lacks a rare value
    would pass for misfit, and the jump for a steep slope.
    """
    ordered = sort(pilot)
    is_few = jnp.sum(jnp.diff(ordered) > 0, axis=1) < steps
    return jnp.where(is_few, ordered[:, [0, -1]].T, jnp.array([[jnp.inf], [-jnp.inf]]))


class RowFeatures(eqx.Module):
    """Means over the rows, of smooth steps at the pilot's quantiles and of products of columns;
    then each column's log spread and extremes, which matter at small n and at a support's edge."""

    design: Design = eqx.field(static=True)
    context: Float[Array, "n fixed"]
    residuals: Residuals
    middles: Float[Array, "columns steps 1"]
    slopes: Float[Array, "columns steps 1"]
    # A data set's least value counts as at most the first, and its greatest as at least the second.
    usual_range: Float[Array, "2 columns"]
    extras_mean: Array | float
    extras_scale: Array | float
    extras_skew: Array | float

    def __init__(
        self, design: Design, pilot: Float[Array, "sets n *row"], context: Float[Array, "n fixed"]
    ) -> None:
        self.design = design
        self.context = context
        sets = jax.vmap(self._columns)(pilot)
        total = len(sets) * design.rows
        wanted = min(total, max(_FIT_ROWS, _FIT_ROWS_PER_COLUMN * design.width))
        picks = np.random.default_rng(0).choice(total, wanted, replace=False)
        rows = sets[picks // design.rows, :, picks % design.rows].T
        plain = jnp.nan_to_num(pilot) if design.missing else pilot
        fixed = (plain == plain[0]).reshape(-1, design.columns).all(0)
        self.residuals = Residuals(design, rows, fixed)
        reach = -NormalDist().inv_cdf(float(np.clip(1 / design.rows, *_TAIL_SHARES)))
        levels = [NormalDist().cdf(z) for z in np.linspace(-reach, reach, design.steps + 1)]
        residual = self.residuals(rows)
        current = self._current(residual.values)
        if design.missing:
            current = without_holes(jnp.where(self._current(residual.holes), jnp.nan, current))
        knots = quantiles(current, np.array(levels))[:, :, None]
        gaps = jnp.diff(knots, axis=1)
        self.middles = knots[:, :-1] + gaps / 2
        self.slopes = 1 / jnp.maximum(positive_or(gaps, 1), 1 / FARTHEST)
        # Where holes are simulated, few values may only mean few events.
        self.usual_range = _usual_range(current, design.steps * (design.missing != "simulated"))
        self.extras_mean = 0.0
        self.extras_scale = 1.0
        self.extras_skew = 0.0
        if design.extras:
            extras = jax.vmap(lambda rows: self._extras(self.residuals(rows)))(sets)
            self.extras_mean = extras.mean(0)
            self.extras_scale = jnp.sqrt(extras.var(0) + (_LEAST_EXTRAS_SPREAD / design.rows) ** 2)
            self.extras_skew = jnp.mean(((extras - self.extras_mean) / self.extras_scale) ** 3, 0)

    def _columns(self, data_set: Array) -> Float[Array, "width rows"]:
        lags = self.design.lags
        columns = with_lags(data_set.reshape(len(data_set), -1).T, lags)
        return jnp.vstack([self.context.T[:, lags:], columns]) if self.context.size else columns

    def _current(self, columns: Array) -> Float[Array, "columns rows"]:
        return columns[-self.design.columns :]

    def _terms(self, residual: Residual) -> list[Array]:
        design = self.design
        current = self._current(residual.values)
        present = ~residual.holes

        def seen(term: Array, *columns: np.ndarray | slice) -> Array:
            """The term, where none of the columns that it is made of has a hole."""
            for index in columns if design.missing else ():
                term = term * jnp.expand_dims(present[index], range(1, term.ndim - 1))
            return term

        if design.steps:
            terms = [step((current[:, None] - self.middles) * self.slopes)]
            terms += [jnp.arcsinh(current)] * (design.rows <= 2)
        else:
            terms = [squash(current), squash(current) ** 2]
        terms = [seen(term, slice(-design.columns, None)) for term in terms]
        if residual.polynomials is not None:
            earlier, later = design.pairs.T
            predictors = squash(residual.polynomials)
            responses = squash(residual.values[later])
            if design.rows >= _ROWS_TO_SCALE:
                # In a data set's own units a product is a t statistic. That has light tails, and
                # keeps its power where theta's series wander more than the data's.
                predictors = predictors - predictors.mean(-1, keepdims=True)
                predictors *= jax.lax.rsqrt(jnp.mean(predictors**2, -1) + _OWN_RIDGE)[..., None]
            products = predictors[earlier] * responses[:, None]
            if design.regresses:
                # The pairs with the last column come last.
                own = _own_regression(predictors[:, 0], responses[-1])
                products = products.at[-len(own) :, 0].set(own)
            terms.append(seen(products, earlier))
            if design.degree > 1:
                terms.append(seen(predictors[earlier, 0] * (responses**2 - 1), earlier, later))
        if design.missing:
            terms += self._hole_terms(residual)
        return [term.reshape(-1, current.shape[1]) for term in terms if term.size]

    def _hole_terms(self, residual: Residual) -> list[Array]:
        """A residual has another mean and spread where a predictor is missing. And if holes are
        simulated, how many there are, and where, depends on theta."""
        values, polynomials, holes = residual
        earlier, later = self.design.gapped_pairs.T
        unpredicted = holes[earlier] * squash(values[later])
        terms = [unpredicted, unpredicted**2]
        if self.design.missing == "simulated":
            terms.append(self._current(holes).astype(values.dtype))
            if polynomials is not None:
                earlier, later = self.design.pairs.T
                terms.append(squash(polynomials[earlier]) * holes[later, None])
        return terms

    def _extras(self, residual: Residual) -> Float[Array, " extras"]:
        columns = residual.values[-self.design.spreads :]
        if self.design.missing:
            present = ~residual.holes[-self.design.spreads :]
            count = jnp.maximum(present.sum(1), 1)
            centre = (columns.sum(1) / count)[:, None]
            columns = jnp.where(present, columns, centre)
            deviation = jnp.abs(columns - centre).sum(1) / count
        else:
            deviation = jnp.abs(columns - columns.mean(1, keepdims=True)).mean(1)
        current = self._current(columns)
        least = jnp.minimum(current.min(1), self.usual_range[0])
        greatest = jnp.maximum(current.max(1), self.usual_range[1])
        spread = jnp.log(deviation + _LEAST_DEVIATION)
        return jnp.concatenate([jnp.arcsinh(least), jnp.arcsinh(greatest), spread])

    def rows(self, data_set: Array, stride: int) -> Float[Array, "additive rows"]:
        """The features that are means, before the mean is taken, at every `stride`-th row."""
        return jnp.concatenate(self._terms(self.residuals(self._columns(data_set)[:, ::stride])))

    def __call__(self, data_set: Array) -> Float[Array, " k"]:
        residual = self.residuals(self._columns(data_set))
        parts = [term.mean(1) for term in self._terms(residual)]
        if self.design.extras:
            extras = (self._extras(residual) - self.extras_mean) / self.extras_scale
            extras *= unskewing(extras * self.extras_skew, jnp.abs(extras))
            parts.append(squash(extras, _EXTRAS_SQUASH))
        return jnp.concatenate(parts)
