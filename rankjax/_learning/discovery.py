"""Finds out whether position, order or groups matter in what a simulator returns.

Groups are sought among the fixed columns, and else among the rows that go together. Order matters
if neighbours go together, more than their groups explain. A table with a row for each series is
also read as one long series. A false find costs time and width, but never coverage.
"""

import numpy as np
from jaxtyping import Float, Int

from .._core.arrays import float_dtype
from .._data.data_set import Layout
from .._features.design import NARROW
from .._features.structure import Grouping, Structure, powered
from .evidence import Noise, Replicates, position

# The z score that counts as a find. A few hundred are compared with it.
_SURE = 5.0
# The same for one pair of rows among millions.
_SURE_OF_PAIR = 6.5
# Beyond this many rows, groups need a column of labels.
_MOST_PAIRED_ROWS = 2048
_MOST_GROUPINGS = 3
# Of a larger data set, stretches of so many rows are looked at, up to this many cells.
_STRETCH = 256
_MOST_CELLS = 2**15
_LEAST_ROWS = 4
# A series always gets the first lags, and at most two seasons, of up to a day in hours.
_FIRST_LAGS = 3
_MOST_FIRST_LAGS = 8
_SEASONS = (4, 7, 12, 24)
# Order matters within groups if it clearly does at this share of the thetas.
_ORDERED_SHARE = 0.05
# A series has a trend if position explains this share of its variance. Less comes from its start.
_TREND_SHARE = 0.05
# Values are discrete if this share of the pairs of replicates tie.
_TIED_SHARE = 0.02
# An array of series has at most this many channels on its last axis.
_MOST_CHANNELS = 4
_POWERS = (1.0, 0.5, 0.0)
# Added before the power: to a count; and to another value, as a share of the least ones.
_COUNT_OFFSET = 0.5
_SMALL_OFFSET = 1e-4
# The least positive values are those at this quantile, which one stray value cannot move.
_LOW_QUANTILE = 0.001
# A series has at least this many rows for each of its first lags.
_ROWS_PER_LAG = 8
# The share of the thetas that it takes to choose a power.
_LEAST_VOTERS = 0.1


def discover(
    stack: Float[np.ndarray, "thetas replicates n *row"],
    layout: Layout,
    parameters: int,
    lags: int,
) -> Structure | None:
    """`None` for independent rows that are all alike. `lags` are those that the user asked for."""
    flat = stack.reshape(*stack.shape[:2], -1)
    n = stack.shape[2]
    places = np.arange(layout.cells).reshape(n, -1).T
    labels = list(layout.labels().values())
    found = _discover(flat, places, labels, layout, parameters, lags)
    channels = layout.shape[-1] if len(layout.shape) > 2 else 1
    # Among many rows, a long last axis is more likely an image's than one of channels.
    channels = channels if channels <= _MOST_CHANNELS or n < _LEAST_ROWS else 1
    is_explained = found is not None and bool(found.lags or found.groupings)
    length = layout.columns // channels
    if is_explained or length <= NARROW:
        return found
    places = np.arange(layout.cells).reshape(-1, channels).T
    rows = np.repeat(np.arange(n), length)
    long = _discover(flat, places, [rows] * (n > 1), layout, parameters, 0)
    # Many rows are well served as they are, unless each is a series.
    return long if long is not None and (long.lags or n < _LEAST_ROWS) else found


def _discover(
    flat: Float[np.ndarray, "thetas replicates cells"],
    places: Int[np.ndarray, "columns rows"],
    labels: list[np.ndarray],
    layout: Layout,
    parameters: int,
    stated_lags: int,
) -> Structure | None:
    if places.shape[1] < _LEAST_ROWS:
        return None
    holes = np.isnan(flat)
    if layout.missing == "simulated":
        # The rows of a padded list are alike, but for their number, unless the values say more.
        if (
            not stated_lags
            and _is_padded(holes[..., places])
            and not _has_structure(flat[..., places])
        ):
            return None
        flat = np.concatenate([flat, holes.astype(flat.dtype)], axis=2)
        places = np.vstack([places, places + layout.cells])
    varies = np.any((flat != flat[0, 0]) & ~np.isnan(flat), axis=(0, 1))[places].any(1)
    constant = places[~varies & (places[:, 0] < layout.cells)].ravel()
    places = places[varies]
    if not len(places):
        return None
    watched = _watched(*places.shape)
    stack = flat[..., places[:, watched]]
    noise = Noise(stack)
    groupings = _groupings(noise, labels, watched, places.shape[1])
    series = groupings[0] if groupings else None
    lags = _lags(noise, None if series is None else series[watched], parameters, stated_lags)
    placed = position(stack)
    if not (groupings or lags or max(placed.mean, placed.spread) > _SURE):
        return None
    order = np.arange(places.shape[1])
    ages = None
    if lags and series is not None:
        order = np.argsort(series, kind="stable")
        ages = np.arange(len(order)) - np.searchsorted(series[order], series[order])
    powers, offsets = zip(*(_transform(column) for column in np.moveaxis(stack, 2, 0)), strict=True)
    dtype = float_dtype()
    return Structure(
        places=places[:, order].astype(np.int32),
        constant_places=constant.astype(np.int32),
        constants=np.nan_to_num(flat[0, 0, constant]),
        powers=powers,
        offsets=np.array(offsets, dtype)[:, None],
        trend=placed.mean > _SURE and (not lags or placed.share > _TREND_SHARE),
        lags=lags,
        ages=None if ages is None else ages.astype(np.int32),
        groupings=tuple(
            Grouping(codes[order].astype(np.int32), np.bincount(codes).astype(dtype))
            for codes in groupings
        ),
        discrete=bool(np.mean(stack[:, 0] == stack[:, 1], axis=(0, 2)).max() > _TIED_SHARE),
        has_holes=bool(holes.any()) or layout.missing is not None,
    )


