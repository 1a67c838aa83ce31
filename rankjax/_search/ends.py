"""The ends of intervals: the extremes of quantities over all the pieces of their tests' regions.

Every end climbs in every piece, and each round's probes are made together and shared. Starts that
have not been tried are then looked at, the outermost first, and any that is accepted is a new
piece. What cannot be settled moves the end outward: to where the surrogate has little hope left,
past an untried start, or to the bound.
"""

from typing import NamedTuple

import numpy as np

from .._core.terminal import meter
from .backstop import Backstop
from .climb import Climb, Plan
from .pieces import Pieces
from .probe import Probe, Request
from .search import WIDEST_REACH, Search, Target
from .surrogate import Neighbourhood

# Every end moves out by this share of its distance from the middle, for specks beyond the edge.
_OUTWARD = 0.012
# An unsettled end rests on the Jacobian. If the probes bear out less than this share of its slope,
# the end moves past a rejected probe, or else to the bound.
_LEAST_STEEPNESS = 0.2
# Another end's probe will do if it is this share of the region's radius past all that is accepted.
_WELL_BEYOND = 0.5
# Optima whose values span so many of the region's radii lie in separate pieces.
_SCATTERED = 10
# With no budget, the search still ends after so many rounds.
_MOST_ROUNDS = 400
# For the progress bar: an end that is not settled usually takes so many more probes.
_USUAL_PROBES = 3
# A peak is found by so many rounds of so many points. It is a pole if it grows by this factor.
_PEAK_ROUNDS = 6
_PEAK_POINTS = 17
_POLE = 100


class End(NamedTuple):
    value: float
    met_bound: bool
    # Whether it was moved outward because the search could not settle it.
    approximate: bool


def _steepness(pieces: Pieces, row: int) -> float:
    """The share of the change that the estimate's Jacobian predicts, which the probes bear out.

    It is a cautious estimate, for the whole score and along this aim. A Jacobian from a small pilot
    may be mostly noise, which looks steep.
    """
    search = pieces.search
    centre = pieces.estimate
    if (guide := centre.guide) is None:
        return 1.0
    near = [x for x in Neighbourhood(search, centre, row, WIDEST_REACH).probes if not x.failed]
    seen = guide.score - np.array(
        [x.guide.score for x in near if x.guide is not None] or [guide.score]
    )
    predicted = (np.array([x.u for x in near] or [centre.u]) - centre.u) @ guide.factor.T
    noise = np.sum((seen - predicted) ** 2) / max(seen.size - len(guide.score), 1)
    shares = []
    for x, y in [(predicted, seen), (predicted @ guide.axes[row], seen @ guide.axes[row])]:
        squares = np.sum(x * x) + 1e-12
        if squares > 1 or not shares:
            shares.append(np.sum(x * y) / squares - np.sqrt(noise / squares))
    return float(min(shares))


