"""Accepted points from all over a region."""

import itertools

import numpy as np

from .ends import find_ends
from .pieces import Pieces
from .search import Search, Target

# Steps of this share of the region's radius are accepted about half the time.
_STEP = 0.6
# A step then grows after a success and shrinks after a failure, up to the region's diameter.
_GROWTH = 1.1
_SHRINKAGE = 0.95
_LONGEST_STEP = 2
# A whole number is shaken by this much, so that about one step in five changes it.
_LATTICE_SHAKE = 0.4
_FILL = 300
_FILL_PER_PARAMETER = 150
# Up to this many parameters, each pair's projection is also searched along its diagonals. Beyond it
# no cloud can fill a region, and more points add little to the extremes.
_MOST_FILLED = 6


def wander(search: Search, probes: int) -> None:
    """Adds random steps from accepted points to the pool, most often from the outermost."""
    chart = search.chart
    rng = search.rng
    accepted = search.accepted(0)
    length = _STEP
    for _ in range(probes):
        if not (accepted and search.affords()):
            return
        parent = accepted[rng.integers(len(accepted))]
        if rng.random() < 0.5:
            points = np.array([probe.u for probe in accepted])
            direction = rng.standard_normal(chart.size) / (points.std(0) + 1e-300)
            parent = accepted[np.argmax((points - points[0]) @ direction)]
        frame = search.frame(parent, 0)
        step = length * frame @ rng.standard_normal(chart.size) / np.sqrt(chart.size)
        step += chart.step * rng.normal(0, _LATTICE_SHAKE, chart.size)
        trial = search.probe(chart.snap(parent.u + step))
        accepted += [trial] if trial.accepted[0] else []
        length = min(length * (_GROWTH if trial.accepted[0] else _SHRINKAGE), _LONGEST_STEP)


def _along(direction: np.ndarray) -> Target:
    return Target(0, lambda us: us @ direction, lambda u: direction)


def outline(pieces: Pieces, *, fill: bool) -> None:
    """Adds the region's extremes to the pool and, with `fill`, points between them."""
    search = pieces.search
    size = search.chart.size
    find_ends(pieces, [_along(axis) for axis in np.eye(size)], attain=True)
    if not (fill and search.accepted(0)):
        return
    widths = np.ptp([probe.u for probe in search.accepted(0)], axis=0)
    pairs = itertools.combinations(np.diag(1 / np.where(widths > 0, widths, 1)), 2)
    diagonals = [_along(a + sign * b) for a, b in pairs for sign in (1, -1)]
    find_ends(pieces, diagonals if size <= _MOST_FILLED else [], attain=True)
    wander(search, _FILL + _FILL_PER_PARAMETER * min(size, _MOST_FILLED))
