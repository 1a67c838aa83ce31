"""Rough descriptions of a data set, by which a start is matched to the observed one.

Unlike a rank, a sketch still slopes far from the data. A start may use the data freely.
"""

import abc
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from .._data.checks import median_deviation

# Data sets that did not fail. A summary is one row.
Stack = Float[np.ndarray, "sets columns rows"]

MOST_RELATED_COLUMNS = 32
_BINS = 10
_MOST_TRACED_COLUMNS = 3
# The simulations' noise is drawn towards the size of the errors with this weight. It is low, so
# that it moves only the parameters that the mean leaves free.
_NOISE_WEIGHT = 0.5


class AbstractSketch(abc.ABC):
    """Gauss-Newton lowers `cost`, by least squares on the errors that `weigh` gives."""

    # How far a difference step should move the weighted errors.
    move: float

    @abc.abstractmethod
    def compare(self, stacks: Iterable[Stack]) -> Float[np.ndarray, "points k"]:
        """The simulations at each point beside the data; NaN where there are none."""

    @abc.abstractmethod
    def weigh(self, compared: Float[np.ndarray, " k"]) -> tuple[np.ndarray, np.ndarray]:
        """The errors, and their weights."""

    @abc.abstractmethod
    def cost(self, compared: Float[np.ndarray, " k"]) -> float:
        """Infinite for NaN."""

    @abc.abstractmethod
    def improves(self, before: float, after: float) -> bool:
        """Whether a fall in the cost is worth another step."""

    @abc.abstractmethod
    def rival_cost(self, best: float) -> float:
        """Starts that cost more than this are a last resort."""


