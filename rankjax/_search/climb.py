"""The search of one piece of a region for the greatest value of a quantity.

The surrogate's ridge gives, for each value, the chance that the end lies beyond it. The end is put
where that chance is small. The next probe goes where it promises the greatest gain, until little
doubt is left. More doubt is tolerated after probes that gain nothing; that costs width and not
coverage, since doubt moves the end outward.
"""

from typing import NamedTuple

import numpy as np

from .probe import Probe, Request
from .ridge import Ridge, trace_ridge
from .search import WIDEST_REACH, Search, Target
from .surrogate import Neighbourhood, Surrogate

# The end is the furthest point with this chance of acceptance nearby.
_END_HOPE = 0.2
# A probe should gain on the furthest point with this chance of being accepted itself.
_SAFE_CHANCE = 0.7
# An end is settled once its expected error is this share of its distance from the middle.
_TOLERANCE = 0.006
# That doubles after so many probes in a row that gain less than this share; with no score, more.
_PATIENCE = 2.5
_UNGUIDED_PATIENCE = 4.0
_SMALL_GAIN = 0.1
# Patience is shorter for probes that take more simulations than this.
_USUAL_COST = 1600
# After twice that many, hope has been tried often enough, and adds at most this share to an end.
_MOST_HOPED = 0.12
# A stretch that the surrogate alone vouches for counts as this share of an error; and so does
# one with no accepted probe, if the end is to be attained.
_UNSEEN = 0.1
_UNATTAINED = 0.5
# The distance from the middle is taken as within these multiples of the region's radius.
_ARM = (0.3, 2.0)
# The surrogate is centred on a probe up to this size; a size beyond 1 counts this much against it.
_LARGEST_CENTRE = 1.3
_OUTSIDE = 2.0
# After a probe of this size, the region's radius counts as at most a share of that step; it grows
# back with each step that is accepted. So a thin curved ridge is followed in short steps.
_LOST = 2.5
_SHRINKAGE = 0.7
_GROWTH = 1.5
# Such a probe says little about the end, and counts as this much of an idle one.
_LOST_IDLE = 0.3
# After so many idle probes, a nearer miss shortens the steps too. A far valley that is never quite
# accepted would otherwise use up the patience, and leave the way there untried.
_IDLE_AT_FULL_REACH = 3


class Plan(NamedTuple):
    centre: Probe
    ridge: Ridge
    # The index on the ridge of the end, if it lies beyond the points that are known to be accepted.
    end: int | None
    u: np.ndarray  # to probe next
    # The expected error of the end, as a share of what is tolerated.
    doubt: float
    arm: float

    @property
    def is_open(self) -> bool:
        """Whether the surrogate sees no end within its reach."""
        return bool(self.ridge.hopes[-1] > _END_HOPE)


