"""Checks on an end that do not trust the surrogate.

If the outermost accepted probe lies well inside the region, the end should lie well beyond it.
Where the surrogate says otherwise, as it can next to a cliff, a step outward is probed. That step
is halved each time that it is rejected, until it is too short to matter.

A score can vanish where two parameters meet, and so accept a sliver along a constraint. So each
edge that lies a little way beyond the end is probed too.
"""

import numpy as np

from .probe import Probe, Request
from .search import Search, Target

# A probe is well inside up to this size.
_DEEP = 0.9
# The surrogate's end is believed if it gains this share of what the step would.
_BELIEVED = 0.8
# The shortest step, in the region's radii.
_SHORTEST = 0.03
# An accepted step makes the next longer, but by less than a rejected one halves it, so they settle.
_GROWTH = 1.5
# Five halvings reach the shortest step, so this leaves room to cross a long, flat stretch.
_MOST_STEPS = 16
# It goes before the probes of ends that are nearly settled.
_DOUBT = 2.0


class Backstop:
    def __init__(self, search: Search, target: Target) -> None:
        self.search = search
        self.target = target
        self._length = 1.0
        self._steps = 0
        self._landings = 0

    def step(self, best: Probe, end: float) -> Request | None:
        """The next check, from the outermost accepted probe."""
        return self._outward(best, end) or self._landing(best, end)

    def _landing(self, best: Probe, end: float) -> Request | None:
        edges = self.search.edges
        if self._landings >= len(edges.limits):
            return None
        us = edges.landings(best.u, self.search.frame(best, self.target.row))
        us = us[self.target.values(us) > end] if len(us) else us
        if self._landings >= len(us):
            return None
        return Request(us[self._landings], _DOUBT, self._learn_landing)

    def _outward(self, best: Probe, end: float) -> Request | None:
        search = self.search
        (size,) = search.sizes([best.excess[self.target.row]], best)
        if size > _DEEP or self._steps == _MOST_STEPS:
            return None
        frame = search.frame(best, self.target.row)
        forward, extent = self.target.rise(best.u, frame)
        move = self._length * (1 - size) * frame @ forward
        (u,) = search.edges.project((best.u + move)[None], frame)
        here, there = self.target.values(np.array([best.u, u]))
        is_worthwhile = there - here > max(_SHORTEST * extent, (end - here) / _BELIEVED)
        return Request(u, _DOUBT, self._learn_step) if is_worthwhile else None

    def _learn_landing(self, _: Probe) -> None:
        self._landings += 1

    def _learn_step(self, probe: Probe) -> None:
        self._steps += 1
        self._length = min(self._length * (_GROWTH if probe.accepted[self.target.row] else 0.5), 1)
