"""Rough descriptions of a data set, by which a start is matched to the observed one.

Unlike a rank, a sketch still slopes far from the data. A start may use the data freely.
"""

import abc

import numpy as np
from jaxtyping import Float

from .._data.checks import median_deviation

# A few data sets at each of some points. A summary is one row.
Stacks = Float[np.ndarray, "points sets columns rows"]

MOST_RELATED_COLUMNS = 32
_BINS = 10
# The standard deviation of one entry of the quantiles' sketch, times the root of the rows.
_QUANTILE_NOISE = 2.0
_MOST_TRACED_COLUMNS = 3
# The simulations' noise is drawn towards the size of the errors with this weight. It is low, so
# that it moves only the parameters that the mean leaves free.
_NOISE_WEIGHT = 0.5
# A difference step moves a sketch by this much: well within its straight part, and above rounding.
_MOVE = 0.3
# A column with no spread borrows this quantile of the simulations', as the nearer ones have less.
_BORROWED_SHARE = 0.3
# A column's spread leaves out one bin in so many at each end, and is never quite 0.
_BINS_PER_OUTER = 5
_LEAST_SPREAD = 1e-3
# Spreads and correlations move less than quantiles do, and are weighted up to match.
_SPREAD_WEIGHT = 2
_CORRELATION_WEIGHT = 3
# A step is worth another if it takes this share off the quantiles' cost, and more than rounding.
_WORTHWHILE_SHARE = 0.02
_LEAST_GAIN = 1e-4
# A curve's rival is within this much cost, and a share of one more for each cell.
_RIVAL_MARGIN = 20
_CELLS_PER_MARGIN = 20


class AbstractSketch(abc.ABC):
    """Gauss-Newton lowers `cost`, by least squares on the errors that `weigh` gives."""

    # How far a difference step should move the weighted errors.
    move: float
    # The data sets that it needs at a point.
    least_sets: int

    @abc.abstractmethod
    def compare(self, stacks: Stacks) -> Float[np.ndarray, "points k"]:
        """The simulations at each point beside the data."""

    @abc.abstractmethod
    def weigh(self, compared: Float[np.ndarray, " k"]) -> tuple[np.ndarray, np.ndarray]:
        """The errors, and their weights."""

    @abc.abstractmethod
    def cost(self, compared: Float[np.ndarray, "*points k"]) -> Float[np.ndarray, "*points"]:
        """Infinite for NaN."""

    @abc.abstractmethod
    def noise(self, sets: int) -> float:
        """How far new keys would move the weighted errors, with so many data sets."""

    @abc.abstractmethod
    def improves(self, before: float, after: float) -> bool:
        """Whether a fall in the cost is worth another step."""

    @abc.abstractmethod
    def rival_cost(self, best: float) -> float:
        """Starts that cost more than this are a last resort."""


