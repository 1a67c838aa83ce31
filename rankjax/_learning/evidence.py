"""Tests of whether a simulator's cells are alike, and whether they depend on each other.

They get a few replicates at each of many thetas. Cells differ by position if two replicates
correlate. To show dependence, each cell is first centred and scaled across its replicates, which
removes all that its position does. Each result is a z score, for a sum of terms that would have
mean 0 and no correlation if there were nothing to find.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Replicates = Float[np.ndarray, "thetas replicates columns rows"]

# The rows of a group may differ a little in how much they share, with no order to it.
_CLEAR_CORRELATION = 0.15
_CLEAR_Z_SCORE = 4.0


def _unit(x: np.ndarray, axis: int) -> np.ndarray:
    """Centred, and of length 1 along the axis. A hole gives 0."""
    seen = ~np.isnan(x)
    x = np.where(seen, x, 0)
    x = x / np.maximum(np.abs(x).max(axis, keepdims=True), np.finfo(x.dtype).tiny)
    mean = x.sum(axis, keepdims=True) / np.maximum(seen.sum(axis, keepdims=True, dtype=x.dtype), 1)
    x = (x - mean) * seen
    length = np.sqrt(np.sum(x * x, axis, keepdims=True))
    # What is left of equal values is rounding, which is alike in all replicates.
    return x / np.where(length > 4 * np.finfo(x.dtype).eps * x.shape[axis] ** 0.5, length, np.inf)


def _z_score(terms: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    return terms.sum(axis, float) / np.sqrt(np.square(terms).sum(axis, float) + 1e-30)


class Position(NamedTuple):
    """For the column that shows it most."""

    mean: float
    spread: float
    # The average correlation between two replicates.
    share: float


def position(stack: Replicates) -> Position:
    values = _unit(stack, 3)
    sizes = _unit(np.where(np.isnan(stack), np.nan, np.sqrt(np.abs(values))), 3)
    pairs = np.triu_indices(stack.shape[1], 1)
    means, spreads = (
        (x.swapaxes(1, 2) @ np.moveaxis(x, 1, 3))[..., *pairs] for x in (values, sizes)
    )
    mean, spread = (float(_z_score(x, (0, 2)).max()) for x in (means, spreads))
    return Position(mean, spread, float(means.mean((0, 2)).max()))


class Noise:
    """The replicates' departures from each other, and the sizes of those."""

    def __init__(self, stack: Replicates) -> None:
        values = _unit(stack, 1)
        self.kinds = (values, _unit(np.where(np.isnan(stack), np.nan, np.abs(values)), 1))
        self.rows = stack.shape[3]

    def at_lag(self, lag: int) -> float:
        """Whether rows so far apart go together."""
        return max(_either_sign(_products(x, slice(-lag), slice(lag, None))) for x in self.kinds)

    def ordered_within(self, groups: Int[np.ndarray, " rows"], lag: int) -> float:
        """The share of the thetas at which rows so far apart in a group clearly go together more,
        or less, than any two of its rows do."""
        order = np.argsort(groups, kind="stable")
        shuffled = np.lexsort([np.random.default_rng(lag).random(len(groups)), groups])
        earlier = np.flatnonzero(groups[order][:-lag] == groups[order][lag:])
        shares = [0.0]
        for x in self.kinds if len(earlier) else ():
            near, anywhere = (_products(x, i[earlier], i[earlier + lag]) for i in (order, shuffled))
            large = np.abs(np.mean(near - anywhere, axis=2)) > _CLEAR_CORRELATION
            clear = large & (np.abs(_z_score(near - anywhere, 2)) > _CLEAR_Z_SCORE)
            shares.append(float(clear.mean(0).max()))
        return max(shares)

    def between(self, first: np.ndarray, second: np.ndarray) -> float:
        """Whether these rows go with those on average. The pairs may depend on each other."""
        sums = (np.sum(x[..., first] * x[..., second], axis=3) for x in self.kinds)
        return max(float(np.abs(_z_score(x, (0, 1))).max()) for x in sums)

    def correlations(self) -> Float[np.ndarray, "rows rows"]:
        """For each pair of rows, whether they go together on average."""
        scores = []
        for x in self.kinds:
            lengths = np.square(x).sum(1).reshape(-1, x.shape[3])
            flat = x.reshape(-1, x.shape[3])
            variances = lengths.T @ lengths / (x.shape[1] - 1)
            scores.append(np.abs(flat.T @ flat) / np.sqrt(variances + 1))
        return np.maximum(*scores)


def _products(
    x: Replicates, first: slice | np.ndarray, second: slice | np.ndarray
) -> Float[np.ndarray, "thetas columns pairs"]:
    return np.einsum("trcn,trcn->tcn", x[..., first], x[..., second])


def _either_sign(terms: Float[np.ndarray, "thetas columns terms"]) -> float:
    """For a sum whose sign may change with theta, as an autoregression's does."""
    scores = _z_score(terms, 2)
    tested = np.maximum(np.count_nonzero(scores, axis=0), 1)
    squares = (np.square(scores).sum(0) - tested) / np.sqrt(2 * tested)
    # The mean of few squares is skewed: its cube root is nearly normal.
    ratio = 1 + squares * np.sqrt(2 / tested)
    squares = (np.cbrt(ratio) - 1 + 2 / (9 * tested)) / np.sqrt(2 / (9 * tested))
    return float(np.maximum(squares, np.abs(_z_score(terms, (0, 2)))).max())