class _Side:
    """The search for the greatest value of one quantity."""

    def __init__(self, pieces: Pieces, target: Target, attain: bool) -> None:
        self.attain = attain
        self.pieces = pieces
        self.search = pieces.search
        self.target = target
        self.climbs: list[Climb] = []
        self._started = 0
        self._backstop = Backstop(self.search, target)

    def _climb(self, origin: Probe, start: Probe) -> Climb:
        return Climb(self.search, self.target, origin, start, self.attain)

    def _best(self) -> tuple[Probe | None, float]:
        accepted = self.search.accepted(self.target.row)
        if not accepted:
            return None, -np.inf
        values = self.target.values(np.array([probe.u for probe in accepted]))
        values = np.nan_to_num(values, nan=-np.inf, posinf=np.inf)
        return accepted[np.argmax(values)], float(values.max())

    def unsettled(self, afresh: bool) -> list[Request]:
        """Those that were settled are planned again only `afresh`."""
        centres = self.pieces.centres
        self.climbs += [self._climb(centre, centre) for centre in centres[self._started :]]
        self._started = len(centres)
        best, known = self._best()
        for climb in self.climbs:
            if afresh or climb.plan is None or climb.plan.doubt > 1:
                climb.update(known)
        if best is not None and all(self._falls_short(climb, known) for climb in self.climbs):
            # Another end's probe has come upon a better place.
            self.climbs.append(self._climb(self.climbs[0].origin, best))
            self.climbs[-1].update(known)
        # Climbs that have met go on as one.
        self.climbs = list({climb.centre: climb for climb in self.climbs[::-1]}.values())[::-1]
        if (plans := self._unsettled_plans) or best is None:
            return [climb.request(plan.u) for climb, plan in plans]
        end = max(known, *(climb.value(self._tip(climb, best)) for climb in self.climbs))
        step = self._backstop.step(best, end)
        return [] if step is None else [step]

    @staticmethod
    def _falls_short(climb: Climb, known: float) -> bool:
        return climb.plan is not None and climb.value(climb.centre.u) + climb.plan.arm < known

    def _rejected_beyond(self, known: float) -> list[np.ndarray]:
        """Other ends' probes lie off this ridge, so they count only if they are well beyond."""
        value = self.climbs[0].value
        own = [x.u for climb in self.climbs for x in climb.rejected if value(x.u) > known]
        far = known + _WELL_BEYOND * max(x.plan.arm for x in self.climbs if x.plan is not None)
        rejected = [x.u for x in self.search.probes if not x.accepted[self.target.row]]
        return own or [u for u in rejected if value(u) > far]

    @property
    def _unsettled_plans(self) -> list[tuple[Climb, Plan]]:
        return [(x, x.plan) for x in self.climbs if x.plan is not None and x.plan.doubt > 1]

    @property
    def _open_plans(self) -> list[tuple[Climb, Plan]]:
        """Those that are unsettled, and whose surrogate cannot be trusted to place the end."""
        plans = self._unsettled_plans
        if plans and _steepness(self.pieces, self.target.row) < _LEAST_STEEPNESS:
            return plans
        return [(climb, plan) for climb, plan in plans if plan.is_open]

    def bracket(self) -> Request | None:
        """A probe far enough out to be rejected, if only that can keep the end from the bound."""
        plans = self._open_plans
        best, known = self._best()
        if best is None or not plans or self._rejected_beyond(known):
            return None
        climb, plan = max(plans, key=lambda pair: pair[1].ridge.values[-1])
        # The Jacobian may be noise, so the step is at least as long as the way that has been come.
        steps = plan.ridge.us[-1] - plan.centre.u, best.u - climb.origin.u
        us = self.search.edges.project(best.u + np.array(steps), self.search.frame(best, 0))
        return climb.request(max(us, key=climb.value))

    def end(self) -> End | None:
        """`None` if the test accepts nothing."""
        chart = self.search.chart
        best, known = self._best()
        approximate = bool(self._unsettled_plans)
        is_open = bool(self._open_plans)
        beyond = self._rejected_beyond(known)
        may_be_elsewhere = best is None and (approximate or not self.pieces.has_best_fit)
        if not self.pieces.is_trusted or (is_open and not beyond) or may_be_elsewhere:
            return self._at_bound()
        if best is None:
            return None
        climb = max(self.climbs, key=lambda climb: climb.value(self._tip(climb, climb.centre)))
        assert climb.plan is not None
        u = max(best.u, self._tip(climb, best), key=climb.value)
        middles = [centre.u for centre in self.pieces.centres]
        arm = u - min(middles, key=lambda middle: np.abs((u - middle) / chart.span).max())
        if self._has_unseen_pieces(climb.plan):
            return self._at_bound()
        padded = chart.snap(u + _OUTWARD * arm)
        # A bound may turn that step off a ridge, and so add far more to a combination.
        most = 2 * _OUTWARD * abs(self.target.gradient(u) @ arm)
        u = padded if 0 < climb.value(padded) - climb.value(u) <= most else u
        u = max([u, *beyond], key=climb.value) if is_open else u
        if (step := self._backstop.step(best, climb.value(u))) is not None:
            u = step.u
            approximate = True
        for start in self.pieces.untried([self.target]):
            # Its piece is taken to be like the one that is known.
            if climb.value(chart.snap(start.u + arm)) > climb.value(u):
                u = chart.snap(start.u + arm)
                approximate = True
        end = self._at(u, approximate)
        if end.met_bound or chart.step.any():
            return end
        return end._replace(value=max(end.value, self._peak(climb.plan, known)))

    def _has_unseen_pieces(self, plan: Plan) -> bool:
        if self.target.gradient(plan.centre.u)[self.pieces.folded].any():
            return True
        crowd = self.search.screen.crowd
        both = [self.target, self.target.negated()]
        if not (len(crowd) and (len(self.pieces.centres) > 1 or self.pieces.untried(both))):
            return False
        return bool(np.ptp(self.target.values(crowd)) > _SCATTERED * plan.arm)

    @staticmethod
    def _tip(climb: Climb, otherwise: Probe) -> np.ndarray:
        plan = climb.plan
        return otherwise.u if plan is None or plan.end is None else plan.ridge.us[plan.end]

    def _at(self, u: np.ndarray, approximate: bool) -> End:
        chart = self.search.chart
        gradient = self.target.gradient(u)
        pressed = ((u >= chart.upper) & (gradient > 0)) | ((u <= chart.lower) & (gradient < 0))
        stated = np.where(gradient > 0, chart.stated[1], chart.stated[0])
        is_endless = np.isinf(stated[pressed]).any() and np.count_nonzero(gradient) == 1
        value = np.inf if is_endless else self.climbs[0].value(u)
        return End(value, bool(pressed.any()), approximate)

    def _at_bound(self) -> End:
        """In the corner of the bounds that the quantity rises towards."""
        chart = self.search.chart
        u = self.climbs[0].centre.u
        gradient = self.target.gradient(u)
        corner = np.where(gradient > 0, chart.upper, np.where(gradient < 0, chart.lower, u))
        end = self._at(corner, True)
        # A quantity that is not monotone may be greater anywhere.
        return end if end.value >= self._best()[1] else End(np.inf, True, True)

    def _peak(self, plan: Plan, known: float) -> float:
        """The end for a quantity that peaks inside the region, as -|theta| and 1 / theta can."""
        ridge = plan.ridge
        inside = np.minimum(ridge.hopes[:-2], ridge.hopes[2:]) > 0.5
        middles = ridge.values[1:-1]
        turns = (middles > ridge.values[:-2]) & (middles > ridge.values[2:])
        if not np.any(inside & turns):
            return -np.inf
        index = np.argmax(np.where(inside & turns, middles, -np.inf))
        ends = ridge.us[[index, index + 2]]
        peaks = []
        for _ in range(_PEAK_ROUNDS):
            points = np.linspace(ends[0], ends[1], _PEAK_POINTS)
            values = np.nan_to_num(self.target.values(points), nan=-np.inf, posinf=np.inf)
            ends = points[np.clip(np.argmax(values) + np.array([-1, 1]), 0, len(points) - 1)]
            peaks.append(float(values.max()))
        fall = middles[index] - ridge.values[[index, index + 2]].max()
        if peaks[-1] - middles[index] > _POLE * max(fall, np.ptp(ridge.values[[0, -1]])):
            return np.inf
        padded = max(peaks[-1], known) + _OUTWARD * abs(
            peaks[-1] - self.climbs[0].value(self.climbs[0].origin.u)
        )
        return min(padded, 0.0) if peaks[-1] <= 0 and known <= 0 else padded


