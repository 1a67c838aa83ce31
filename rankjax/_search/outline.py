"""The region's shadow on a pair of parameters, from the probes that have been made.

Each probe has a linear model of the test around it, whose least value over the other parameters has
a closed form. The models are blended, each weighted by how short a step takes its probe to the
place, and shifted so that it gives its probe's own excess. That needs no simulation, and is smooth.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .local_model import Linear
from .probe import Probe
from .search import Search

_RESOLUTION = 120
# Features saturate beyond this excess, and so many of the probes nearest the edge are enough.
_LARGEST_EXCESS = 6.0
_MOST_PROBES = 150
# A weight falls with this power of the squared step, which is softened by so much, in radii.
_POWER = 2.5
_SOFTENING = 0.15
# The grid spans the accepted probes and the centres' ellipses, and this share more on each side.
_MARGIN = 0.45
# No model is trusted more than so many radii from its probe.
_REACH = 2.0
# A rejected probe's model can promise a region that is not there. So what the accepted ones alone
# would draw is widened by at most this factor.
_BEYOND_INNER = 1.15
# The grid is about so many radii across.
_RADII_ACROSS = 4
# An edge of the simulator's is drawn if so little of it depends on the other parameters.
_ELSEWHERE = 0.05


class Shadow(NamedTuple):
    """The test accepts some theta where the size is at most 1."""

    xs: Float[np.ndarray, " columns"]
    ys: Float[np.ndarray, " rows"]
    sizes: Float[np.ndarray, "rows columns"]


class Outline:
    def __init__(self, search: Search, centres: list[Probe]) -> None:
        self.chart = chart = search.chart
        self._edges = search.edges
        near = [x for x in search.probes if x.excess[0] < _LARGEST_EXCESS and x not in centres]
        near.sort(key=lambda probe: abs(probe.excess[0] - 1))
        self._probes = [*(x for x in centres if not x.failed), *near[:_MOST_PROBES]]
        self._inner = [x for x in self._probes if x.accepted[0] or x in centres]
        self._models = [search.outline(probe, 0) for probe in self._probes]
        radii = [np.linalg.norm(search.frame(x, 0), axis=1) for x in centres]
        tips = [x.u + sign * r for x, r in zip(centres, radii, strict=True) for sign in (-1, 1)]
        us = np.array([*tips, *(probe.u for probe in search.accepted(0))])
        margin = _MARGIN * np.maximum(np.ptp(us, axis=0), chart.step)
        ends = np.clip([us.min(0) - margin, us.max(0) + margin], chart.lower, chart.upper)
        self._axes = np.linspace(ends[0], ends[1], _RESOLUTION)

    def _profiled(
        self, probe: Probe, model: Linear, pair: list[int], places: Float[np.ndarray, "points 2"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The model's least excess at each place, and the squared step that attains it."""
        others = np.delete(model.slopes, pair, axis=1)
        moved = (places - probe.u[pair]) @ model.slopes[:, pair].T
        left = model.errors - moved
        left -= left @ (others @ np.linalg.pinv(others)).T
        shift = probe.excess[0] - model.errors @ model.errors
        steps = np.sum((model.errors - left) ** 2, axis=1)
        # Along a flat direction a step changes no error, and still leaves the probe behind.
        radii = np.ptp(self._axes, axis=0)[pair] / _RADII_ACROSS
        flat = np.sum(((places - probe.u[pair]) / radii) ** 2, axis=1)
        return np.sum(left**2, axis=1) + shift, steps + flat

    def shadow(self, i: int, j: int) -> Shadow:
        places = np.stack(np.meshgrid(self._axes[:, i], self._axes[:, j]), axis=-1).reshape(-1, 2)
        # Blends of all the models, and of those that are inside the region.
        totals, weights = np.zeros((2, 2, len(places)))
        nearest = np.full(len(places), np.inf)
        for probe, model in zip(self._probes, self._models, strict=True):
            excess, step = self._profiled(probe, model, [i, j], places)
            weight = np.outer([1, probe in self._inner], (step + _SOFTENING) ** -_POWER)
            totals += weight * np.sqrt(np.clip(excess, 0, _LARGEST_EXCESS))
            weights += weight
            nearest = np.minimum(nearest, step)
        blend, inner = totals / np.maximum(weights, 1e-300)
        sizes = np.max([blend, inner / _BEYOND_INNER, np.sqrt(nearest) / _REACH], axis=0)
        sizes = np.minimum(sizes, _LARGEST_EXCESS).reshape(_RESOLUTION, -1)
        xs = self.chart.to_x(self._axes)
        for normal, limit in zip(self._edges.normals, self._edges.limits, strict=True):
            reaches = np.abs(normal) * np.ptp(xs, axis=0)
            if np.delete(reaches, [i, j]).sum() < _ELSEWHERE * reaches.sum():
                others = np.delete(normal * xs[_RESOLUTION // 2], [i, j]).sum()
                beyond = normal[i] * xs[:, i] + normal[j] * xs[:, j, None] + others - limit
                steps = np.hypot(*np.gradient(beyond)) + 1e-300
                sizes = np.maximum(sizes, 1 + beyond / steps / _RESOLUTION)
        return Shadow(xs[:, i], xs[:, j], sizes)
