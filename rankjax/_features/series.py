"""Features of a series, from fitting it to its own past.

Each column is standardised by its own mean and spread, and regressed on its lags and on moving
averages of them. The residuals' sizes are then regressed on their own past. The features are the
partial correlations of these fits, and the shapes of the values and the residuals. None depends on
theta, so they mean the same far from it as near it, and a network can learn to read them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import dot, positive_or
from .scales import step
from .structure import Cells, Structure, filled, seen_mean

# The decays of the moving averages. A negative one follows a series that alternates.
_LINEAR_DECAYS = (0.5, 0.8, 0.93, -0.5, -0.8)
_STATE_DECAYS = (0.0, 0.5, 0.8)
_SIZE_DECAYS = (0.0, 0.5, 0.8, 0.9, 0.97)
# A variance is also predicted as a mix of the mean square and a moving average of the squares.
_VARIANCE_DECAYS = (0.0, 0.5, 0.75, 0.88, 0.96)
_VARIANCE_SHARES = (0.3, 0.7, 0.93)
_GAIN_UNITS = 10  # so that a gain of a tenth a row is where the drawing in starts
# In standard deviations: where a distribution's shape is read, and the states of a transition.
_SHAPE_KNOTS = np.array([-1.8, -1.2, -0.6, 0, 0.6, 1.2, 1.8])
_STATE_KNOTS = np.array([-0.7, 0, 0.7])
_SHARPNESS = 3.0
# The first so many rows get features of their own, since a series starts from a known state.
_OPENINGS = (4, 16, 64)
# Relative to each predictor's variance. Moving averages are nearly collinear with the lags.
_RIDGE = 1e-4
_RIDGE_FLOOR = 0.01
# Added to standardised sizes and squares before their logarithms. Small ones would otherwise be the
# noisiest, except in the opening rows, where a series that grows starts very small.
_SIZE_OFFSET = 0.05
_SQUARE_OFFSET = 0.1
_OPENING_OFFSET = 1e-4
# These only keep a constant series finite.
_LEAST_SIZE = 1e-3
_LEAST_NOISE = 1e-6
_MOST_CORRELATION = 0.9999
# Each column is predicted from the last values of up to so many others.
_MOST_NEIGHBOURS = 3
# With more columns than these, the fine features and then the main ones are averaged over them.
_MOST_FINE_COLUMNS = 2
MOST_SEPARATE_COLUMNS = 8


class OwnFit(NamedTuple):
    level: Float[Array, " columns"]
    spread: Float[Array, " columns"]
    # The standard error of the level, allowing for the dependence.
    error: Float[Array, " columns"]
    # All that does not depend on the units.
    pattern: Float[Array, " k"]


class Regression(NamedTuple):
    # Of each predictor in turn, given the earlier ones, on a scale where their variance is stable.
    correlations: Float[Array, " predictors"]
    slopes: Float[Array, " predictors"]
    residuals: Float[Array, " rows"]


def regress(response: Float[Array, " rows"], predictors: Float[Array, "k rows"]) -> Regression:
    terms = jnp.concatenate([predictors, response[None]])
    terms -= terms.mean(1, keepdims=True)
    gram = dot(terms, terms.T) / terms.shape[1]
    factor = jax.lax.linalg.cholesky(
        gram + jnp.diag(_RIDGE * (jnp.diag(gram) + _RIDGE_FLOOR)), symmetrize_input=False
    )
    explained = factor[-1, :-1]
    left = jnp.sqrt(dot(np.triu(np.ones(gram.shape, gram.dtype), 1), factor[-1] ** 2))[:-1]
    slopes = jax.scipy.linalg.solve_triangular(factor[:-1, :-1], explained, lower=True, trans=1)
    residuals = terms[-1] - dot(slopes, terms[:-1])
    return Regression(jnp.arcsinh(explained / left), slopes, residuals)


def shape(z: Float[Array, " rows"]) -> Float[Array, " k"]:
    """The distribution of standardised values."""
    steps = step(_SHARPNESS * (z - _SHAPE_KNOTS[:, None])).mean(1)
    sizes = jnp.abs(z)
    return jnp.append(
        steps,
        jnp.stack([jnp.log(sizes.mean() + _LEAST_SIZE), jnp.log(sizes + _SIZE_OFFSET).mean()]),
    )


def _states(z: Array, residuals: Array, structure: Structure) -> list[Array]:
    """Dependence that is not linear, as between hidden states or across a threshold."""
    side = step(2 * z)
    predictors = jnp.concatenate(
        [structure.averages(side, _STATE_DECAYS), structure.lagged(side[None] ** 2, 1)]
    )
    states = step(_SHARPNESS * (z - _STATE_KNOTS[:, None]))
    states -= states.mean(1, keepdims=True)
    transitions = dot(states, structure.lagged(states, 1).T) / len(z)
    fits = [regress(response, predictors).correlations for response in (residuals, side)]
    return [*fits, transitions.ravel()]


def _volatility(z: Array, residuals: Array, structure: Structure) -> list[Array]:
    """Dependence in the size of the values."""
    sizes = jnp.log(residuals**2 + _SQUARE_OFFSET)
    fit = regress(sizes, structure.averages(sizes - sizes.mean(), _SIZE_DECAYS))
    squares = z**2
    recent = structure.averages(squares - 1, _VARIANCE_DECAYS)
    gains = []
    scales = []
    for share in _VARIANCE_SHARES:
        variances = 1 + share * recent
        scales.append(jnp.log((squares / variances).mean(1) + _LEAST_NOISE))
        # What the normal likelihood gains. Small gains matter most, so large ones are drawn in.
        gains.append(jnp.arcsinh(_GAIN_UNITS * (scales[-1] + jnp.log(variances).mean(1))))
    return [fit.correlations, *gains, scales[-1]]


def _opening(z: Array, structure: Structure) -> Float[Array, " k"]:
    ages = np.arange(len(z)) if structure.ages is None else structure.ages
    windows = jnp.stack([ages < rows for rows in _OPENINGS]).astype(z.dtype)
    weights = windows / windows.sum(1, keepdims=True) - 1 / len(z)
    return dot(weights, jnp.stack([z, jnp.log(z**2 + _OPENING_OFFSET)], axis=1)).ravel()


def own_fit(cells: Cells, structure: Structure) -> OwnFit:
    cells = filled(cells, seen_mean(cells, 1)) if structure.has_holes else cells
    # In units of the largest value, so that the squares of an explosive series stay finite.
    unit = positive_or(jnp.abs(cells).max(1), 1)[:, None]
    level = jnp.mean(cells / unit, 1, keepdims=True)
    z = cells / unit - level
    spread = jnp.sqrt(jnp.mean(z**2, 1, keepdims=True) + jnp.finfo(z.dtype).eps ** 2)
    z /= spread
    shifts = range(1, min(len(z) - 1, _MOST_NEIGHBOURS) + 1)
    others = jnp.stack([jnp.roll(z, shift, 0) for shift in (0, *shifts)], axis=1)[:, 1:]

    def column(z: Array, others: Array) -> tuple[Array, Array, Array, Array]:
        lags = [structure.lagged(z[None], lag) for lag in structure.lags]
        own = jnp.concatenate([*lags, structure.averages(z, _LINEAR_DECAYS)])
        fit = regress(z, jnp.concatenate([own, structure.lagged(others, 1)]))
        noise = jnp.sqrt(jnp.mean(fit.residuals**2) + _LEAST_NOISE**2)
        residuals = fit.residuals / noise
        # As for a first-order autoregression, whose correlation is tanh of this.
        first = fit.correlations[0]
        error = noise * jnp.exp(first) * jnp.cosh(first) / np.sqrt(len(z))
        fine = [
            shape(z),
            shape(residuals),
            *_states(z, residuals, structure),
            *_volatility(z, residuals, structure),
            _opening(z, structure),
        ]
        return jnp.append(fit.correlations, jnp.log(noise)), jnp.concatenate(fine), error, residuals

    # One column runs faster alone than as a batch of one.
    if len(z) == 1:
        main, fine, error, residuals = (x[None] for x in column(z[0], others[0]))
    else:
        main, fine, error, residuals = jax.vmap(column)(z, others)
    together = [jnp.mean(residuals * jnp.roll(residuals, shift, 0), 1) for shift in shifts]
    main = jnp.column_stack([main, *(jnp.arctanh(_MOST_CORRELATION * x) for x in together)])
    main = main.mean(0) if len(z) > MOST_SEPARATE_COLUMNS else main
    fine = fine.mean(0) if len(z) > _MOST_FINE_COLUMNS else fine
    spread = (spread * unit)[:, 0]
    return OwnFit((level * unit)[:, 0], spread, error * spread, jnp.append(main, fine))
