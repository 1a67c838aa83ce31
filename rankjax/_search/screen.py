"""Starts in every piece of the region: thetas whose simulations match a sketch of the data.

Points from all over the bounds are sketched, densely for one or two parameters. Each one that
beats its neighbours goes downhill. The next round looks around each new optimum that fits, at
every distance and at its mirror images, and over the bounds again if there were several. Rounds go
on while such optima appear.
"""

import itertools

import numpy as np

from .._space.chart import Chart
from .gauss_newton import Start, descend
from .sketcher import Sketcher

# The points over the bounds in one round, and the most descents from them.
DENSE_PARAMETERS = 2
_DENSE_POINTS = 1024
_DENSE_DESCENTS = 48
_POINTS_PER_PARAMETER = 64
_LEAST_DESCENTS = 4
_DESCENTS_PER_PARAMETER = 3
_MOST_DESCENTS = 24
# A point only has to beat its neighbours, which takes this share of a sketch's data sets.
_SCREENING_SETS = 0.25
# Its neighbours are about so many nearest points, for one parameter and for more.
_NEIGHBOURS = (3, 12)
_MOST_ROUNDS = 6
_TWIN_SHARE = 0.25
# An optimum is no accident of the sketch's noise if this share of the descents, and so many, met.
_POPULAR_SHARE = 0.05
_LEAST_VOTES = 3
# Two optima may be twins. So many suggest that there are more.
_CROWD = 3
# A round looks around so many of the optima, with this share of its points in all.
_MOST_REVISITED = 4
_NEARBY_SHARE = 0.25
# Those points lie from this share of the range away, to the whole of it.
_NEAREST = 1e-4
# The share of what a search may still spend that a round's points may take.
_POINTS_SHARE = 0.3
# A descent usually takes about so many steps.
_USUAL_STEPS = 10


def default_starts(parameters: int) -> int:
    return min(_LEAST_DESCENTS + _DESCENTS_PER_PARAMETER * parameters, _MOST_DESCENTS)


def _mirrors(chart: Chart, u: np.ndarray) -> np.ndarray:
    """u with two like parameters swapped, or one negated: where a symmetry would put a twin."""
    points = [u]
    for i, j in itertools.combinations(range(chart.size), 2):
        if chart.closed[i] and np.array_equal(chart.stated[:, i], chart.stated[:, j]):
            points.append(u.copy())
            points[-1][[i, j]] = u[[j, i]]
    # Labels that swap also turn a share into its complement.
    shares = (chart.low >= 0) & np.isclose(chart.low + chart.high, 1)
    if shares.any():
        xs = chart.to_x(np.array(points))
        points += list(chart.to_u(np.where(shares, np.clip(1 - xs, chart.low, chart.high), xs))[1:])
    # Not an open parameter, which may be a scale that the user takes to be positive.
    signed = chart.closed & ~chart.log & (chart.lower < -np.abs(u))
    flips = u * (1 - 2 * np.eye(chart.size)[signed])
    return chart.snap(np.vstack([*points, flips])[1:])


