"""The features of a data set that the simulated score compares.

All are set up from a pilot. Without `lags`, none depends on the order of the rows.
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.arrays import dot, positive_or, quantiles, spread, whitener
from .._simulators.simulations import replace_failures
from .base import Sizes
from .custom import call_traced
from .whitening import unskewing

# Pilot rows behind the knots and the regression of each column on those before it.
_FIT_ROWS, _FIT_ROWS_PER_COLUMN = 2048, 16
_CENTRE_ROWS = 255
# Standardised values are held within this, so that their squares fit in float32.
_FARTHEST = 1e6
# Factors of products, and extras, are squashed to within this many standard deviations.
_SQUASH, _EXTRAS_SQUASH = 4.0, 10.0
_RIDGE = 1e-5
_ROWS_TO_SCALE = 8
# Beyond this many columns there are no knots, and products only of neighbours and with the last.
_NARROW = 12


def _step(u: Array) -> Array:
    """A cheap sigmoid. For equal efficiency, it leaves half the noise in the Jacobian that a
    clipped ramp would."""
    return u * jax.lax.rsqrt(1 + u * u)


def _squash(x: Array, limit: float = _SQUASH) -> Array:
    return limit * _step(x / limit)


def _centre_and_scale(x: Float[Array, "d n"]) -> tuple[Float[Array, "d 1"], Float[Array, "d 1"]]:
    """The median, and the spread, unless tails such as a wide lognormal's have run off with it."""
    few, half = x[:, :_CENTRE_ROWS], np.array([0.5])
    centre = quantiles(few, half)
    deviation = positive_or(quantiles(jnp.abs(few - centre), half), jnp.inf)
    return centre, jnp.minimum(spread(x)[:, None], 10 * deviation)


def lagged(data_set: Array, lags: int) -> Float[Array, "width rows"]:
    """The columns: those of lag 1, 2 and so on, and then the current ones."""
    table = data_set.reshape(len(data_set), -1).T
    n = table.shape[1]
    parts = [table[:, lags - lag : n - lag] for lag in (*range(1, lags + 1), 0)]
    return table.__array_namespace__().concat(parts)


class Design(NamedTuple):
    """Which features a problem gets."""

    rows: int
    columns: int
    lags: int

    @classmethod
    def of(cls, sizes: Sizes, lags: int) -> "Design":
        return cls(sizes.n - lags, sizes.columns, lags)

    @property
    def width(self) -> int:
        return self.columns * (self.lags + 1)

    @property
    def steps(self) -> int:
        """Per column. More resolve finer shapes; fewer leave less noise in the direction."""
        if self.columns > _NARROW:
            return 0
        if self.rows <= 2:
            return 2
        most = 12 if self.columns <= 2 else 8 if self.columns <= 4 else 4
        return min(4 + round(0.4 * math.sqrt(self.rows)), most)

    @property
    def degree(self) -> int:
        """Of the polynomials in an earlier column that multiply a residual."""
        if self.rows <= 2:  # a curve's features are far from normal, with no rows to average
            return 1
        return 4 if self.width == 2 else 2 if 2 < self.width <= 4 else 1

    @property
    def regression_degree(self) -> int:
        """A curve must be followed to within the noise around it, which can be small."""
        return 8 if self.degree == 4 and not self.lags else self.degree

    @property
    def pairs(self) -> np.ndarray:
        """(earlier, current) columns whose product is a feature."""
        first, last = self.width - self.columns, self.width - 1
        pairs = [
            (i, j)
            for j in range(first, self.width)
            for i in range(j)
            if self.width <= _NARROW
            or j - i <= 2
            or j == last
            or (i < first and (j - i) % self.columns == 0)
        ]
        return np.array(pairs, int).reshape(-1, 2)

    @property
    def extras(self) -> int:
        if self.rows <= 2 or self.columns > 4:
            return 0
        return 2 * self.columns + self.spreads

    @property
    def spreads(self) -> int:
        """The last so many columns get a log spread. Lagged ones tell how far a series wanders."""
        return self.width if self.width <= 4 else self.columns

    @property
    def size(self) -> int:
        marginal = self.steps + (self.rows <= 2) if self.steps else 2
        products = len(self.pairs) * (self.degree + (self.degree > 1))
        return self.columns * marginal + products + self.extras


