"""Intervals: projections of an aimed test's region."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from .._core.arrays import float_dtype
from .._core.digits import number
from .._core.limits import precision_error
from .ends import End, find_ends
from .pieces import Pieces

# An interval narrower than this many rounding steps is mostly rounding.
_LEAST_RESOLVED = 16


@dataclasses.dataclass(frozen=True)
class Interval:
    """Unpacks as `low, high`, and `value in interval` works.

    Attributes:
        level: The level that the test attains.
        low_at_bound, high_at_bound: Whether the bounds, and not the data, set that end.
        low_approximate, high_approximate: Whether the search ran out of simulations before it had
            settled that end, and moved it outward.
    """

    low: float
    high: float
    level: float
    low_at_bound: bool = False
    high_at_bound: bool = False
    low_approximate: bool = False
    high_approximate: bool = False

    @property
    def empty(self) -> bool:
        """Whether no parameter was accepted. The ends are then NaN."""
        return math.isnan(self.low)

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def at_bound(self) -> bool:
        return self.low_at_bound or self.high_at_bound

    @property
    def approximate(self) -> bool:
        return self.low_approximate or self.high_approximate

    def __str__(self) -> str:
        resolution = self.width / 2 if 0 < self.width < math.inf else None
        low, high = (number(end, resolution) for end in self)
        low += " (at a bound)" * self.low_at_bound + " (not settled)" * self.low_approximate
        high += " (at a bound)" * self.high_at_bound + " (not settled)" * self.high_approximate
        ends = "none" if self.empty else f"{low} to {high}"
        return f"{100 * self.level:.4g}% interval: {ends}"

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))

    def __contains__(self, value: float) -> bool:
        return bool(self.low <= value <= self.high)


def find_intervals(pieces: Pieces, count: int) -> list[Interval]:
    """For the first `count` quantities of the search."""
    search = pieces.search
    level = search.band.attained
    ends = find_ends(pieces, [search.target(index) for index in range(count)])
    _check_resolution(pieces)
    return [Interval(math.nan, math.nan, level) if x is None else _between(*x, level) for x in ends]


def _between(low: End, high: End, level: float) -> Interval:
    flags = low.met_bound, high.met_bound, low.approximate, high.approximate
    return Interval(low.value + 0.0, high.value, level, *flags)


def _check_resolution(pieces: Pieces) -> None:
    chart = pieces.search.chart
    accepted = [probe.u for probe in pieces.search.probes if probe.accepted.any()]
    if len(accepted) < 2 or any(chart.on_edge(u).any() for u in accepted):
        return
    x = chart.to_x(np.array(accepted))
    rounding = np.finfo(float_dtype()).eps * np.abs(x[0])
    for j in np.flatnonzero((np.ptp(x, axis=0) < _LEAST_RESOLVED * rounding) & (chart.step == 0)):
        if np.ptp(x[:, j]) > 0:
            name = chart.theta.names()[j]
            raise precision_error(f"The interval for {name}, near {x[0, j]:.9g}, is too narrow")
