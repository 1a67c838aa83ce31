"""The check behind `iid=True`: whether a simulator's own rows are independent and alike.

It gets only a few replicates at a few thetas. Their values are ranked together, so that each sum of
products below is about standard normal if the rows can be shuffled freely. Rows may differ by a
fixed text column, such as a prompt, since they are dealt only within their places.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._core.arrays import is_traced
from .._data.data_set import Layout
from .._simulators.base import AbstractSimulator
from .._space.parameters import Parameters
from .table import Table

_REPLICATES = 4
# There are more thetas, up to the most, while they give fewer rows than this.
_THETAS = 4
_MOST_THETAS = 8
_ROWS = 800
# Where a constraint fails all of them, so many rounds are tried.
_ROUNDS = 4
_LAGS = (1, 2, 3)
# Scores are cut off here, so that two rare events cannot raise an alarm by meeting.
_LARGEST_SCORE = 2.0
_SURE = 5.5
_MOST_ROWS = 4096
_MOST_COLUMNS = 64

Scores = Float[np.ndarray, "kinds thetas replicates rows"]


class Checked(NamedTuple):
    simulations: int = 0
    # The share of them that succeeded.
    success: float = 1.0


def _standardised(x: np.ndarray, seen: np.ndarray) -> np.ndarray:
    def mean(values: np.ndarray) -> np.ndarray:
        total = np.sum(values * seen, axis=(-2, -1), keepdims=True)
        return total / np.maximum(seen.sum(axis=(-2, -1), keepdims=True), 1)

    x = x - mean(x)
    x = np.clip(x / np.maximum(np.sqrt(mean(x**2)), 1e-6), -_LARGEST_SCORE, _LARGEST_SCORE)
    return (x - mean(x)) * seen


def _scores(stack: Float[np.ndarray, "thetas replicates n columns"], layout: Layout) -> Scores:
    """For each column: its ranks, their sizes and, if they are simulated, its empty cells."""
    columns = np.moveaxis(stack, 3, 0)
    seen = ~np.isnan(columns)
    ranks = np.empty(columns.shape)
    for index in np.ndindex(columns.shape[:2]):
        ordered = np.sort(columns[index], axis=None)
        ranks[index] = sum(np.searchsorted(ordered, columns[index], x) for x in ("left", "right"))
    ranks = _standardised(ranks, seen)
    kinds = [ranks, _standardised(np.abs(ranks), seen)]
    if layout.missing == "simulated":
        kinds.append(_standardised(seen.astype(float), np.ones_like(seen)))
    return np.concatenate(kinds)


def _is_sure(scores: Float[np.ndarray, "kinds thetas"]) -> bool:
    """At one theta, or at all of them together."""
    together = scores.sum(1) / np.sqrt(scores.shape[1])
    return bool(max(scores.max(), together.max()) > _SURE)


def _go_together(x: Scores, first: np.ndarray, second: np.ndarray) -> bool:
    sums = np.sum(x[..., first] * x[..., second], axis=(2, 3))
    scores = sums / np.sqrt(max(x.shape[2] * len(first), 1))
    return _is_sure(scores) or _is_sure(-scores)


def _within_strata(x: Scores, strata: Int[np.ndarray, " rows"]) -> Scores:
    x = x.copy()
    for stratum in np.unique(strata):
        part = x[..., strata == stratum]
        x[..., strata == stratum] = _standardised(part, part != 0)
    return x


def _fault(x: Scores, labels: list[np.ndarray], strata: np.ndarray | None) -> str | None:
    replicates, n = x.shape[2:]
    x = x if strata is None else _within_strata(x, strata[:n])
    pairs = (x.sum(2) ** 2 - np.sum(x**2, axis=2)).sum(-1) / 2
    if _is_sure(pairs / np.sqrt(n * replicates * (replicates - 1) / 2)):
        return "its rows differ by their place, as with a trend or a covariate"
    if strata is not None:
        from scipy import linalg

        # Centring has tied a stratum's rows together, and contrasts between replicates undo that.
        x = linalg.helmert(replicates) @ x
        replicates -= 1
    # Wilson and Hilferty's cube root makes a chi-square normal.
    freedom = replicates - (strata is None)
    spread = 2 / (9 * freedom)
    shared = np.cbrt(np.sum(x.sum(3) ** 2, axis=2) / (n * freedom))
    rows = np.arange(n)
    is_series = any(_go_together(x, rows[:-lag], rows[lag:]) for lag in _LAGS)
    if is_series or _is_sure((shared - 1 + spread) / np.sqrt(spread)):
        return "the rows of one data set depend on each other"
    for codes in labels:
        order = np.argsort(codes[:n], kind="stable")
        same = np.diff(codes[order]) == 0
        if _go_together(x, order[:-1][same], order[1:][same]):
            return "rows that share a value of a fixed column depend on each other"
    return None


def check_independence(
    simulator: AbstractSimulator, layout: Layout, theta: Parameters, strata: np.ndarray | None
) -> Checked:
    """Raises where the simulations show otherwise. Rows in different `strata` may differ."""
    theta = theta.at(np.zeros(theta.size))
    n = layout.shape[0]
    if is_traced((simulator, layout, theta)) or n == 1:
        return Checked()
    table = Table(simulator, layout, theta)
    count = int(np.clip(_ROWS // (_REPLICATES * n), _THETAS, _MOST_THETAS))
    for _ in range(_ROUNDS):
        if len(stack := table.survey(count, _REPLICATES)):
            stack = stack.reshape(*stack.shape[:3], -1)[:, :, :_MOST_ROWS, :_MOST_COLUMNS]
            if fault := _fault(_scores(stack, layout), list(layout.labels().values()), strata):
                raise ValueError(
                    f"`iid=True` says that the rows are independent draws from one distribution, "
                    f"but the simulator's own output shows that {fault}. Leave `iid` out. If the "
                    "rows differ only by a prompt or a treatment, put that in the data as text."
                )
            break
    return Checked(table.simulations, (table.successes + 1) / (table.simulations + 1))