class Residuals(eqx.Module):
    """Standardises each column, and takes out its regression on the columns before it."""

    design: Design = eqx.field(static=True)
    order: Int[Array, " width"] | None
    centre: Float[Array, "width 1"]
    scale: Float[Array, "width 1"]
    mean: Float[Array, "terms 1"] | None
    white: Float[Array, "terms terms"] | None

    def __init__(self, design: Design, rows: Float[Array, "width rows"], fixed: Array) -> None:
        self.design = design
        self.order = self.mean = self.white = None
        if design.columns > 1:
            # Fixed covariates go first: a response is regressed on them, whatever the layout.
            first = design.width - design.columns
            self.order = jnp.append(jnp.arange(first), first + jnp.argsort(~fixed, stable=True))
            rows = rows[self.order]
        self.centre, self.scale = _centre_and_scale(rows)
        if design.width > 1:
            z = self._standardise(rows)
            # Heavy tails must not decide the regression.
            weights = 1 / (1 + jnp.mean(z * z, axis=0) / _SQUASH**2)
            terms, weights = self._terms(z), weights / weights.sum()
            self.mean = dot(terms, weights)[:, None]
            covariance = dot((terms - self.mean) * weights, (terms - self.mean).T)
            ridge = _RIDGE * math.sqrt(len(terms)) * (1 + jnp.diag(covariance))
            self.white = whitener(covariance + jnp.diag(ridge))

    def _standardise(self, rows: Array) -> Array:
        return jnp.clip((rows - self.centre) / self.scale, -_FARTHEST, _FARTHEST)

    def _terms(self, z: Array) -> Array:
        """Each earlier column and Chebyshev polynomials in it; then the last column."""
        t = _step(z[:-1] / 1.2)
        series = [jnp.ones_like(t), t]
        while len(series) <= self.design.regression_degree:
            series.append(2 * t * series[-1] - series[-2])
        earlier = jnp.stack([z[:-1], *series[2:]], axis=1).reshape(-1, z.shape[1])
        return jnp.concatenate([earlier, z[-1:]])

    def __call__(self, rows: Float[Array, "width rows"]) -> tuple[Array, Array | None]:
        """The residuals, (width, rows); and orthogonal polynomials in all but the last of them."""
        z = self._standardise(rows if self.order is None else rows[self.order])
        if self.white is None or self.mean is None:
            return z, None
        terms, degree = dot(self.white, self._terms(z) - self.mean), self.design.regression_degree
        return terms[::degree], terms[:-1].reshape(len(z) - 1, degree, -1)[:, : self.design.degree]


