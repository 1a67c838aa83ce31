"""The search for the greatest value that a quantity takes on the accepted set.

A search that stops short loses coverage, so this one pools every evaluation, follows curved
ridges, looks beyond the first edge, and errs outward.
"""

from typing import NamedTuple

import numpy as np

from .landscape import Landscape, Probe, Target
from .surrogate import Proposal, Surrogate, forward_step, propose

# An end is moved out by this share of its distance from the centre; more if a budget stopped it.
_OUTWARD = 0.02
_OUTWARD_IF_CUT_SHORT = 0.04
_MOST_FOR_ROUGHNESS = 0.04
# So only points beyond that are worth trying. A climb ends when none promises this share more.
_TOLERANCE = 0.0015
_MARGIN = 0.75
# It also ends after so many tries in a row that gain little, and so many more for each parameter.
_PATIENCE = (12, 2)
_UNGUIDED_PATIENCE = (20, 15)
_LONGEST_CLIMB = 1500
# Beyond an end, keep looking while the excess stays below this.
_HOPEFUL = 2.2
_MOST_DIPS = 20  # that are crossed in one ascent
# Above the first excess a step is corrected; above the second, later steps are shortened.
_ASTRAY = 1.3
_LOST = 6.0
# A peak is a pole if the quantity is this much steeper there than at the centre.
_POLE = 300


class End(NamedTuple):
    value: float
    met_bound: bool
    # Whether a model of the test decided it, because the budget ran out.
    approximate: bool


def negated(target: Target) -> Target:
    return Target(target.row, lambda us: -target.values(us), lambda u: -target.gradient(u))


def _patience(land: Landscape) -> int:
    least, each = _PATIENCE if land.guided else _UNGUIDED_PATIENCE
    return least + each * land.chart.size


def _outward(roughness: float) -> float:
    """Counts make the edge ragged, with specks of accepted points just beyond it."""
    return _OUTWARD + min(roughness, _MOST_FOR_ROUGHNESS)


