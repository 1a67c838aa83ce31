"""The pieces of a region, each known by a probe in its middle.

Starts come from `init`, from the network and from the screen, the likeliest first. They are
followed until one fits; if none does, the bounds are screened again, and at last probed at random.
The other starts are kept, and cost a test only if they might lie beyond what is already accepted.
"""

import functools
import itertools

import numpy as np

from .estimate import is_stationary, merit, refine
from .folds import ON_THE_WAY, find_folds
from .gauss_newton import Start, refined
from .probe import Probe
from .screen import default_starts
from .search import Search, Target

# A fit p-value up to this is reported as misfit.
MISFIT_LEVEL = 0.05
# So many starts of one screen are followed, while none fits.
_MOST_FOLLOWED = 8
# The bounds are screened up to so many times: while the fit is poor, and while nothing is accepted.
_SCREENS = 2
_SCREENS_IF_REJECTED = 4
# Of the probes at random, so many are followed.
_FOLLOWED_AT_RANDOM = 2
# Two points closer than this, in units of the region's radius, lie in one piece.
_SAME_PIECE = 1.5
# A further start gets so many probes to show a piece, or with no guide so many for each parameter.
_PROBES_PER_START = 5
_UNGUIDED_PROBES = 20
# Once so many starts have failed to, only those that fit better than most of them are kept, and are
# tried from the best down, until as many again have failed in a row.
_MOST_FAILURES = 8
# So many of the screen's long shots get a probe, and more only if its excess is below this.
_LONG_SHOTS = 3
_LONG_SHOT_EXCESS = 4.0
# Another optimum of the sketch is given up if its excess is beyond this multiple of the first
# start's, or of 1. That shows how far the sketch's optima lie from the test's.
_HOPELESS = 15
# An optimum is trusted to be the best if so many descents reached its cost.
_TRUSTED_VOTES = 3
# An estimate that has used up its probes, and is still rejected, may take this share of the ends'.
_FINISHING_SHARE = 0.6
# Merits this close are equal.
_EQUAL_MERIT = 0.05
# With fewer probes left than this, some starts may go untried. The sketch then sorts out those that
# lie in the estimate's own valley.
_AMPLE_PROBES = 100
# A ridge parts them if it rises above the start by this share of the range of plausible costs.
_RIDGE = 0.25
# A start beside one that has led to an optimum is then left out too. A flat outline takes in
# everything, so it must also lie within this share of the bounds' range.
_BESIDE = 0.03


