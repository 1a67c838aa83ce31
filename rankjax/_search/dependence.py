"""Whether the data's rows depend on each other where the model's do not.

The features of independent rows ignore their order, so the fit's p-value cannot see this. Each
row's error about the fit is ranked, the rank is multiplied by its neighbour's, and the products are
summed; and likewise for the errors' sizes. An alarm needs a sum that is far both from those of
shuffles and from those of the model's own simulations. Neighbours are taken in the data's order,
and among the rows that share a value of a fixed column.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from .pieces import Pieces

# The chance of a false alarm, shared among all the sums.
_LEVEL = 0.002
_LEAST_PAIRS = 12
# Shuffles give a sum's mean and spread. They take about this many cells in all.
_SHUFFLED_CELLS = 2**16
_LEAST_SHUFFLES = 32
_MOST_SHUFFLES = 400
_MOST_ROWS = 20_000
_MOST_COLUMNS = 8
# A column is taken as sorted, at least within groups, if this share of its changes go one way.
_SORTED_SHARE = 0.85


class Dependence(NamedTuple):
    # The fixed column whose values the rows go together by. `None` for their order.
    label: str | None


def find_dependence(pieces: Pieces) -> Dependence | None:
    """`None` if none shows, or if the model may have some of its own."""
    ranker = pieces.search.ranker
    learned = ranker.statistic.knowledge
    structure = learned.structure
    n = ranker.sizes.n
    is_series = structure is not None and (structure.lags or structure.rows != n)
    # The order of a list of random length is left aside, whatever the model does with it.
    if is_series or not (learned.explored or ranker.pool) or ranker.sizes.missing == "simulated":
        return None
    # With a summary, the sample holds no rows.
    if ranker.statistic.reduction is not None or pieces.sample is None:
        return None
    errors = pieces.search.sketcher.errors(pieces.sample)
    rows = slice(_MOST_ROWS)
    # The model's own groups are left as they are: only the order within them is in question.
    groupings = () if structure is None else structure.groupings
    blocks = np.asarray(groupings[0].codes if groupings else np.zeros(n, int))[rows]
    orders: dict[str | None, np.ndarray] = {}
    values = np.asarray(ranker.data.values, float).reshape(n, -1).T
    moving = values if structure is None else np.asarray(structure.arrange(values.T))
    if not any(map(_is_sorted, moving)) and len(groupings) < 2:
        orders[None] = blocks
    if not groupings:
        orders |= {name: codes[rows] for name, codes in ranker.data.layout.labels().items()}
    rng = pieces.search.rng
    p_values = {}
    for j, column in enumerate(errors.swapaxes(0, 1)[-_MOST_COLUMNS:, :, rows]):
        seen = ~np.isnan(column[0])
        scores = np.array([_scores(data_set[seen]) for data_set in column])
        for label, codes in orders.items():
            pairs = _neighbours(codes[seen], label is not None, rng)
            p_values[label, j] = _p_value(scores, pairs, blocks[seen], rng)
    if not p_values:
        return None
    worst = min(p_values, key=p_values.__getitem__)
    return Dependence(worst[0]) if p_values[worst] * len(p_values) < _LEVEL else None


def _is_sorted(column: np.ndarray) -> bool:
    changes = np.diff(column[~np.isnan(column)])
    most = max(np.sum(changes > 0), np.sum(changes < 0))
    return bool(most > 0 and most >= _SORTED_SHARE * np.count_nonzero(changes))


def _scores(errors: Float[np.ndarray, " rows"]) -> Float[np.ndarray, "2 rows"]:
    """The centred ranks, and their sizes."""
    ordered = np.sort(errors)
    ranks = (np.searchsorted(ordered, errors) + np.searchsorted(ordered, errors, "right")) / 2
    scores = np.stack([ranks, np.abs(ranks - len(errors) / 2)])
    return scores - scores.sum(1, keepdims=True) / max(len(errors), 1)


def _neighbours(
    codes: Int[np.ndarray, " rows"], at_random: bool, rng: np.random.Generator
) -> Int[np.ndarray, "2 pairs"]:
    """Pairs of rows with one code. Sorted data would be alike in the data's own order."""
    order = np.lexsort([rng.random(len(codes)) * at_random, codes])
    together = np.diff(codes[order]) == 0
    return np.stack([order[:-1][together], order[1:][together]])


def _p_value(
    scores: Float[np.ndarray, "sets 2 rows"],
    pairs: Int[np.ndarray, "2 pairs"],
    blocks: Int[np.ndarray, " rows"],
    rng: np.random.Generator,
) -> float:
    """The observed data set is the first."""
    if pairs.shape[1] < _LEAST_PAIRS:
        return 1.0
    observed = scores[0]
    count = int(np.clip(_SHUFFLED_CELLS // len(blocks), _LEAST_SHUFFLES, _MOST_SHUFFLES))
    places = np.argsort(np.argsort(blocks, kind="stable"))
    shuffles = np.argsort(blocks + rng.random((count, len(blocks))), axis=1)[:, places]
    sums = np.prod(scores[..., pairs], axis=-2).sum(-1)
    shuffled = np.prod(observed[:, shuffles[:, pairs]], axis=-2).sum(-1)
    from_shuffles = np.abs(sums[0] - shuffled.mean(1))
    from_model = np.abs(sums[0] - sums[1:].mean(0)) / np.sqrt(len(sums) / (len(sums) - 1))
    # Where nearly all the values tie, one pair of rare ones would look like many deviations.
    excess = np.maximum(np.minimum(from_shuffles, from_model) - np.max(observed**2, axis=1), 0)
    t = excess / (shuffled.std(1, ddof=1) + np.finfo(float).eps)
    return float(2 * len(observed) * special.stdtr(count - 1, -t.max()))
