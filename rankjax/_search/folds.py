"""The parameters along which a thin screen may have missed a piece of the region.

A few points find the region where the simulations move steadily with theta. Where they wind about,
as a wave's do with its frequency, or where a ridge parts two optima, more pieces may lie between
the points. No end is then settled along those parameters.
"""

import numpy as np
from jaxtyping import Bool

from .probe import Probe
from .screen import DENSE_PARAMETERS
from .search import Search

# The simulations are sketched at these shares of the way to the further bound. They wind if their
# path is this many times as long as its reach: about 1 if straight, up to 2.4 for an epidemic, and
# 3 to 5 for a wave.
_TO_THE_BOUND = np.array([0, 0.15, 0.32, 0.52, 0.71, 0.93])
_WINDING = 2.8
# Shares of the way to another optimum. They are uneven, so that evenly spaced pieces do not pass
# for one.
ON_THE_WAY = (0.62, 0.27)
# So many optima are looked at. A ridge counts if it is this many times the range of plausible
# costs, which the sketch's noise seldom reaches.
_MOST_OPTIMA = 8
_HIGH_RIDGE = 2.0
# An optimum lies along a parameter if it is so many of the region's radii away in it.
_APART = 3.0


def _winds(search: Search, u: np.ndarray, index: int) -> bool:
    chart = search.chart
    sketcher = search.sketcher
    bounds = chart.lower[index], chart.upper[index]
    points = np.tile(u, (len(_TO_THE_BOUND), 1))
    points[:, index] += _TO_THE_BOUND * max((bound - u[index] for bound in bounds), key=abs)
    compared = [x for x in sketcher.compare(chart.snap(points)) if x is not None]
    if len(compared) < len(points):
        return False
    path = np.array([np.multiply(*sketcher.sketch.weigh(x)) for x in compared])
    length = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
    return bool(length > _WINDING * np.linalg.norm(path - path[0], axis=1).max())


def _across_ridges(search: Search, estimate: Probe) -> Bool[np.ndarray, " p"]:
    sketcher = search.sketcher
    found = search.screen.found[:_MOST_OPTIMA]
    radii = np.linalg.norm(search.frame(estimate, 0), axis=1)
    height = _HIGH_RIDGE * (sketcher.sketch.rival_cost(found[0].cost) - found[0].cost)
    parted = np.zeros(search.chart.size, bool)
    for optimum in found:
        step = optimum.u - estimate.u
        apart = np.abs(step) > _APART * radii
        if np.any(apart & ~parted):
            points = search.chart.snap(estimate.u + np.outer([0, *ON_THE_WAY], step))
            here, *between = sketcher.costs(points)
            parted |= apart & any(max(here, optimum.cost) + height < x < np.inf for x in between)
    return parted


def find_folds(search: Search, estimate: Probe) -> Bool[np.ndarray, " p"]:
    chart = search.chart
    folded = np.zeros(chart.size, bool)
    if not (search.screen.is_thin and search.screen.found):
        return folded
    # With more parameters, other optima are mostly swapped labels, which the screen looks for.
    if chart.size <= DENSE_PARAMETERS:
        folded |= _across_ridges(search, estimate)
    for index in np.flatnonzero(chart.closed & ~folded).tolist():
        folded[index] = _winds(search, estimate.u, index)
    return folded
