"""The edges beyond which the simulator always fails, as it does where theta breaks a constraint.

Before a theta is probed, one simulation shows whether it lies beyond such an edge. If so, bisection
finds the edge on the way there, and then along each axis from just inside it. The plane through
those points is kept as a linear constraint, along which later steps slide. Where the edge curves,
the planes are measured again. Failures that set in gradually get no plane.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from .sketcher import Sketcher

# Bisection looks at so many points at a time, on a log scale from this share of the way.
_SECTIONS = 3
_ROUNDS = 7
_SHORTEST = 1e-6
# An edge is sharp if, of so many keys, half succeed on one side of it and none on the other.
_KEYS = np.arange(8)
# The axes are followed from this share of the step inside the edge.
_SETBACK = 0.02
# In the region's radii: points keep this far from a plane, and the plane is checked so far beyond.
_CLEARANCE = 0.002
_NEAR = 0.03
_FAR = 0.5
_MOST_REPEATS = 4
# In those radii, how far away a plane is still worth a probe.
_REACH = 3.0
# The planes curve on the chart, so a step to one goes this much further, and is brought back.
_OVERSHOOT = 1.5
# A constraint counts as parallel to those that are held if this little of it is left.
_PARALLEL = 1e-6


class Edges:
    """A theta x keeps to the planes if `normals @ x <= limits`."""

    def __init__(self, sketcher: Sketcher) -> None:
        self.sketcher = sketcher
        self.chart = sketcher.chart
        self.normals = np.empty((0, self.chart.size))
        self.limits = np.empty(0)

    def _beyond(self, us: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each point is beyond each plane, and the unit normals: both in the frame."""
        normals = (self.normals * self.chart.slope(us)[:, None]) @ frame
        lengths = np.linalg.norm(normals, axis=-1) + 1e-300
        distances = (self.chart.to_x(us) @ self.normals.T - self.limits) / lengths
        return distances, normals / lengths[..., None]

    def project(
        self, us: Float[np.ndarray, "points p"], frame: np.ndarray, held: np.ndarray | None = None
    ) -> Float[np.ndarray, "points p"]:
        """The nearest points in the frame that keep to the bounds, the integers and the planes.

        As far as it can, it keeps each one's place along the frame's unit vector `held`.
        """
        chart = self.chart
        extents = np.linalg.norm(frame, axis=1)
        axes = np.broadcast_to(frame / extents[:, None], (len(us), *frame.shape))
        each = np.arange(len(us))
        active = [] if held is None else [np.broadcast_to(held, us.shape)]
        # The worst constraint is met first, and then kept while the next is met.
        for _ in range(chart.size + 1):
            errors = (us - chart.snap(us)) / extents
            normals = axes
            if len(self.limits):
                beyond, planes = self._beyond(np.clip(us, chart.lower, chart.upper), frame)
                errors = np.hstack([errors, np.where(beyond > 0, beyond + _CLEARANCE, 0)])
                normals = np.hstack([axes, planes])
            worst = np.argmax(np.abs(errors), axis=1)
            if np.abs(errors).max() < _PARALLEL:
                break
            normal = normals[each, worst] * (errors[each, worst] != 0)[:, None]
            for other in active:
                normal = normal - other * np.sum(normal * other, axis=1, keepdims=True)
            length = np.linalg.norm(normal, axis=1, keepdims=True)
            length = np.where(length > _PARALLEL, length, np.inf)
            active.append(normal / length)
            us = us - (errors[each, worst][:, None] * normal / length**2) @ frame.T
        us = chart.snap(us)
        return us if held is None or not len(self.limits) else self.project(us, frame)

    def landings(self, u: np.ndarray, frame: np.ndarray) -> Float[np.ndarray, "planes p"]:
        """The nearest point on each plane that is within reach of u, and that u is not on."""
        (beyond,), (normals,) = self._beyond(u[None], frame)
        near = (beyond < -_NEAR) & (beyond > -_REACH)
        us = u - _OVERSHOOT * (beyond[:, None] * normals)[near] @ frame.T
        return self.project(us, frame) if near.any() else us

    def within(
        self, anchor: np.ndarray, propose: Callable[[], np.ndarray], frame: np.ndarray
    ) -> np.ndarray:
        """What is proposed, once the edges on the way from `anchor` are known."""
        u = propose()
        cost = 3 * len(_KEYS) + _SECTIONS * _ROUNDS * (self.chart.size + 1) + 2 * self.chart.size
        for _ in range(_MOST_REPEATS):
            if not self.sketcher.has_failed or self.sketcher.left() < 2 * cost:
                break
            inner = self._check(anchor, u, frame)
            if inner is not None:
                return inner
            u = propose()
        return u

    def _works(self, u: np.ndarray) -> bool:
        succeeds = self.sketcher.succeeds
        return bool(succeeds(u[None], _KEYS[:1]).any() or succeeds(u[None], _KEYS[1:]).any())

    def _check(self, anchor: np.ndarray, u: np.ndarray, frame: np.ndarray) -> np.ndarray | None:
        """A point to probe in place of u, or `None` if the planes have changed."""
        if not self._works(u):
            return self._measure(anchor, u, frame)
        (beyond,), (normals,) = self._beyond(u[None], frame)
        for index in np.flatnonzero(beyond > -_NEAR):
            outward = frame @ normals[index]
            near, far = self.chart.snap(u + np.outer([2 * _NEAR, _FAR], outward))
            if self._beyond(near[None], frame)[0][0, index] > _CLEARANCE and self._works(near):
                self.normals = np.delete(self.normals, index, axis=0)
                self.limits = np.delete(self.limits, index)
                if not self._works(far):
                    self._measure(near, far, frame)
                return None
        return u

    def _bisect(self, x: np.ndarray, steps: np.ndarray, key: np.ndarray) -> np.ndarray:
        """For steps from x that fail: the shares of them that last succeed, and that first fail."""
        ends = np.tile([np.log(_SHORTEST), 0], (len(steps), 1))
        for _ in range(_ROUNDS):
            logs = np.linspace(ends[:, 0], ends[:, 1], _SECTIONS + 2, axis=1)
            points = x + np.exp(logs[:, 1:-1, None]) * steps[:, None]
            works = self._succeeds(points.reshape(-1, len(x)), key).reshape(len(steps), -1)
            last = np.cumprod(works, axis=1).sum(1, keepdims=True)
            ends = np.take_along_axis(logs, last + np.arange(2), axis=1)
        return np.exp(ends)

    def _on_chart(self, xs: np.ndarray) -> np.ndarray:
        chart = self.chart
        return chart.snap(chart.to_u(np.clip(xs, chart.low, chart.high)))

    def _succeeds(self, xs: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self.sketcher.succeeds(self._on_chart(xs), keys)

    def _measure(self, anchor: np.ndarray, u: np.ndarray, frame: np.ndarray) -> np.ndarray | None:
        """Adds the plane between an anchor that works and a u that fails. Returns as `_check`."""
        chart = self.chart
        x = chart.to_x(anchor)
        step = chart.to_x(u) - x
        key = _KEYS[self._succeeds(x[None], _KEYS)[0]][:1]
        if not key.size:
            return u
        sides = x + self._bisect(x, step[None], key).T * step
        inside, outside = self._succeeds(sides, _KEYS).mean(1)
        if inside < 0.5 or outside:
            return u
        edge = self._on_chart(sides[0])
        if np.any(np.abs(self._beyond(edge[None], frame)[0]) < 2 * _CLEARANCE):
            return edge
        origin = np.clip(sides[0] - _SETBACK * step, chart.low, chart.high)
        lengths = np.maximum(np.linalg.norm(frame, axis=1) * chart.slope(edge), chart.step)
        steps = np.vstack([np.diag(lengths), -np.diag(lengths)])
        works, *others = self._succeeds(np.vstack([origin, origin + steps]), key)[:, 0]
        if not works or all(others):
            return edge
        fails = ~np.array(others)
        nearness = np.zeros(len(steps))
        nearness[fails] = 1 / self._bisect(origin, steps[fails], key)[:, 0]
        ahead, behind = np.split(nearness, 2)
        normal = np.where(ahead > behind, ahead, -behind) / lengths
        # A plane that the new edge lies beyond was a tangent to a part that curves away.
        kept = self.normals @ sides[0] <= self.limits
        self.normals = np.vstack([self.normals[kept], normal])
        self.limits = np.append(self.limits[kept], normal @ sides[0])
        return None