def _is_padded(holes: np.ndarray) -> bool:
    return bool(np.all(holes[..., 1:] >= holes[..., :-1]))


def _has_structure(stack: Replicates) -> bool:
    """A column that only rises, as event times do, has no order to it: it is a set."""
    stack = stack[:, :, np.any(np.diff(stack) < 0, axis=(0, 1, 3))]
    return bool(stack.size) and max(Noise(stack).at_lag(1), position(stack).mean) > _SURE


def _watched(columns: int, rows: int) -> Int[np.ndarray, " watched"]:
    """All the rows or, if they are very many, stretches from all along them."""
    stretches = max(_MOST_CELLS // (columns * _STRETCH), 1)
    if rows <= stretches * _STRETCH:
        return np.arange(rows)
    starts = np.linspace(0, rows - _STRETCH, stretches).astype(int)
    return (starts[:, None] + np.arange(_STRETCH)).ravel()


def _groupings(
    noise: Noise, labels: list[np.ndarray], watched: np.ndarray, rows: int
) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    while labels and len(found) < _MOST_GROUPINGS:
        scores = [_within(noise, codes[watched], [x[watched] for x in found]) for codes in labels]
        if max(scores) <= _SURE:
            break
        found.append(labels[int(np.argmax(scores))])
    if not found and len(watched) == rows <= _MOST_PAIRED_ROWS:
        found = _linked(noise)
    if not found:
        return []
    # Neighbours that share no group go together only if all the rows are one series.
    edges = np.flatnonzero(np.all([np.diff(codes[watched]) != 0 for codes in found], axis=0))
    return [] if noise.between(edges, edges + 1) > _SURE else found


def _within(noise: Noise, codes: np.ndarray, known: list[np.ndarray]) -> float:
    """Whether rows with one label go together, though they share none of the known groups."""
    order = np.lexsort([np.random.default_rng(0).random(len(codes)), codes])
    apart = [np.diff(groups[order]) != 0 for groups in known]
    pairs = np.flatnonzero(np.all([np.diff(codes[order]) == 0, *apart], axis=0))
    return noise.between(order[pairs], order[pairs + 1])


def _linked(noise: Noise) -> list[np.ndarray]:
    """The groups of rows that are joined by pairs that go together, if there are several."""
    links = noise.correlations() > _SURE_OF_PAIR
    np.fill_diagonal(links, False)
    # A few links may join some cells of a series, and do not make groups of them.
    if links.any(1).mean() < 0.5:
        return []
    from scipy.sparse.csgraph import connected_components  # slow to import, and rarely needed

    count, codes = connected_components(links, directed=False)
    return [codes] if count > 1 and np.bincount(codes).max() <= len(codes) / 2 else []


def _lags(noise: Noise, series: np.ndarray | None, parameters: int, stated: int) -> tuple[int, ...]:
    length = noise.rows if series is None else int(np.bincount(series).max())
    near = range(1, min(_FIRST_LAGS, length - 1) + 1)
    seasons = []
    if series is None:
        ordered = any(noise.at_lag(lag) > _SURE for lag in near)
        # A season stands out from the lag before it.
        seasons = [
            lag
            for lag in _SEASONS
            if 2 * lag < length
            and (score := noise.at_lag(lag)) > _SURE
            and score > noise.at_lag(lag - 1) + _SURE
        ]
    else:
        ordered = any(noise.ordered_within(series, lag) > _ORDERED_SHARE for lag in near)
    if not (stated or seasons or ordered):
        return ()
    # A model may give each parameter, but for a scale, a lag of its own.
    first = min(max(_FIRST_LAGS, parameters - 1), _MOST_FIRST_LAGS, length // _ROWS_PER_LAG)
    first = max(first, stated, 1)
    return tuple(sorted({*range(1, first + 1), *seasons[:2]}))


def _transform(column: Float[np.ndarray, "thetas replicates rows"]) -> tuple[float, float]:
    """Box and Cox's choice of a power, for normal noise of one size at each theta."""
    values = column[~np.isnan(column)]
    positive = values[values > 0]
    if values.min() < 0 or not len(positive) or positive.min() == positive.max():
        return 1.0, 1.0
    is_count = bool(np.all(values % 1 == 0))
    offset = (
        _COUNT_OFFSET if is_count else _SMALL_OFFSET * float(np.quantile(positive, _LOW_QUANTILE))
    )
    offset = max(offset, float(np.finfo(column.dtype).tiny) ** 0.5)
    # A pile of zeros has no density, and would always vote for the logarithm.
    varied = np.any(np.abs(np.diff(column, axis=1)) > 0, axis=(1, 2))
    voters = np.asarray(column[varied & ~np.any(column == 0, axis=(1, 2))], float)
    if len(voters) < _LEAST_VOTERS * len(column):
        return 0.5 if is_count else 1.0, offset
    logs = np.nanmean(np.log(voters + offset), axis=(1, 2))
    losses = []
    for power in _POWERS:
        noise = np.nansum(np.diff(powered(voters, power, offset), axis=1) ** 2, axis=(1, 2))
        losses.append(
            np.log(noise + np.finfo(float).tiny) / 2 - (power - 1) * logs - np.log(power or 1)
        )
    return _POWERS[int(np.argmax(np.bincount(np.argmin(losses, axis=0))))], offset