class Pieces:
    """`optima` are distinct, and the first is the estimate. At most `probes` go on finding it."""

    def __init__(self, search: Search, probes: float = np.inf) -> None:
        self.search = search
        self.chart = search.chart
        self.optima: list[Probe] = []
        self._starts: list[Start] = []
        self._followed: list[np.ndarray] = []
        # The probes at those that led to a root of the score.
        self._spent_starts: list[Probe] = []
        self._stop = len(search.probes) + probes
        # The costs of the further starts that showed no piece.
        self._failed: list[float] = []
        self._failed_in_a_row = 0
        self._long_shots_left = _LONG_SHOTS
        # Whether the search for the estimate was all that it wanted to be.
        self._is_thorough = True
        self.had_init = False
        # The parameters along which pieces may lie unseen.
        self.folded = np.zeros(self.chart.size, bool)

    @property
    def estimate(self) -> Probe:
        return self.optima[0]

    @functools.cached_property
    def sample(self) -> np.ndarray | None:
        """A few simulations at the estimate."""
        return self.search.sketcher.sample(self.estimate.u)

    @property
    def centres(self) -> list[Probe]:
        """The estimate, and the other optima that some test accepts."""
        return [self.estimate, *(probe for probe in self.optima[1:] if probe.accepted.any())]

    @property
    def is_trusted(self) -> bool:
        """If not, a budget cut the search short, and the region may lie anywhere."""
        return self._is_thorough or any(x.verdict.accepted[0] for x in self.search.probes)

    @property
    def has_best_fit(self) -> bool:
        """If not, a budget cut the search short, and misfit at the estimate may be its doing."""
        return self._is_thorough or bool(self.estimate.verdict.accepted[0])

    def _are_near(self, steps: np.ndarray, probes: list[Probe]) -> np.ndarray:
        """Whether each step is short by the outlines of all the probes, since a flat one would
        take in the other pieces."""
        lengths = [
            np.linalg.norm(steps @ self.search.outline(x, 0).slopes.T, axis=1) for x in probes
        ]
        return np.all(np.array(lengths) < _SAME_PIECE, axis=0)

    def _twins(self, probe: Probe) -> list[Probe]:
        return [x for x in self.optima if self._are_near((x.u - probe.u)[None], [x, probe])]

    def _are_new(self, starts: list[np.ndarray]) -> np.ndarray:
        """Whether each start has not been followed, and lies in no known piece."""
        are_new = np.array([not any(u is x for x in self._followed) for u in starts], bool)
        us = np.reshape(starts, (-1, self.chart.size))
        accepted = [probe for probe in self.optima if probe.accepted.any()]
        for known in accepted:
            are_new &= ~self._are_near(us - known.u, accepted)
        return are_new

    def _repeats_a_start(self, u: np.ndarray) -> bool:
        """Under misfit the sketch's descents stall side by side, and all lead to one optimum."""
        return self.search.probes_left < _AMPLE_PROBES and any(
            np.all(np.abs(u - x.u) <= _BESIDE * self.chart.span)
            and self._are_near((u - x.u)[None], [x])
            for x in self._spent_starts
        )

    def _probes_left(self) -> float:
        return min(self._stop - len(self.search.probes), self.search.probes_left)

    def _follow(self, start: np.ndarray | Probe, is_plausible: bool = True) -> None:
        """The search is not thorough if the probes run out before a plausible start's optimum."""
        is_probe = isinstance(start, Probe)
        u = start.u if is_probe else start
        if not self._are_new([u])[0] or self._repeats_a_start(u):
            return
        if not (
            is_probe or self._probes_left() >= 1 or (self.search.affords() and not self.optima)
        ):
            self._is_thorough &= not is_plausible
            return
        probe = start if is_probe else self.search.probe(start)
        self._followed.append(probe.u)
        found = refine(self.search, probe, self._probes_left())
        if is_stationary(self.search, found):
            self._spent_starts.append(probe)
        elif self._probes_left() < 1:
            self._is_thorough &= not is_plausible
        twins = self._twins(found)
        if np.isfinite(merit(found)) and all(merit(found) < merit(twin) for twin in twins):
            self.optima = [known for known in self.optima if known not in twins] + [found]

    def _is_accepted(self) -> bool:
        return any(known.accepted[0] for known in self.optima)

    def _fits(self) -> bool:
        return any(self._fits_well(known) for known in self.optima)

    def _fits_well(self, probe: Probe) -> bool:
        sees_misfit = self.search.guided and self.search.ranker.m > 1 / MISFIT_LEVEL
        return probe.accepted[0] and (probe.verdict.fit_p_value > MISFIT_LEVEL or not sees_misfit)

    def find(self, init: np.ndarray | None, starts: int | None = None, *, all_pieces: bool) -> None:
        """A number of `starts` are all followed. Without `all_pieces`, it stops at a fit."""
        search = self.search
        self.had_init = init is not None
        if init is not None:
            first = search.probe(init)
            if not first.accepted[0]:
                self._follow(refined(search.sketcher, init))
            if not self._fits():
                self._follow(first)
        others = None if starts is None else starts - (init is not None)
        if others != 0 and (all_pieces or others or not self._fits()):
            if search.sketcher.learned.network is not None:
                advice = (search.probes or [search.probe(self.chart.middle)])[0].advice
                assert advice is not None
                self._starts = [Start(u, np.inf) for u in advice.peaks()]
                for start in self._starts:
                    if others or not self._fits():
                        self._follow(start.u)
            # Every piece lies where the network believes that it may.
            if self.chart.closed.any() and not (self._starts and self._fits()):
                self._screen(others)
        if not self.optima:
            raise ValueError(
                "The simulator or the statistic gave NaN or infinity at every parameter that was "
                "tried. Narrow the bounds, or give an `init` where both work. If the simulator's "
                'NaN means "not observed", pass `missing="simulated"`; if a covariate has empty '
                "cells, drop those rows." + search.sketcher.nan_hint
            )
        self._put_best_first()
        if all_pieces:
            self._finish_estimate()
            self.folded = find_folds(search, self.estimate)
        if all_pieces and search.probes_left < _AMPLE_PROBES and search.screen.found:
            self._drop_starts_in_the_valley()

    def _finish_estimate(self) -> None:
        """The ends cannot be found from a rejected point that is still on its way to an optimum."""
        search = self.search
        if search.guided and not (self.has_best_fit or is_stationary(search, self.estimate)):
            self.optima[0] = refine(search, self.estimate, _FINISHING_SHARE * search.probes_left)

    def _drop_starts_in_the_valley(self) -> None:
        """They show no other piece, and the ends' own search goes along the valley."""
        search = self.search
        sketcher = search.sketcher
        best = search.screen.found[0].cost
        slack = _RIDGE * (sketcher.sketch.rival_cost(best) - best)
        centre = self.estimate.u
        # The furthest first, for no more than one probe costs.
        starts = sorted(self._starts, key=lambda x: -np.abs((x.u - centre) / self.chart.span).max())
        starts = starts[: search.cost // (len(ON_THE_WAY) * sketcher.sets)]
        for share in ON_THE_WAY:
            us = np.reshape([centre + share * (x.u - centre) for x in starts], (-1, len(centre)))
            limits = np.array([search.screen.cost_of(start) for start in starts]) + slack
            starts = list(itertools.compress(starts, sketcher.costs(self.chart.snap(us)) < limits))
        self._starts = [x for x in self._starts if not any(x is other for other in starts)]

    def _screen(self, count: int | None) -> None:
        search = self.search
        screen = search.screen
        tried = np.inf
        for done in range(1, _SCREENS_IF_REJECTED + 1):
            screen.search(count)
            found = screen.plausible if self._is_accepted() else screen.found
            # A later screen is worth following only where it has done better.
            better = [x.u for x in found if search.sketcher.sketch.improves(tried, x.cost)]
            for u in better[: count or _MOST_FOLLOWED]:
                is_plausible = any(u is start.u for start in screen.plausible)
                if count or not (self._fits() if is_plausible else self._is_accepted()):
                    self._follow(u, is_plausible)
            tried = min([tried, *(start.cost for start in screen.found)])
            if self._fits() or count or (self._is_accepted() and done >= _SCREENS):
                break
            if screen.is_cut_short:
                self._is_thorough &= screen.votes_for_best >= _TRUSTED_VOTES
                if done >= _SCREENS:
                    break
        self._starts += [*screen.plausible, *(Start(u, np.inf) for u in screen.unfollowed)]
        scattered = 2 * default_starts(self.chart.size)
        if not self._is_accepted() and self._probes_left() > 2 * scattered:
            # The statistic may see what the sketch cannot.
            probes = search.probe_all(self.chart.scatter(scattered, search.rng))
            for probe in sorted(probes, key=merit)[:_FOLLOWED_AT_RANDOM]:
                self._follow(probe)

    def _put_best_first(self) -> None:
        search = self.search
        if len(self.optima) == 1:
            return
        costs = search.sketcher.costs(np.array([probe.u for probe in self.optima]))
        if search.guided and not self._is_accepted():
            # Misfit is measured in each theta's own spread, so it favours the most diffuse. The
            # sketch is measured in the data's.
            order = np.lexsort([costs, ~np.array([is_stationary(search, x) for x in self.optima])])
        else:
            accepted = np.array([probe.accepted[0] for probe in self.optima])
            merits = np.array([merit(probe) for probe in self.optima])
            # Where a test has little power, it accepts thetas that look nothing like the data.
            rival = search.sketcher.sketch.rival_cost(np.min(costs, where=accepted, initial=np.inf))
            # Equally good optima, such as swapped labels, keep their order: `init` comes first.
            merits = np.maximum(merits, merits.min() + _EQUAL_MERIT)
            order = np.lexsort([merits, costs > rival, ~accepted])
        self.optima = [self.optima[index] for index in order]

    def _reach(self, starts: np.ndarray, target: Target, frame: np.ndarray) -> np.ndarray:
        """How far past the accepted values a piece at each start would go, in the region's radii.

        It may be as large as the estimate's, but no end lies beyond the bounds.
        """
        search = self.search
        forward, extent = target.rise(self.estimate.u, frame)
        accepted = np.array([x.u for x in [self.estimate, *search.accepted(target.row)]])
        tips = target.values(self.chart.snap(starts + frame @ forward / 2))
        return (tips - np.nanmax(target.values(accepted))) / (extent or 1)

    def _reaches(self, starts: list[Start], targets: list[Target]) -> np.ndarray:
        """The greatest for any target; and 0 for a start that is not new."""
        if not (starts and targets):
            return np.zeros(len(starts))
        us = [start.u for start in starts]
        frame = self.search.frame(self.estimate, 0)
        reaches = np.fmax.reduce([self._reach(np.array(us), target, frame) for target in targets])
        return np.where(self._are_new(us), reaches, 0)

    def untried(self, targets: list[Target]) -> list[Start]:
        """The starts that may lead to a greater value of some target, the furthest out first."""
        if len(self._failed) >= _MOST_FAILURES:
            usual = np.quantile(self._failed, 0.5, method="lower")
            self._starts = [start for start in self._starts if start.cost < usual]
        if self._failed_in_a_row >= 2 * _MOST_FAILURES:
            return []
        reaches = self._reaches(self._starts, targets)
        ahead = [self._starts[index] for index in np.argsort(-reaches) if reaches[index] > 0]
        is_doubted = self._failed_in_a_row >= _MOST_FAILURES
        return sorted(ahead, key=lambda start: start.cost) if is_doubted else ahead

    def _try(self, start: Start, worst_excess: float) -> bool:
        """Whether it leads to an accepted point. It is given up if all tests are so far off."""
        search = self.search
        self._followed.append(start.u)
        found = first = search.probe(start.u)
        if first.excess.min() > worst_excess:
            return False
        if not first.accepted[0]:
            limit = _PROBES_PER_START if search.guided else _UNGUIDED_PROBES * self.chart.size
            found = refine(search, first, min(limit, search.probes_left))
        is_new = np.isfinite(merit(found)) and not self._twins(found)
        if is_new:
            self.optima.append(found)
        return bool(first.accepted[0] or (is_new and found.accepted.any()))

    def extend(self, targets: list[Target]) -> bool:
        """Follows further starts. Returns whether that has shown a new piece."""
        search = self.search
        count = len(self.centres)
        while (untried := self.untried(targets)) and search.affords():
            start = untried[0]
            hopeless = _HOPELESS * max(search.probes[0].excess[0], 1)
            if self._try(start, hopeless if np.isfinite(start.cost) else np.inf):
                self._failed_in_a_row = 0
            else:
                self._failed.append(start.cost)
                self._failed_in_a_row += 1
        shots = search.screen.long_shots
        shots = list(itertools.compress(shots, self._reaches(shots, targets) > 0))
        for start in shots[: self._long_shots_left]:
            self._long_shots_left -= 1
            if search.affords():
                self._try(start, _LONG_SHOT_EXCESS)
        return len(self.centres) > count
