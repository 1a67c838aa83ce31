"""Where a model that does not fit goes wrong: a description, by simulations at the estimate.

Each cell becomes an error about the simulations' centre, in units of their spread. An aspect of the
errors is named if the observed data set lies beyond all the simulated ones in it, and far out.
"""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._features.structure import Structure
from .search import Search

# So many simulations, in at most so many cells. With fewer than the least, nothing is named.
_SETS = 199
_MOST_CELLS = 2**22
_LEAST_SETS = 19
_MOST_COLUMNS = 8
# An aspect must be so many standard deviations out, and only the furthest few are named.
_FAR = 3.5
_MOST_NAMED = 3
# A row stands out if its error is a multiple of what this share of the simulations never reach.
# If more than the last share of the rows do, it is the spread that is wrong.
_EXTREME_SHARE = 0.98
_STANDING_OUT = 1.1
_MOST_STANDING_OUT = 0.2
_LEAST_ROWS = 8
# What the data have, if an aspect is too low and if it is too high.
_WORDS = {
    "level": ("a lower level", "a higher level"),
    "spread": ("less spread", "more spread"),
    "skew": ("more skew to the left", "more skew to the right"),
    "tails": ("lighter tails", "heavier tails"),
    "zeros": ("fewer zeros", "more zeros"),
    "order": (
        "less dependence between neighbouring rows",
        "more dependence between neighbouring rows",
    ),
    "sizes": ("less dependence in the errors' sizes", "more dependence in the errors' sizes"),
    "groups": ("less difference between groups", "more difference between groups"),
}


class Finding(NamedTuple):
    column: int
    # What the data have more or less of than the simulations; and the rows that stand out.
    aspects: list[str]
    rows: list[int]


def simulate_fit(search: Search, u: np.ndarray, most: float = np.inf) -> np.ndarray:
    """The observed data set and then simulations that did not fail, as (sets, n, columns)."""
    data = search.ranker.data
    wanted = np.clip(_MOST_CELLS // data.layout.cells, _LEAST_SETS, _SETS)
    count = int(min(wanted, most, search.sketcher.left()))
    parts = search.sketcher.data_sets(search.chart.to_x(u), np.arange(count))
    observed = np.asarray(data.values)[None]
    stack = np.concatenate([observed, *(x[usable] for x, usable in parts)], dtype=float)
    return stack.reshape(*stack.shape[:2], -1)


def errors_of(values: Float[np.ndarray, "sets n"], by_row: bool) -> Float[np.ndarray, "sets n"]:
    """Of one column, by its centre and spread at each row, or over all the rows."""
    axis = 0 if by_row else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a row may be empty in all the data sets
        centre = np.nanmedian(values[1:], axis)
        spread = np.nanmean(np.abs(values[1:] - centre), axis)
        # A row that never varied in these few simulations may still do so.
        return (values - centre) / (spread + np.nanmean(spread) / len(values) ** 0.5 + 1e-300)


def _neighbourly(x: np.ndarray) -> np.ndarray:
    x = np.nan_to_num(x - np.nanmean(x, 1, keepdims=True))
    return np.sum(x[:, 1:] * x[:, :-1], 1) / (np.sum(x * x, 1) + 1e-300)


def _aspects(
    values: np.ndarray, errors: np.ndarray, structure: Structure | None
) -> Float[np.ndarray, "aspects sets"]:
    """In the order of `_WORDS`. Those that do not apply are 0."""
    centred = errors - np.nanmean(errors, 1, keepdims=True)
    size = np.nanmean(np.abs(centred), 1) + 1e-300
    deviation = np.sqrt(np.nanmean(centred**2, 1)) + 1e-300
    aspects = dict.fromkeys(_WORDS, np.zeros(len(values)))
    aspects["level"] = np.nanmean(errors, 1)
    aspects["spread"] = np.log(size)
    aspects["skew"] = np.arcsinh(np.nanmean((centred / deviation[:, None]) ** 3, 1))
    aspects["tails"] = np.log(deviation / size)
    aspects["zeros"] = np.sqrt(np.sum(values == 0, 1))
    if structure is not None and structure.rows == values.shape[1]:
        ordered = centred[:, structure.data_rows]
        if structure.lags:
            aspects["order"] = _neighbourly(ordered)
            aspects["sizes"] = _neighbourly(np.abs(ordered))
        for grouping in structure.groupings[:1]:
            sums = np.array([np.bincount(grouping.codes, x) for x in np.nan_to_num(ordered)])
            aspects["groups"] = np.log(np.sum(sums**2 / grouping.sizes, 1) / deviation**2 + 1e-300)
    return np.array(list(aspects.values()))


def _finding(column: int, values: np.ndarray, structure: Structure | None) -> Finding:
    errors = errors_of(values, by_row=structure is not None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a data set may be all holes
        aspects = np.nan_to_num(_aspects(values, errors, structure))
    observed, simulated = aspects[:, 0], aspects[:, 1:]
    is_beyond = (observed < simulated.min(1)) | (observed > simulated.max(1))
    distances = (observed - simulated.mean(1)) / (simulated.std(1) + 1e-6) * is_beyond
    furthest = (
        np.argsort(-np.abs(distances))[:_MOST_NAMED] if errors.shape[1] >= _LEAST_ROWS else []
    )
    words = list(_WORDS.values())
    named = [words[i][int(distances[i] > 0)] for i in furthest if abs(distances[i]) > _FAR]
    errors = np.nan_to_num(errors)
    limits = [np.quantile(np.max(sign * errors[1:], 1), _EXTREME_SHARE) for sign in (-1, 1)]
    below, above = _STANDING_OUT * np.array(limits)
    rows = np.flatnonzero((-errors[0] > below) | (errors[0] > above))
    rows = rows[np.argsort(-np.abs(errors[0, rows]), kind="stable")]
    are_few = len(rows) <= max(_MOST_STANDING_OUT * errors.shape[1], 1)
    return Finding(column, named, rows.tolist() if are_few else [])


def diagnose(
    stack: Float[np.ndarray, "sets n columns"], structure: Structure | None
) -> list[Finding]:
    """For each column where something shows. `stack` is from `simulate_fit`."""
    if len(stack) <= _LEAST_SETS:
        return []
    columns = range(min(stack.shape[2], _MOST_COLUMNS))
    findings = [_finding(j, stack[..., j], structure) for j in columns]
    return [finding for finding in findings if finding.aspects or finding.rows]
