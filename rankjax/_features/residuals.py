"""Each column, less its regression on the columns before it."""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._core.arrays import dot, whitener
from .design import Design
from .scales import FARTHEST, SQUASH, centre_and_scale, step, without_holes

# Keeps the regression finite where columns are collinear, as polynomials in a binary one are.
_REGRESSION_RIDGE = 1e-5
# Polynomials are taken in a smooth step of this width, in spreads, so that outliers stay bounded.
_POLYNOMIAL_WIDTH = 1.2
# Rows with holes would bias the regression, so they count only where there are no others.
_INCOMPLETE_WEIGHT = 1e-3
_LINE_ROUNDS = 2
# In units of rounding. A column that the others determine must not have its rounding for noise.
_LEAST_NOISE = 100


class Residual(NamedTuple):
    """Of one data set. Where a cell is a hole, its entries are 0."""

    values: Float[Array, "width rows"]
    # Orthogonal polynomials in each column but the last.
    polynomials: Float[Array, "width-1 degree rows"] | None
    holes: Bool[Array, "width rows"]


class Line(NamedTuple):
    """The last column's error about its linear regression, at a scale of 1.

    It comes before the polynomials, whose ridge would swamp noise that is very small.
    """

    slopes: Float[Array, " width-1"]
    scale: Float[Array, ""]

    @classmethod
    def of(cls, z: Float[Array, "width rows"], weights: Float[Array, " rows"]) -> "Line":
        z = z - dot(z, weights)[:, None]
        covariance = dot(z[:-1] * weights, z[:-1].T)
        white = whitener(covariance + jnp.diag(_REGRESSION_RIDGE * (1 + jnp.diag(covariance))))
        slopes = jnp.zeros(len(z) - 1)
        # Each round takes out the ridge's bias in the last.
        for _ in range(_LINE_ROUNDS):
            errors = z[-1] - dot(slopes, z[:-1])
            slopes += dot(dot(white, dot(z[:-1], errors * weights)), white)
        variance = dot((z[-1] - dot(slopes, z[:-1])) ** 2, weights)
        return cls(slopes, jnp.sqrt(variance + (_LEAST_NOISE * jnp.finfo(z.dtype).eps) ** 2))

    def __call__(self, z: Float[Array, "width rows"]) -> Float[Array, " rows"]:
        return jnp.clip((z[-1] - dot(self.slopes, z[:-1])) / self.scale, -FARTHEST, FARTHEST)


class Residuals(eqx.Module):
    """Standardises each column, and takes out its regression on the columns before it."""

    design: Design = eqx.field(static=True)
    order: Int[Array, " width"] | None
    centre: Float[Array, "width 1"]
    scale: Float[Array, "width 1"]
    mean: Float[Array, "terms 1"] | None
    white: Float[Array, "terms terms"] | None
    line: Line | None

    def __init__(self, design: Design, rows: Float[Array, "width rows"], fixed: Array) -> None:
        self.design = design
        self.order = self.mean = self.white = self.line = None
        if design.columns > 1:
            # Fixed covariates go first: a response is regressed on them, whatever the layout.
            # Then come the most complete columns, so that few rows lack a predictor.
            first = design.width - design.columns
            lateness = ~fixed * (1 + jnp.isnan(rows[first:]).mean(1)) if design.missing else ~fixed
            self.order = jnp.append(jnp.arange(first), first + jnp.argsort(lateness, stable=True))
            rows = rows[self.order]
        holes = jnp.isnan(rows)
        self.centre, self.scale = centre_and_scale(without_holes(rows) if design.missing else rows)
        if design.width > 1:
            z = self._standardise(rows, holes)
            # Heavy tails must not decide the regression.
            weights = 1 / (1 + jnp.mean(z * z, axis=0) / SQUASH**2)
            if design.missing:
                weights *= jnp.where(holes.any(0), _INCOMPLETE_WEIGHT, 1)
            weights /= weights.sum()
            self.line = Line.of(z, weights)
            terms = self._terms(z)
            self.mean = mean = dot(terms, weights)[:, None]
            covariance = dot((terms - mean) * weights, (terms - mean).T)
            ridge = _REGRESSION_RIDGE * math.sqrt(len(terms)) * (1 + jnp.diag(covariance))
            self.white = whitener(covariance + jnp.diag(ridge))

    def _standardise(self, rows: Array, holes: Array) -> Array:
        if self.design.missing:
            rows = jnp.where(holes, self.centre, rows)
        return jnp.clip((rows - self.centre) / self.scale, -FARTHEST, FARTHEST)

    def _terms(self, z: Array) -> Array:
        """Each earlier column and Chebyshev polynomials in it; then the last column."""
        t = step(z[:-1] / _POLYNOMIAL_WIDTH)
        series = [jnp.ones_like(t), t]
        while len(series) <= self.design.regression_degree:
            series.append(2 * t * series[-1] - series[-2])
        earlier = jnp.stack([z[:-1], *series[2:]], axis=1).reshape(-1, z.shape[1])
        assert self.line is not None
        return jnp.concatenate([earlier, self.line(z)[None]])

    def __call__(self, rows: Float[Array, "width rows"]) -> Residual:
        design = self.design
        rows = rows if self.order is None else rows[self.order]
        holes = jnp.isnan(rows)
        z = self._standardise(rows, holes)
        if self.white is None or self.mean is None:
            return Residual(z, None, holes)
        degree = design.regression_degree
        # A hole takes its column's mean, so that it predicts nothing.
        present = ~jnp.repeat(holes, degree, axis=0)[: len(self.mean)] if design.missing else 1
        terms = dot(self.white, (self._terms(z) - self.mean) * present) * present
        polynomials = terms[:-1].reshape(len(z) - 1, degree, -1)[:, : design.degree]
        return Residual(terms[::degree], polynomials, holes)