class Climb:
    def __init__(
        self, search: Search, target: Target, origin: Probe, start: Probe, attain: bool
    ) -> None:
        """`origin` is the middle of the piece. To `attain` an end, a probe there must pass."""
        self.attain = attain
        self.search = search
        self.target = target
        self.origin = origin
        self.centre = start
        self.plan: Plan | None = None
        self._reach = WIDEST_REACH
        # Those of its own probes that were rejected.
        self.rejected: list[Probe] = []
        self._idle = 0.0
        self._planned_with = 0

    def value(self, u: np.ndarray) -> float:
        return float(np.nan_to_num(self.target.values(u[None])[0], nan=-np.inf, posinf=np.inf))

    def _frame(self) -> np.ndarray:
        return self.search.frame(self.centre, self.target.row, self._reach)

    def _extent(self, frame: np.ndarray) -> float:
        return self.target.rise(self.centre.u, frame)[1]

    def _recentre(self) -> Neighbourhood:
        """Moves to the probe nearby that is likely closest to the end, and on from there."""
        row = self.target.row
        visited = []
        while True:
            place = Neighbourhood(self.search, self.centre, row, self._reach)
            visited.append(self.centre)
            sizes = self.search.sizes([probe.excess[row] for probe in place.probes], self.centre)
            values = self.target.values(np.array([probe.u for probe in place.probes]))
            merits = values - _OUTSIDE * self._extent(self._frame()) * np.maximum(sizes - 1, 0)
            largest = 1 + (_LARGEST_CENTRE - 1) / (1 + self._idle)
            merits = np.where((sizes < largest) & ~np.isnan(merits), merits, -np.inf)
            best = place.probes[np.argmax(merits if merits.max() > -np.inf else -sizes)]
            if best in visited:
                return place
            self.centre = best

    def update(self, known: float) -> Plan:
        """Plans again if there are new probes. `known` is the greatest value accepted so far."""
        search = self.search
        if self.plan is not None and self._planned_with == len(search.probes):
            return self.plan
        self._planned_with = len(search.probes)
        place = self._recentre()
        surrogate = Surrogate(search, place, self.target.row)
        frame = self._frame()

        def propose() -> np.ndarray:
            ridge = trace_ridge(search, surrogate, self.target, self.centre, frame)
            self.plan = self._planned(self._without_repeats(ridge, place), known, frame)
            return self.plan.u if self.plan.doubt > 1 else self.centre.u

        u = search.edges.within(self.centre.u, propose, frame)
        assert self.plan is not None
        self.plan = self.plan._replace(u=u)
        return self.plan

    def _without_repeats(self, ridge: Ridge, place: Neighbourhood) -> Ridge:
        """A point that was probed is in no doubt. On a lattice, or in a corner, that matters."""
        probed = np.array([probe.u for probe in place.probes])
        is_new = ~np.all(ridge.us[:, None] == probed, axis=-1).any(1)
        return ridge._replace(hopes=ridge.hopes * is_new, chances=ridge.chances * is_new)

    def _planned(self, ridge: Ridge, known: float, frame: np.ndarray) -> Plan:
        extent = self._extent(frame)
        here = self.value(self.centre.u)
        arm = float(np.clip(here - self.value(self.origin.u), *(extent * np.array(_ARM))))
        # A quantity may have a pole.
        values = np.clip(ridge.values, here - 10 * extent, here + 10 * extent)
        values = np.maximum(values, known)
        order = np.argsort(-values)
        beyond = np.maximum.accumulate(ridge.hopes[order])[:-1]
        error = -np.minimum(beyond, 1 - beyond) @ np.diff(values[order])
        likely = np.max(values, where=ridge.hopes > 0.5, initial=known)
        if self.attain and np.isfinite(known):
            error += _UNATTAINED * (likely - known)
        else:
            error += _UNSEEN * max(likely - max(here, known), 0)
        patience = _PATIENCE * min(_USUAL_COST / self.search.cost, 1)
        if not self.search.guided:
            patience = _UNGUIDED_PATIENCE * self.search.chart.size
        tolerated = _TOLERANCE * (1 + (self._idle / patience) ** 2) * arm
        safe = np.max(values, where=ridge.chances > _SAFE_CHANCE, initial=max(known, values.min()))
        gains = ridge.chances * (values - safe + _TOLERANCE * arm) * (values > known)
        doubt = error / tolerated if gains.max() > 0 and tolerated > 0 else 0.0
        is_hopeful = (ridge.hopes > _END_HOPE) & (ridge.values > known)
        if doubt <= 1 and self._idle > 2 * patience:
            is_hopeful &= ridge.values <= max(known, here) + _MOST_HOPED * arm
        hopeful = np.flatnonzero(is_hopeful)
        end = int(hopeful[np.argmax(ridge.values[hopeful])]) if len(hopeful) else None
        return Plan(self.centre, ridge, end, ridge.us[np.argmax(gains)], doubt, arm)

    def request(self, u: np.ndarray) -> Request:
        assert self.plan is not None
        return Request(u, self.plan.doubt, self._learn)

    def _learn(self, probe: Probe) -> None:
        assert self.plan is not None
        row = self.target.row
        value = self.value(probe.u)
        gain = value - self.value(self.centre.u)
        if not probe.accepted[row]:  # a second rejection at the same height shows nothing new
            gain = min([gain, *(abs(value - self.value(other.u)) for other in self.rejected)])
        (size,) = self.search.sizes([probe.excess[row]], self.centre)
        has_gained = size < _LARGEST_CENTRE and gain > self.plan.arm * _SMALL_GAIN
        is_lost = size > (_LOST if self.search.guided else _LARGEST_CENTRE)
        if not has_gained:
            self._idle += _LOST_IDLE if is_lost else 1
        elif probe.accepted[row]:
            self._idle = 0
        self.rejected += [] if probe.accepted[row] else [probe]
        if probe.accepted[row]:
            self._reach = min(WIDEST_REACH, _GROWTH * self._reach)
        elif is_lost or (size > _LARGEST_CENTRE and self._idle > _IDLE_AT_FULL_REACH):
            step = np.max(np.abs(probe.u - self.centre.u) / self.search.chart.span)
            self._reach = _SHRINKAGE * min(self._reach, step)