class Climber:
    """Finds one end. `centres` are the accepted local optima, the estimate first."""

    def __init__(self, land: Landscape, target: Target, centres: list[Probe]) -> None:
        self.land = land
        self.chart = land.chart
        self.target = target
        self.centres = centres
        self._stop = np.inf
        self._roughness = 0.0
        self._climbed: Probe | None = None
        self._likely: np.ndarray | None = None

    def _value(self, u: np.ndarray) -> float:
        return float(np.nan_to_num(self.target.values(u[None])[0], nan=-np.inf, posinf=np.inf))

    def _can_probe(self) -> bool:
        return self.land.affords() and self.land.evaluations < self._stop

    def _frame(self, probe: Probe, trust: float = 0.5) -> np.ndarray:
        """No longer than `trust` times the bounds' range."""
        lengths = np.maximum(trust * self.chart.span, self.chart.step)
        return self.land.bowl(probe, self.target.row).frame(lengths)

    def _extent(self, probe: Probe, trust: float = 0.5) -> float:
        """How far the quantity reaches from the region's centre, by the local model."""
        return float(np.linalg.norm(self.target.gradient(probe.u) @ self._frame(probe, trust)))

    def best(self) -> Probe:
        accepted = self.land.accepted(self.target.row)
        values = self.target.values(np.array([probe.u for probe in accepted]))
        return accepted[np.argmax(np.nan_to_num(values, nan=-np.inf))]

    def _correct(self, probe: Probe, hope: float, times: int) -> Probe:
        """Steps back onto a ridge, keeping the quantity as it is."""
        row = self.target.row
        for _ in range(times if probe.guide is not None else 0):
            bowl = self.land.bowl(probe, row)
            gradient = self.target.gradient(probe.u)
            hold = 100 * gradient / (self._extent(probe) or 1)
            u = self.chart.solve(probe.u, np.vstack([bowl.matrix, hold]), np.append(bowl.offset, 0))
            excess = probe.verdict.excess[row]
            promise = bowl(u) - bowl.floor
            # Misfit that comes of being off the ridge goes when the score does.
            promise += bowl.floor * (promise > 0.5 * (bowl(probe.u) - bowl.floor))
            if excess <= 1 or promise > min(hope, 0.8 * excess) or not self._can_probe():
                break
            probe = min(probe, self.land.probe(u), key=lambda p: p.verdict.excess[row])
            if probe.u is not u:
                break
        return probe

    def _propose(self, top: Probe, trust: float, scale: float) -> Proposal:
        land = self.land
        row = self.target.row
        surrogate = Surrogate(
            land.bowl(top, row),
            self._frame(top, trust),
            np.array([probe.u for probe in land.probes]),
            np.array([probe.verdict.excess[row] for probe in land.probes], float),
        )
        gradient = self.target.gradient(top.u)
        # Under a budget the model may have to place the end, and it needs the near points for that.
        margin = _MARGIN * _outward(surrogate.roughness) * np.isinf(land.budget)
        height = self._value(top.u) + margin * scale
        return propose(
            surrogate, self.chart, lambda us: self.target.values(us) - height, gradient, land.rng
        )

    def _climb(self, top: Probe, origin: Probe) -> Probe:
        row = self.target.row
        trust = 0.5
        idle = 0
        for _ in range(_LONGEST_CLIMB):
            height = self._value(top.u)
            extent = self._extent(top, trust)
            if not np.isfinite(height) or idle > _patience(self.land):
                break
            scale = np.clip(height - self._value(origin.u), 0.3 * extent, 2 * extent)
            proposal = self._propose(top, trust, scale)
            self._roughness = proposal.roughness
            if not proposal.expected_gain > _TOLERANCE * scale:
                break
            if not self._can_probe():
                self._likely = proposal.likely
                break
            trial = self.land.probe(proposal.u)
            if trial.verdict.excess[row] > _ASTRAY:
                trial = self._correct(trial, 0.95, 4)
            gain = (self._value(trial.u) - height) if trial.verdict.accepted[row] else 0.0
            idle = 0 if gain > 0.03 * scale else idle + 1
            if gain > 0:
                top = trial
                trust = min(0.5, 1.5 * trust)
            elif trial.verdict.excess[row] > _LOST:
                # The region bends away from its local model, as a thin curved ridge does.
                trust = min(trust, np.max(np.abs(proposal.u - top.u) / self.chart.span)) * 0.7
        return top

    def _look_beyond(self, top: Probe) -> Probe | None:
        """An accepted point past a dip, as on a plateau that hovers near the cut."""
        row = self.target.row
        probe = top
        length = 0.6
        while self._can_probe():
            u = self._step(probe, length)
            if not self._value(u) > self._value(probe.u):
                break
            probe = self._correct(self.land.probe(u), _HOPEFUL, 2)
            length = 1.5 * length
            if probe.verdict.accepted[row] and self._value(probe.u) > self._value(top.u):
                return probe
            if probe.verdict.excess[row] > _HOPEFUL:
                break
        return None

    def _ascend(self, top: Probe | None, origin: Probe) -> None:
        for _ in range(_MOST_DIPS):
            if top is None:
                return
            top = self._look_beyond(self._climb(top, origin))

    def search(self, probes: float = np.inf) -> None:
        """Climbs, unless no other search has found a better point since the last time."""
        self._stop = self.land.evaluations + probes
        first = self._climbed is None
        if self.best() is self._climbed and self._likely is None:
            return
        self._likely = None
        for centre in self.centres if first else []:
            # Where the local model puts the end. The best point so far may be in a poor corner.
            tip = self._step(centre, 0.9)
            if self._value(tip) > self._value(self.best().u) and self._can_probe():
                self._correct(self.land.probe(tip), 0.95, 2)
        self._ascend(self.best(), self._origin(self.best()))
        for centre in self.centres if first else []:
            best = self.best()
            promising = self._value(centre.u) + 2 * self._extent(centre) > self._value(best.u)
            usable = centre.verdict.accepted[self.target.row] and self._can_probe()
            if usable and promising and centre is not self._origin(best):
                self._ascend(centre, centre)
        self._climbed = self.best()

    def _origin(self, probe: Probe) -> Probe:
        """The centre of the piece that a point is nearest to."""
        return min(
            self.centres,
            key=lambda c: np.linalg.norm(np.linalg.solve(self._frame(c), probe.u - c.u)),
        )

    def end(self) -> End:
        chart = self.chart
        top = self.best()
        u = top.u
        origin = self._origin(top)
        if self._likely is not None:
            u = max(u, self._likely, key=self._value)
            if not self._closed(u):
                u = np.where(self.target.gradient(u) > 0, chart.upper, u)
                u = np.where(self.target.gradient(top.u) < 0, chart.lower, u)
        outward = np.clip(u - origin.u, *(np.linalg.norm(self._frame(top), axis=1) * [[-2], [2]]))
        share = _outward(self._roughness) if self._likely is None else _OUTWARD_IF_CUT_SHORT
        u = max(u, chart.snap(u + share * outward), key=self._value)
        value = self._value(u)
        gradient = self.target.gradient(u)
        pressed = ((u >= chart.upper) & (gradient > 0)) | ((u <= chart.lower) & (gradient < 0))
        stated = np.where(gradient > 0, chart.stated[1], chart.stated[0])
        if np.isinf(stated[pressed]).any() and np.count_nonzero(gradient) == 1:
            value = np.inf
        elif not pressed.any() and not chart.step.any() and self._is_peak(top):
            value = self._peak(top, origin)
        return End(value, bool(pressed.any()), self._likely is not None)

    def _step(self, probe: Probe, length: float) -> np.ndarray:
        """The point so many region radii away, in the direction in which the quantity rises."""
        frame = self._frame(probe)
        step = frame @ forward_step(frame, self.target.gradient(probe.u))
        return self.chart.snap(probe.u + length * step)

    def _is_peak(self, top: Probe) -> bool:
        return self._value(self._step(top, 0.1)) < self._value(top.u)

    def _peak(self, top: Probe, origin: Probe) -> float:
        """The end for a function that peaks inside the region, as |theta| and 1 / theta can."""
        value = self._value(top.u)
        rise = value - self._value(origin.u)
        if self._extent(top) > _POLE * max(rise, self._extent(origin)):
            return np.inf
        padded = value + _OUTWARD * rise
        return min(padded, 0.0) if value <= 0 else padded

    def _closed(self, u: np.ndarray) -> bool:
        """Whether the local model has the region ending near u. If not, the bound is the end."""
        top = self.best()
        return self._value(u) - self._value(top.u) < 1.5 * self._extent(top) and bool(
            self.land.bowl(top, self.target.row)(u) > 0.4
        )