class RowFeatures(eqx.Module):
    """Means over the rows, of smooth steps at the pilot's quantiles and of products of columns;
    then each column's log spread and extremes, which matter at small n and at a support's edge."""

    design: Design = eqx.field(static=True)
    residuals: Residuals
    middles: Float[Array, "columns steps 1"]
    slopes: Float[Array, "columns steps 1"]
    extras_mean: Array | float
    extras_scale: Array | float
    extras_skew: Array | float

    def __init__(self, design: Design, pilot: Float[Array, "sets n *row"]) -> None:
        self.design = design
        sets = jax.vmap(lambda data_set: lagged(data_set, design.lags))(pilot)
        total = len(sets) * design.rows
        wanted = min(total, max(_FIT_ROWS, _FIT_ROWS_PER_COLUMN * design.width))
        picks = np.random.default_rng(0).choice(total, wanted, replace=False)
        rows = sets[picks // design.rows, :, picks % design.rows].T
        fixed = (pilot == pilot[0]).reshape(-1, design.columns).all(0)
        self.residuals = Residuals(design, rows, fixed)
        # The outer knots leave out about one row: features of rarer events widen small samples.
        reach = -NormalDist().inv_cdf(min(max(1 / design.rows, 0.006), 0.067))
        levels = [NormalDist().cdf(z) for z in np.linspace(-reach, reach, design.steps + 1)]
        knots = quantiles(self._current(self.residuals(rows)[0]), np.array(levels))[:, :, None]
        gaps = jnp.diff(knots, axis=1)
        self.middles = knots[:, :-1] + gaps / 2
        self.slopes = 1 / jnp.maximum(positive_or(gaps, 1), 1 / _FARTHEST)
        self.extras_mean, self.extras_scale, self.extras_skew = 0.0, 1.0, 0.0
        if design.extras:
            extras = jax.vmap(lambda rows: self._extras(self.residuals(rows)[0]))(sets)
            self.extras_mean = extras.mean(0)
            self.extras_scale = jnp.sqrt(extras.var(0) + (0.1 / design.rows) ** 2)
            self.extras_skew = jnp.mean(((extras - self.extras_mean) / self.extras_scale) ** 3, 0)

    def _current(self, residuals: Array) -> Float[Array, "columns rows"]:
        return residuals[-self.design.columns :]

    def _terms(self, residuals: Array, polynomials: Array | None) -> list[Array]:
        design, current = self.design, self._current(residuals)
        if design.steps:
            terms = [_step((current[:, None] - self.middles) * self.slopes)]
            terms += [jnp.arcsinh(current)] * (design.rows <= 2)
        else:
            terms = [_squash(current), _squash(current) ** 2]
        if polynomials is not None:
            earlier, later = design.pairs.T
            predictors, responses = _squash(polynomials), _squash(residuals[later])
            if design.rows >= _ROWS_TO_SCALE:
                # In a data set's own units a product is a t statistic. That has light tails, and
                # keeps its power where theta's series wander more than the data's.
                predictors = predictors - predictors.mean(-1, keepdims=True)
                predictors *= jax.lax.rsqrt(jnp.mean(predictors**2, -1) + 1e-3)[..., None]
            terms.append(predictors[earlier] * responses[:, None])
            if design.degree > 1:
                terms.append(predictors[earlier, 0] * (responses**2 - 1))
        return [term.reshape(-1, current.shape[1]) for term in terms]

    def _extras(self, residuals: Array) -> Float[Array, " extras"]:
        design, current = self.design, self._current(residuals)
        columns = residuals[-design.spreads :]
        centred = columns - columns.mean(1, keepdims=True)
        deviation = jnp.abs(centred).mean(1) + 0.01
        parts = [jnp.arcsinh(current.min(1)), jnp.arcsinh(current.max(1)), jnp.log(deviation)]
        return jnp.concatenate(parts)

    def rows(self, data_set: Array, stride: int) -> Float[Array, "additive rows"]:
        """The features that are means, before the mean is taken, at every `stride`-th row."""
        rows = lagged(data_set, self.design.lags)[:, ::stride]
        return jnp.concatenate(self._terms(*self.residuals(rows)))

    def __call__(self, data_set: Array) -> Float[Array, " k"]:
        residuals, polynomials = self.residuals(lagged(data_set, self.design.lags))
        parts = [term.mean(1) for term in self._terms(residuals, polynomials)]
        if self.design.extras:
            extras = (self._extras(residuals) - self.extras_mean) / self.extras_scale
            extras *= unskewing(extras * self.extras_skew, jnp.abs(extras))
            parts.append(_squash(extras, _EXTRAS_SQUASH))
        return jnp.concatenate(parts)


def summarise(summary: Callable, data_set: Array) -> Float[Array, " k"]:
    return call_traced("the summary", summary, data_set).ravel()


class SummaryFeatures(eqx.Module):
    """The user's summary, standardised, with its tails drawn in."""

    summary: Callable
    centre: Float[Array, " k"]
    scale: Float[Array, " k"]

    def __init__(self, summary: Callable, pilot: Float[Array, "sets n *row"]) -> None:
        self.summary = summary
        values = replace_failures(jax.vmap(lambda data_set: summarise(summary, data_set))(pilot)).T
        self.centre, self.scale = (x[:, 0] for x in _centre_and_scale(values))

    def rows(self, data_set: Array, stride: int) -> Float[Array, "k 1"]:
        return self(data_set)[:, None]

    def __call__(self, data_set: Array) -> Float[Array, " k"]:
        z = (summarise(self.summary, data_set) - self.centre) / self.scale
        return _SQUASH * jnp.arcsinh(z / _SQUASH)