class Quantiles(AbstractSketch):
    """Each column's quantiles, and how the columns move together, in the data's own spread."""

    move = _MOVE
    least_sets = 1

    def __init__(self, observed: Float[np.ndarray, "columns rows"]) -> None:
        self._observed = observed
        self._centre, self._scale = median_deviation(observed.T)
        self._target = np.empty(0)
        self._line_noise = 0.0

    def _calibrate(self, stacks: Stacks) -> None:
        """A column with no spread borrows that of the nearer simulations."""
        spreads = stacks.std(axis=(1, 3))
        borrowed = np.array(
            [np.quantile(s[s > 0], _BORROWED_SHARE) if s.any() else 1 for s in spreads.T]
        )
        near = np.where(self._centre != 0, np.minimum(borrowed, np.abs(self._centre)), borrowed)
        self._scale = np.where(self._scale > 0, self._scale, near)
        (self._target,) = self._describe(self._observed[None, None])

    def _describe(self, stacks: Stacks) -> Float[np.ndarray, "points k"]:
        z = np.clip((stacks - self._centre[:, None]) / self._scale[:, None], -1e30, 1e30)
        points, _, columns, rows = z.shape
        edges = np.unique(np.arange(_BINS) * rows // _BINS)
        counts = np.diff(edges, append=rows)

        def binned(ordered: np.ndarray) -> np.ndarray:
            return (np.add.reduceat(ordered, edges, axis=-1) / counts).mean(1)

        bins = binned(np.sort(z, axis=-1))
        parts = [bins]
        if rows > 1:
            inner = len(edges) // _BINS_PER_OUTER
            spread = bins[..., -1 - inner] - bins[..., inner]
            parts.append(_SPREAD_WEIGHT * np.log(spread + _LEAST_SPREAD))
        if rows > 2 and 1 < columns <= MOST_RELATED_COLUMNS:
            centred = z - z.mean(-1, keepdims=True)
            covariance = (centred @ centred.mT).mean(1) / rows
            deviations = np.sqrt(covariance.diagonal(0, 1, 2) + 1e-6)
            correlation = covariance / (deviations[:, None] * deviations[..., None])
            parts.append(_CORRELATION_WEIGHT * correlation[:, *np.triu_indices(columns, 1)])
            precision = np.linalg.inv(correlation + 1e-6 * np.eye(columns))
            parts.append(np.log(precision.diagonal(0, 1, 2)))
            parts.append(self._line(centred, covariance))
            # Each column along each other one traces a regression curve, whatever its shape.
            for j in range(columns if columns <= _MOST_TRACED_COLUMNS else 0):
                if len(np.unique(self._observed[j])) == rows:  # else the rows' order would show
                    along = np.take_along_axis(z, np.argsort(z[:, :, j : j + 1]), axis=-1)
                    parts.append(np.delete(binned(along), j, axis=1))
        return np.hstack([part.reshape(points, -1) for part in parts])

    def _line(self, centred: Stacks, covariance: np.ndarray) -> Float[np.ndarray, "points columns"]:
        """The last column's regression on the others. Where its noise is tiny, nothing else shows
        the slopes finely enough."""
        inverse = np.linalg.pinv(covariance[:, :-1, :-1], rcond=1e-8, hermitian=True)
        slopes = covariance[:, -1:, :-1] @ inverse
        left = centred[:, :, -1:] - slopes[:, None] @ centred[:, :, :-1]
        noise = left.std(axis=(1, 3)) + 1e-9
        # The observed data set is the first to be described.
        self._line_noise = self._line_noise or noise.item()
        return np.hstack([slopes[:, 0] / self._line_noise, np.log(noise)])

    def compare(self, stacks: Stacks) -> Float[np.ndarray, "points k"]:
        if not self._target.size:
            self._calibrate(stacks)
        return self._describe(stacks) - self._target

    def weigh(self, compared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return compared, (1 + compared**2) ** -0.5

    def cost(self, compared: np.ndarray) -> np.ndarray:
        """Logarithmic, so that an outlier in one bin cannot outvote the rest."""
        return np.nan_to_num(np.log1p(compared**2).sum(-1), nan=np.inf, posinf=np.inf)

    def noise(self, sets: int) -> float:
        return _QUANTILE_NOISE * np.sqrt(2 * len(self._target) / (sets * self._observed.shape[1]))

    def improves(self, before: float, after: float) -> bool:
        return after < (1 - _WORTHWHILE_SHARE) * before - _LEAST_GAIN

    def rival_cost(self, best: float) -> float:
        """Twice the best, plus what sampling noise can leave."""
        return 2 * best + _QUANTILE_NOISE**2 * len(self._target) / self._observed.shape[1]


class MeanCurve(AbstractSketch):
    """Each cell's mean, and each column's noise. The cost is that of a normal likelihood."""

    least_sets = 2

    def __init__(self, observed: Float[np.ndarray, "columns rows"]) -> None:
        self._observed = observed
        self.move = _MOVE * np.sqrt(self._observed.size)

    def compare(self, stacks: Stacks) -> Float[np.ndarray, "points k"]:
        errors = (stacks.mean(1) - self._observed).reshape(len(stacks), -1)
        noise = np.sqrt(stacks.var(1, ddof=1).mean(-1))
        return np.hstack([errors, np.log(noise + 1e-30)])

    def _parts(self, compared: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The errors; each column's typical one; and how far the noise is from that, in logs."""
        errors, noises = np.split(compared, [self._observed.size], axis=-1)
        errors = errors.reshape(*errors.shape[:-1], *self._observed.shape)
        sizes = np.sqrt(np.mean(errors**2, axis=-1)) + 1e-30
        return errors, sizes, noises - np.log(sizes)

    def weigh(self, compared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors, sizes, gaps = self._parts(compared)
        rows = errors.shape[1]
        # Least squares on the logarithm of a huge gap would outweigh the mean.
        noise = _NOISE_WEIGHT * np.sqrt(rows / (1 + gaps**2))
        return np.append(errors, gaps), np.append(np.repeat(1 / sizes, rows), noise)

    def cost(self, compared: np.ndarray) -> np.ndarray:
        errors, sizes, gaps = self._parts(compared)
        each = 2 * np.log(sizes) + _NOISE_WEIGHT**2 * np.log1p(gaps**2)
        return np.nan_to_num(errors.shape[-1] * each.sum(-1), nan=np.inf, posinf=np.inf)

    def noise(self, sets: int) -> float:
        return np.sqrt(2 * self._observed.size / sets)

    def improves(self, before: float, after: float) -> bool:
        return after < before - 0.5

    def rival_cost(self, best: float) -> float:
        """Well past any likelihood ratio's cut, since the simulations' own noise is in the cost."""
        return best + _RIVAL_MARGIN + self._observed.size / _CELLS_PER_MARGIN