def _accepts_somewhere(land: Landscape, row: int) -> bool:
    """An aimed test can reject an estimate that lies on a bound, and accept points near it."""
    chart = land.chart
    for attempt in range(_patience(land)):
        best = min(land.probes, key=lambda probe: probe.verdict.excess[row])
        if best.verdict.accepted[row] or not land.affords():
            break
        if attempt > 2 and best.verdict.excess[row] > _HOPEFUL:
            break
        bowl = land.bowl(best, row)
        shake = 0.2 * land.rng.standard_normal(len(bowl.offset)) * (attempt > 2)
        land.probe(chart.solve(best.u, bowl.matrix, bowl.offset + shake))
    return bool(land.accepted(row))


def find_ends(
    land: Landscape, targets: list[Target], centres: list[Probe]
) -> list[tuple[End, End] | None]:
    """The low and high end for each target, or `None` where its test accepts nothing."""
    climbers = {
        index: [Climber(land, negated(target), centres), Climber(land, target, centres)]
        for index, target in enumerate(targets)
        if _accepts_somewhere(land, target.row)
    }
    everyone = [climber for pair in climbers.values() for climber in pair]
    for _ in range(2):
        for done, climber in enumerate(everyone):
            left = (land.budget - land.simulations) / land.cost
            climber.search(np.ceil(np.floor(left) / (len(everyone) - done)))
    ends: list[tuple[End, End] | None] = [None] * len(targets)
    for index, (low, high) in climbers.items():
        end = low.end()
        ends[index] = end._replace(value=-end.value), high.end()
    return ends