def _local_minima(points: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The indices of the points with no better neighbour, the best first."""
    count, size = points.shape
    order = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
    # Distances are in ranks, since the points are spread on several scales at once.
    radius = count * (_NEIGHBOURS[size > 1] / count) ** (1 / size) / 2
    beaten = np.tri(len(order), k=-1, dtype=bool)
    for column in points.T:
        ranks = np.searchsorted(np.sort(column), column[order]).astype(np.int16)
        beaten &= np.abs(ranks[:, None] - ranks) <= int(radius)
    return order[~beaten.any(1)]


class Screen:
    """`found` holds the distinct local optima so far, the best first."""

    def __init__(self, sketcher: Sketcher, rng: np.random.Generator) -> None:
        self.sketcher = sketcher
        self.chart = chart = sketcher.chart
        self.rng = rng
        self.found: list[Start] = []
        self._points = np.empty((0, chart.size))
        self._costs = np.empty(0)
        self._stop = np.inf
        # The thetas of the stored curves, the closest to the data first.
        self._hints = np.empty((0, chart.size))
        if (curves := sketcher.learned.curves) is not None:
            closest = np.argsort(curves.errors(sketcher.observed))
            self._hints = chart.snap(chart.to_u(curves.thetas[closest].astype(float)))

    @property
    def plausible(self) -> list[Start]:
        """The optima that fit about as well as the best."""
        rival_cost = self.sketcher.sketch.rival_cost
        return [start for start in self.found if start.cost <= rival_cost(self.found[0].cost)]

    @property
    def votes_for_best(self) -> int:
        """How many descents did as well as the best. Under misfit they stall before they meet."""
        improves = self.sketcher.sketch.improves
        return sum(x.votes for x in self.found if not improves(x.cost, self.found[0].cost))

    @property
    def long_shots(self) -> list[Start]:
        """Worse optima that draw many descents. A sketch is not the test, which may accept them."""
        least = max(_POPULAR_SHARE * sum(start.votes for start in self.found), _LEAST_VOTES)
        return [start for start in self.found[len(self.plausible) :] if start.votes >= least]

    @property
    def unfollowed(self) -> np.ndarray:
        """Screened points that fit as they are, if a budget may have left their pieces unfound."""
        if not (self.is_cut_short and self.found):
            return self._points[:0]
        return self._points[self._costs <= self.sketcher.sketch.rival_cost(self.found[0].cost)]

    def cost_of(self, start: Start) -> float:
        """Its own, or what it was screened at; and minus infinity if it has neither."""
        if np.isfinite(start.cost):
            return start.cost
        return float(self._costs.max(where=(self._points == start.u).all(1), initial=-np.inf))

    @property
    def crowd(self) -> np.ndarray:
        """The plausible optima, if they are so many that a screen cut short has missed others."""
        us = np.array([start.u for start in self.plausible])
        is_crowd = len(us) >= _CROWD and self.is_cut_short and self.chart.size <= DENSE_PARAMETERS
        return us if is_crowd else self._points[:0]

    @property
    def screened(self) -> int:
        return len(self._points)

    @property
    def is_thin(self) -> bool:
        """Whether the bounds were screened, but with fewer points than one whole round has."""
        return 0 < self.screened < self._round_points

    @property
    def _round_points(self) -> int:
        size = self.chart.size
        if size <= DENSE_PARAMETERS:
            return _DENSE_POINTS
        return min(_POINTS_PER_PARAMETER * size, _DENSE_POINTS)

    @property
    def is_cut_short(self) -> bool:
        """Whether a budget left the last search no room for another descent."""
        return self._left < self._descent_cost

    @property
    def _descent_cost(self) -> int:
        return _USUAL_STEPS * (self.chart.size + 2) * self.sketcher.sets

    @property
    def _left(self) -> float:
        return self._stop - self.sketcher.simulations

    def _descend(self, points: np.ndarray) -> None:
        count = int(max(min(len(points), self._left / self._descent_cost), not self.found))
        allowance = max(self._left, self._descent_cost)
        self.found = descend(self.sketcher, points[:count], self.found, allowance)

    def _promising(self, points: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` of the points that beat all their neighbours so far."""
        sketcher = self.sketcher
        sets = max(round(_SCREENING_SETS * sketcher.sets), sketcher.sketch.least_sets)
        points = points[: int(min(len(points), max(_POINTS_SHARE * self._left / sets, 0)))]
        if not len(points):
            return points
        known = len(self._points)
        self._points = np.vstack([self._points, points])
        self._costs = np.append(self._costs, sketcher.costs(points, sets))
        minima = _local_minima(self._points, self._costs)
        return self._points[minima[minima >= known][:count]]

    def _around(self, starts: list[Start], count: int) -> np.ndarray:
        chart = self.chart
        centres = np.resize([start.u for start in starts], (count, chart.size))
        lengths = chart.closed * chart.span * _NEAREST ** self.rng.random((count, 1))
        return chart.snap(centres + lengths * self.rng.uniform(-1, 1, centres.shape))

    def _mirror(self, starts: list[Start], count: int) -> None:
        """A twin is as likely to hold the truth, so even a spent allowance pays for one try."""
        points = np.vstack([_mirrors(self.chart, start.u) for start in starts])
        if starts[0].u is self.found[0].u:
            self._stop += max(len(points) * self.sketcher.sets + self._descent_cost - self._left, 0)
        points = points[: int(min(len(points), max(self._left / self.sketcher.sets, 0)))]
        costs = self.sketcher.costs(points)
        # A mirror image that is no better than most points is no twin.
        usual = (
            np.quantile(self._costs, _TWIN_SHARE, method="lower") if self._costs.size else np.inf
        )
        self._descend(points[np.argsort(costs)[: min(count, np.sum(costs < usual))]])

    def search(self, descents: int | None = None) -> None:
        """Adds to what is found. A later call tries other points."""
        chart = self.chart
        self._stop = self.sketcher.simulations + self.sketcher.allowance
        is_dense = chart.size <= DENSE_PARAMETERS
        count = int(max(min(self._round_points, _POINTS_SHARE * self._left), 1))
        few = descents or default_starts(chart.size)
        hints, self._hints = np.split(self._hints, [few])
        self._descend(hints)
        old: list[Start] = []
        is_wide = True
        for _ in range(_MOST_ROUNDS):
            if is_wide:
                points = chart.scatter(count, self.rng)
                if not len(self._points):  # a regression saturates everywhere but in the middle
                    points[0] = chart.middle
                self._descend(self._promising(points, max(few, _DENSE_DESCENTS * is_dense)))
            new = [x for x in self.plausible if not any(x.u is other.u for other in old)]
            if not new:
                return
            is_wide = is_dense and len(self.plausible) > 1
            old += new
            revisited = new[:_MOST_REVISITED]
            self._mirror(revisited, few // 2)
            if is_dense:
                nearby = self._around(revisited, int(_NEARBY_SHARE * count) + 1)
                self._descend(self._promising(nearby, few))