def _climb(search: Search, sides: list[_Side]) -> None:
    """Until every end is settled, even in view of the others' probes."""
    afresh = False
    for _ in range(_MOST_ROUNDS):
        wanted = [request for side in sides for request in side.unsettled(afresh)]
        if afresh and not (wanted and search.affords()):
            return
        afresh = not (wanted and search.affords())
        meter().expect(_USUAL_PROBES * len(wanted) * search.cost)
        wanted.sort(key=lambda request: -request.doubt)
        spare = search.probes_left
        if 0 < spare < len(wanted) + len(sides):
            brackets = [request for side in sides if (request := side.bracket())]
            spare -= len(brackets)
            if spare < 1:
                # One at a time, since a probe may close several ends.
                wanted = brackets[:1]
                spare = 1
        wanted = wanted[: int(min(len(wanted), spare))]
        probes = search.probe_all([request.u for request in wanted])
        for request, probe in zip(wanted, probes, strict=True):
            request.learn(probe)


def find_ends(
    pieces: Pieces, targets: list[Target], attain: bool = False
) -> list[tuple[End, End] | None]:
    """The low and high end for each target, or `None` where its test accepts nothing.

    With `attain`, the search also makes sure of an accepted probe next to each end.
    """
    sides = [
        _Side(pieces, side, attain) for target in targets for side in (target.negated(), target)
    ]
    _climb(pieces.search, sides)
    while pieces.extend([side.target for side in sides]):
        _climb(pieces.search, sides)
    ends = [side.end() for side in sides]
    return [
        None if low is None or high is None else (low._replace(value=-low.value), high)
        for low, high in zip(ends[::2], ends[1::2], strict=True)
    ]
