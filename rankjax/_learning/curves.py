"""Mean curves from all over the bounds, as rivals to theta's own.

A score is 0 at every local best fit, such as a flat line with large noise. A likelihood ratio
rejects those because some other theta fits far better. The stored curves stand in for that theta.
"""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from .._core.arrays import dot, float_dtype
from .._features.structure import Structure, seen_mean
from .table import Table

# Each curve is the mean of two simulations, at one of so many thetas.
_MOST_THETAS = 8192
_LEAST_THETAS = 32
# Every ranked data set is compared with all the curves, so their values are limited.
_MOST_VALUES = 2**18
_THETAS_PER_CURVE = 4
# A noisy curve fits any data by chance, and hides the curves that fit them truly. So one is kept
# if its two simulations correlate at least this share as well as the best pair does.
_CLEAR = 0.75
# Curves are smooth if neighbouring cells correlate this much, at this quantile among the curves.
_SMOOTH = 0.85
_SMOOTH_QUANTILE = 0.75
_TINY = np.finfo(float).tiny


class Curves(eqx.Module):
    thetas: Float[Any, "curves p"]
    # Centred and of length 1, so that each is fitted with a free level and size.
    shapes: Float[Any, "curves cells"]
    # They bring the columns' noise to one size.
    weights: Float[Any, "columns 1"]
    # Whether they are smooth from row to row, as curves in time are and regressions are not.
    smooth: bool = eqx.field(static=True)

    def errors(self, cells: Float[Any, "columns rows"]) -> Float[Any, " curves"]:
        """The sum of squares that each curve leaves. A hole counts as its column's mean."""
        xp = cells.__array_namespace__()
        values = (_centred(cells) * self.weights).reshape(-1)
        return xp.sum(values**2) - xp.maximum(dot(self.shapes, values), 0) ** 2


def _centred(cells: Any) -> Any:
    xp = cells.__array_namespace__()
    mean = seen_mean(cells, -1)
    return xp.where(xp.isnan(cells), mean, cells) - mean


def learn_curves(table: Table, structure: Structure, allowance: float) -> Curves | None:
    """Half the thetas are from all over the bounds, and half from where those gave clear curves."""
    room = _MOST_VALUES // structure.places.size
    count = int(min(_MOST_THETAS, _THETAS_PER_CURVE * room, allowance / 2)) // 2
    if count < _LEAST_THETAS:
        return None
    thetas, pairs = _simulate(table, structure, table.scatter(count))
    if not len(thetas):
        return None
    noise = np.abs(pairs[0] - pairs[1]).mean(2)
    ratios = np.median(noise / (noise.mean(1, keepdims=True) + _TINY), axis=0)
    weights = 1 / np.where(ratios > 0, ratios, 1)[:, None]
    kept, shapes = _clear(pairs * weights)
    if not len(kept):
        return None
    if len(kept) < room:
        shares = table.rng.random((thetas.shape[1], count))
        drawn = np.column_stack(list(map(np.quantile, thetas[kept].T, shares)))
        more = _simulate(table, structure, drawn)
        thetas = np.concatenate([thetas, more[0]])
        kept, shapes = _clear(np.concatenate([pairs, more[1]], axis=1) * weights)
    neighbourly = np.sum(shapes[:, 1:] * shapes[:, :-1], axis=1)
    smooth = np.quantile(neighbourly, _SMOOTH_QUANTILE) > _SMOOTH
    arrays = (x.astype(float_dtype()) for x in (thetas[kept][:room], shapes[:room], weights))
    return Curves(*arrays, smooth=bool(smooth))


def _simulate(
    table: Table, structure: Structure, thetas: np.ndarray
) -> tuple[Float[np.ndarray, "kept p"], Float[np.ndarray, "2 kept columns rows"]]:
    thetas, stack = table.replicates(thetas, 2)
    pairs = [structure.arrange_all(np.asarray(stack[:, i], float)) for i in (0, 1)]
    return thetas, _centred(np.stack(pairs))


def _clear(pairs: Float[np.ndarray, "2 thetas columns rows"]) -> tuple[np.ndarray, np.ndarray]:
    """Which pairs agree, and the shapes of their means."""
    first, second = (_unit(cells.reshape(len(cells), -1)) for cells in pairs)
    agreement = np.sum(first * second, axis=1)
    kept = np.flatnonzero(agreement >= _CLEAR * agreement.max())
    return kept, _unit(first + second)[kept]


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + _TINY)
