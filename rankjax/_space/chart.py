"""The coordinates in which searches move: logarithms where a bound spans orders of magnitude."""

from typing import Any

import numpy as np

from .._core import limits
from .parameters import Parameters

_LOG_RATIO = 50
# A bound at 0 gets log(theta + this share of its range), so that 0 itself is within reach.
_LOG_OFFSET = 1e-3
# An infinite end is searched this many times as far as the start or the data reach.
_FAR = 1e6
# In `solve`, a weak pull towards the start settles what the matrix leaves open. Crossing the
# bounds, or moving a logarithm this far, costs this share of the target's length, if it is not far.
_LOG_REACH = 3
_PULL = 0.1
_FAR_SQUARE = 100


class Chart:
    """A finite box of points u, in float64. `moving` marks the parameters that are not held."""

    def __init__(self, theta: Parameters, data: Any, guided: bool, moving: Any = True) -> None:
        limits.check_limit(
            "The number of parameters",
            theta.size,
            limits.search_parameters(guided),
            "For a network, use `fit` with `statistic=rj.MMD()`, then search over a few knobs.",
        )
        self.theta = theta
        self.size = theta.size
        x = theta.host_vector()
        low = np.full_like(x, -np.inf)
        high = np.full_like(x, np.inf)
        self.step = np.zeros_like(x)
        if theta.bounds is not None:
            low = theta.bounds.low
            high = theta.bounds.high
            self.step = theta.bounds.step
        self.stated = np.stack([low, high])
        self.closed = np.isfinite(low) & np.isfinite(high)
        self._start = np.clip(x, low, high)
        size = max(1, float(np.abs(np.nan_to_num(np.asarray(data))).max()))
        far = _FAR * np.maximum(np.abs(x), size)
        self.log = (low >= 0) & (high >= _LOG_RATIO * low) & (self.step == 0)
        unit = np.where(np.isfinite(high), high, np.where(x > 0, x, 1))
        self.offset = np.where(self.log & (low == 0), np.minimum(_LOG_OFFSET * unit, size), 0)
        self.low = np.where(moving, np.where(np.isfinite(low), low, -far), x)
        self.high = np.where(moving, np.where(np.isfinite(high), high, far), x)
        self.lower, self.upper = self.to_u(self.low), self.to_u(self.high)
        self.moving = self.upper > self.lower
        self.span = np.where(self.moving, self.upper - self.lower, 1)
        # The least magnitude that is sought apart from 0. Bounds may be far wider than the data.
        smallest = _LOG_OFFSET * np.minimum(self.high - self.low, size)
        self.smallest = np.where(self.step > 0, self.step, np.where(self.moving, smallest, 1))

    @property
    def start(self) -> np.ndarray:
        """The point of its own theta."""
        return self.snap(self.to_u(self._start))

    @property
    def middle(self) -> np.ndarray:
        """The centre of the box. A parameter with an open end stays at its start."""
        return self.snap(np.where(self.closed, (self.lower + self.upper) / 2, self.start))

    def to_u(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.log, np.log(np.where(self.log, x + self.offset, 1)), x)

    def to_x(self, u: np.ndarray) -> np.ndarray:
        x = np.where(self.log, np.exp(u * self.log) - self.offset, u)
        return np.where(u <= self.lower, self.low, np.where(u >= self.upper, self.high, x))

    def slope(self, u: np.ndarray) -> np.ndarray:
        """dx/du."""
        return np.exp(u * self.log)

    def snap(self, u: np.ndarray) -> np.ndarray:
        """The nearest point of the space."""
        u = np.clip(u, self.lower, self.upper)
        if not self.step.any():
            return u
        step = np.where(self.step > 0, self.step, 1)
        return np.where(self.step > 0, self.lower + step * np.round((u - self.lower) / step), u)

    def on_edge(self, u: np.ndarray) -> np.ndarray:
        return self.moving & ((u <= self.lower) | (u >= self.upper))

    def scatter(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A Latin hypercube. An entry is spread evenly in theta, or in its order of magnitude.

        A parameter with an open end stays at its start.
        """
        strata = rng.permuted(np.tile(np.arange(count), (self.size, 1)), axis=1).T
        shares = (strata + rng.random(strata.shape)) / count
        even = self.low + shares * (self.high - self.low)
        unit = np.where(self.log, self.low + self.offset, self.smallest)
        least, most = np.arcsinh(self.low / unit), np.arcsinh(self.high / unit)
        magnitudes = unit * np.sinh(least + shares * (most - least))
        # Each way has every other stratum, so that it leaves no gaps. A point takes the same way
        # in all its entries or in some, by turns.
        ways = np.where(strata[:, :1] % 4 < 2, strata[:, :1], strata) % 2
        points = self.to_u(np.clip(np.where(ways, even, magnitudes), self.low, self.high))
        return self.snap(np.where(self.closed, points, self.to_u(self._start)))

    def solve(self, u: np.ndarray, matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The point u + d of the space for which `matrix` d is closest to `target`."""
        reach = np.where(self.log, np.minimum(self.span, _LOG_REACH), self.span)
        pull = np.diag(_PULL * np.sqrt(min(target @ target, _FAR_SQUARE) + 1e-6) / reach)
        matrix = np.vstack([matrix, pull])
        target = np.append(target, np.zeros(self.size))
        scale = np.linalg.norm(matrix, axis=0)
        free = self.moving.copy()
        point = u.copy()
        while free.any():
            rest = target - matrix[:, ~free] @ (point - u)[~free]
            step = np.linalg.lstsq(matrix[:, free] / scale[free], rest)[0] / scale[free]
            point[free] = u[free] + step
            snapped = self.snap(point)
            # Fix the entry that is furthest out of the space, and let the others make up for it.
            errors = np.abs(snapped - point) * scale
            if not errors.any():
                break
            worst = np.argmax(errors)
            point[worst] = snapped[worst]
            free[worst] = False
        return self.snap(point)
