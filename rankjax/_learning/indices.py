"""For binary cells, the linear index in theta that sets each one's odds, if there is one.

One bit says little, so a pilot shows only roughly how theta moves it. That noise changes from one
theta to the next, and a search finds where it is kindest. But most binary models are regressions,
whose cells keep their covariates at every theta. So each cell gets a logistic regression on theta,
once. If those explain the simulations, their coefficients are the covariates.
"""

import numpy as np
from jaxtyping import Float
from scipy import special

from .._core.arrays import float_dtype
from .._features.structure import Structure
from .table import Table

# Two data sets are simulated at so many thetas for each coefficient, and at least a quarter of it.
_THETAS_PER_COEFFICIENT = 256
_MOST_CELLS = 2**23
# The thetas are drawn towards the middle by up to this factor, as the odds saturate elsewhere.
_MOST_SHRINKAGE = 300
_NEWTON_STEPS = 20
_SETTLED = 1e-3
# The share of the noise's variance that the regressions may leave unexplained.
_UNEXPLAINED = 0.01


def learn_indices(
    table: Table, structure: Structure, allowance: float
) -> Float[np.ndarray, "p columns rows"] | None:
    bounds = table.theta.bounds
    assert bounds is not None
    p = table.theta.size
    wanted = _THETAS_PER_COEFFICIENT * (p + 1)
    count = int(min(wanted, _MOST_CELLS // structure.places.size, allowance / 2))
    if count < wanted / 4:
        return None
    middle = np.where((bounds.low < 0) & (bounds.high > 0), 0, (bounds.low + bounds.high) / 2)
    shrinkage = _MOST_SHRINKAGE ** table.rng.random((count, 1))
    thetas, stack = table.replicates(middle + (table.scatter(count) - middle) / shrinkage, 2)
    if len(thetas) < wanted / 4:
        return None
    pairs = np.stack([structure.arrange_all(stack[:, i]).reshape(len(thetas), -1) for i in (0, 1)])
    first, second = (pairs == np.nanmax(pairs)).astype(np.float32)
    spans = bounds.high - bounds.low
    design = np.column_stack([np.ones(len(thetas)), (thetas - middle) / spans]).astype(np.float32)
    coefficients = _logistic_regressions(design, (first + second) / 2)
    chances = special.expit(design @ coefficients.T)
    unexplained = np.mean((first - chances) * (second - chances))
    if unexplained > _UNEXPLAINED * np.mean((first - second) ** 2) / 2:
        return None
    slopes = coefficients[:, 1:] / spans
    return slopes.T.reshape(p, *structure.places.shape).astype(float_dtype())


def _logistic_regressions(
    design: Float[np.ndarray, "thetas k"], shares: Float[np.ndarray, "thetas cells"]
) -> Float[np.ndarray, "cells k"]:
    k = design.shape[1]
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    coefficients = np.zeros((shares.shape[1], k), design.dtype)
    for _ in range(_NEWTON_STEPS):
        chances = special.expit(design @ coefficients.T)
        information = ((chances * (1 - chances)).T @ products).reshape(-1, k, k)
        # The ridge keeps a cell that never varies finite.
        step = np.linalg.solve(
            information + 1e-6 * np.eye(k), ((shares - chances).T @ design)[..., None]
        )
        coefficients += step[..., 0].astype(design.dtype)
        if np.median(np.abs(step[..., 0]).max(1) / (np.abs(coefficients).max(1) + 1)) < _SETTLED:
            break
    return coefficients