class Quantiles(AbstractSketch):
    """Each column's quantiles, and how the columns move together, in the data's own spread."""

    move = 0.3

    def __init__(self, observed: Stack) -> None:
        self._observed = observed
        self._centre, self._scale = median_deviation(observed[0].T)
        self._target = np.empty(0)
        self._line_noise = 0.0

    def _calibrate(self, stacks: list[Stack]) -> None:
        """A column with no spread borrows that of the nearer simulations."""
        stacks = [stack for stack in stacks if len(stack)]
        spreads = np.array([stack.std(axis=(0, 2)) for stack in stacks] or [self._scale])
        borrowed = np.array([np.quantile(s[s > 0], 0.3) if s.any() else 1 for s in spreads.T])
        near = np.where(self._centre != 0, np.minimum(borrowed, np.abs(self._centre)), borrowed)
        self._scale = np.where(self._scale > 0, self._scale, near)
        self._target = self._describe(self._observed)

    def _describe(self, stack: Stack) -> np.ndarray:
        z = np.clip((stack - self._centre[:, None]) / self._scale[:, None], -1e30, 1e30)
        _, columns, rows = z.shape
        edges = np.unique(np.arange(_BINS) * rows // _BINS)
        counts = np.diff(edges, append=rows)

        def binned(ordered: np.ndarray) -> np.ndarray:
            return (np.add.reduceat(ordered, edges, axis=-1) / counts).mean(0)

        bins = binned(np.sort(z, axis=-1))
        parts = [bins]
        if rows > 1:
            inner = len(edges) // 5
            parts.append(2 * np.log(bins[:, -1 - inner] - bins[:, inner] + 1e-3))
        if rows > 2 and 1 < columns <= MOST_RELATED_COLUMNS:
            centred = z - z.mean(-1, keepdims=True)
            covariance = np.einsum("sir,sjr->ij", centred, centred) / (len(z) * rows)
            deviations = np.sqrt(np.diag(covariance) + 1e-6)
            correlation = covariance / np.outer(deviations, deviations)
            parts.append(3 * correlation[np.triu_indices(columns, 1)])
            parts.append(np.log(np.diag(np.linalg.inv(correlation + 1e-6 * np.eye(columns)))))
            parts.append(self._line(centred))
            # Each column along each other one traces a regression curve, whatever its shape.
            for j in range(columns if columns <= _MOST_TRACED_COLUMNS else 0):
                along = np.take_along_axis(z, np.argsort(z[:, j : j + 1], axis=-1), axis=-1)
                if len(np.unique(self._observed[0, j])) == rows:  # else the rows' order would show
                    parts.append(np.delete(binned(along), j, axis=0))
        return np.concatenate([part.ravel() for part in parts])

    def _line(self, centred: Stack) -> np.ndarray:
        """The last column's regression on the others. Where its noise is tiny, nothing else shows
        the slopes finely enough."""
        table = centred.transpose(0, 2, 1).reshape(-1, centred.shape[1])
        slopes = np.linalg.lstsq(table[:, :-1], table[:, -1], rcond=1e-4)[0]
        noise = np.std(table[:, -1] - table[:, :-1] @ slopes) + 1e-9
        # The observed data set is the first to be described.
        self._line_noise = self._line_noise or noise
        return np.append(slopes / self._line_noise, np.log(noise))

    def compare(self, stacks: Iterable[Stack]) -> Float[np.ndarray, "points k"]:
        if not self._target.size:
            stacks = stacks if self._scale.all() else list(stacks)
            self._calibrate(stacks if isinstance(stacks, list) else [])
        failed = self._target * np.nan
        return np.array([self._describe(s) if len(s) else failed for s in stacks]) - self._target

    def weigh(self, compared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return compared, (1 + compared**2) ** -0.5

    def cost(self, compared: np.ndarray) -> float:
        """Logarithmic, so that an outlier in one bin cannot outvote the rest."""
        return float(np.nan_to_num(np.log1p(compared**2).sum(), nan=np.inf, posinf=np.inf))

    def improves(self, before: float, after: float) -> bool:
        return after < 0.98 * before - 1e-4

    def rival_cost(self, best: float) -> float:
        """Twice the best, plus what sampling noise can leave."""
        return 2 * best + 4 * len(self._target) / self._observed.shape[2]


class MeanCurve(AbstractSketch):
    """Each cell's mean, and each column's noise. The cost is that of a normal likelihood."""

    def __init__(self, observed: Stack) -> None:
        self._observed = observed[0]
        self.move = 0.3 * np.sqrt(self._observed.size)

    def _compare(self, stack: Stack) -> np.ndarray:
        if len(stack) < 2:
            return np.full(self._observed.size + len(self._observed), np.nan)
        noise = np.sqrt(stack.var(0, ddof=1).mean(1))
        return np.append(stack.mean(0) - self._observed, np.log(noise + 1e-30))

    def compare(self, stacks: Iterable[Stack]) -> Float[np.ndarray, "points k"]:
        return np.array([self._compare(stack) for stack in stacks])

    def _parts(self, compared: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The errors; each column's typical one; and how far the noise is from that, in logs."""
        errors = compared[: self._observed.size].reshape(self._observed.shape)
        sizes = np.sqrt(np.mean(errors**2, axis=1)) + 1e-30
        return errors, sizes, compared[errors.size :] - np.log(sizes)

    def weigh(self, compared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors, sizes, gaps = self._parts(compared)
        rows = errors.shape[1]
        # Least squares on the logarithm of a huge gap would outweigh the mean.
        noise = _NOISE_WEIGHT * np.sqrt(rows / (1 + gaps**2))
        return np.append(errors, gaps), np.append(np.repeat(1 / sizes, rows), noise)

    def cost(self, compared: np.ndarray) -> float:
        errors, sizes, gaps = self._parts(compared)
        total = errors.shape[1] * np.sum(2 * np.log(sizes) + _NOISE_WEIGHT**2 * np.log1p(gaps**2))
        return float(np.nan_to_num(total, nan=np.inf, posinf=np.inf))

    def improves(self, before: float, after: float) -> bool:
        return after < before - 0.5

    def rival_cost(self, best: float) -> float:
        """Well past any likelihood ratio's cut, since the simulations' own noise is in the cost."""
        return best + 20 + self._observed.size / 20
