"""A prediction interval, from an exact test of theta and the new value together.

At a theta, each of the m data sets is paired with a new value: a simulated one or, for the observed
data set, a candidate. Let u be a value on a normal scale, s its data set's score, and b how far one
standard error of theta moves the values. Then t = (u - b s) / sqrt(1 + b^2) hardly depends on
theta, as Student's t does not. A pair's variable is t^2, plus a small weight on the rest of u^2 and
of the data set's own variable. The scale and b come from a pilot, so at the true theta the pairs
are exchangeable. The interval holds the candidates that any theta accepts; its ends lie along b.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from .._core import keys
from .._core.ranks import Band, least_m
from .._statistics.split import straying
from .estimate import step_towards
from .intervals import Interval
from .local_model import Linear
from .probe import Probe
from .search import Search
from .trail import Trail

# The rest has a weight of this in all, and no more than the second for each parameter; or more, if
# b is noisy. With no score nothing else holds theta in, and it has the third.
_TOTAL_WEIGHT = 0.4
_GREATEST_WEIGHT = 0.15
_UNGUIDED_WEIGHT = 0.5
# Beyond this share of the data sets' variables, a variable counts in earnest.
_LEASH_SHARE = 0.995
# The normal scale is a broken line through the pilot's quantiles at these points.
_KNOTS = np.linspace(-1.8, 1.8, 5)
# The pilot has this share of the pairs, and each difference at least so many of its data sets.
_PILOT_SHARE = 0.25
_LEAST_PILOT = 16
_LEAST_DIFFERENCED = 4
# A difference steps by so many standard errors each way.
_STEP = 1.5
_CANDIDATES = np.linspace(-8, 8, 3201)
# A budget is shared among about so many thetas.
_USUAL_THETAS = 7
_LEAST_USUAL_PAIRS = 200
# The search goes these multiples of the way to where an end should be. It then goes further by the
# factor, so many times at most, while that gains this share of the width.
_LENGTHS = (1.0, 1.0, 1.6)
_GROWTH = 1.6
_MOST_GROWTHS = 4
_SMALL_GAIN = 0.005
# A step of fewer standard errors than this shows nothing new.
_TOLERANCE = 0.2
# Each end is sought from so many pieces: those whose middles reach furthest.
_WALKED_PIECES = 4
# No step is taken along a direction with less than this share of the greatest slope.
_UNIDENTIFIED = 1e-3
# A whole number this close beyond an end is inside it, since the candidates lie on a grid.
_ROUNDING = 0.05


class _Scale:
    """An increasing map to about standard normal values, with straight tails."""

    def __init__(self, pilot: np.ndarray) -> None:
        ordered = np.sort(pilot)
        knots = np.unique(np.quantile(ordered, special.ndtr(_KNOTS), method="nearest"))
        knots = knots if len(knots) > 1 else np.unique(ordered)
        middles = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")
        scores = special.ndtri(middles / (2 * len(ordered)))
        if len(knots) == 1:
            knots = knots + np.array([0, abs(knots[0]) or 1])
            scores = np.array([0, _CANDIDATES[-1] / 2])
        self._points = knots, scores

    @staticmethod
    def _line(x: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
        index = np.clip(np.searchsorted(xs, x) - 1, 0, len(xs) - 2)
        return ys[index] + (x - xs[index]) * (np.diff(ys) / np.diff(xs))[index]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self._line(values, *self._points)

    def value(self, scores: np.ndarray) -> np.ndarray:
        return self._line(scores, *self._points[::-1])


class _Drift(NamedTuple):
    """How one standard error in each direction moves a value u: by `shift + stretch u`."""

    shift: Float[np.ndarray, " p"]
    stretch: Float[np.ndarray, " p"]
    # The squared error that noise leaves in that, at an interval's end.
    noise: float

    def __call__(self, u: np.ndarray) -> Float[np.ndarray, "values p"]:
        return self.shift + self.stretch * u[:, None]


class _Sight(NamedTuple):
    """From one theta. Each array has a row for the low end, and one for the high."""

    probe: Probe
    # How far out the accepted candidates go: the low end is negated. -inf if none is accepted.
    reaches: Float[np.ndarray, " 2"]
    # A step's model, and the errors that it should leave for that end to be furthest out.
    model: Linear
    aims: Float[np.ndarray, "2 k"]


class _Predictor:
    def __init__(self, search: Search, fn: Callable[[Any], Any], level: float) -> None:
        self.search = search
        self._fn = fn
        self._layout = jax.device_get(search.ranker.data.layout)
        m = search.ranker.m
        unit = least_m(level)
        # The pilot and the differences take about as many again.
        affordable = (search.sketcher.left() / _USUAL_THETAS - search.cost) / 2
        # With `iid`, a test takes far fewer simulations than m, and so should this.
        affordable = min(affordable, max(search.cost, _LEAST_USUAL_PAIRS))
        self.pairs = int(min(m, max(affordable // unit, 1) * unit))
        self.band = Band.of(self.pairs, level)
        self._pilot = max(round(_PILOT_SHARE * self.pairs), _LEAST_PILOT)
        each = self.pairs // (2 * search.chart.size)
        self._differenced = int(np.clip(each, _LEAST_DIFFERENCED, self._pilot))
        self.cost = search.cost + self.pairs + self._pilot
        self.cost += 2 * search.chart.size * self._differenced
        # Far from the keys that were learned from, and different for each test.
        self._first = keys.host_rng(search.ranker.key, keys.Stream.PREDICT).integers(2**24, 2**31)
        self.simulated: list[np.ndarray] = []

    def affords(self) -> bool:
        return self.search.sketcher.left() >= self.cost

    def apply(self, stack: Float[np.ndarray, "sets n *row"]) -> Float[np.ndarray, " sets"]:
        data_sets = map(self._layout.present_in_numpy, stack)
        values = np.array([self._fn(data_set) for data_set in data_sets], float)
        if values.size != len(stack):
            raise ValueError(
                "`predict` needs a function that returns one number, not the shape "
                f"{values.shape[1:]}. For a new row, try `lambda data: data[0]`."
            )
        return values.ravel()

    def _values(self, x: np.ndarray, first: int, count: int) -> Float[np.ndarray, " count"]:
        """NaN where the simulation failed."""
        sketcher = self.search.sketcher
        parts = []
        for stack, usable in sketcher.data_sets(x, self._first + first + np.arange(count)):
            parts.append(np.full(len(stack), np.nan))
            parts[-1][usable] = values = self.apply(stack[usable])
            if not np.isfinite(values).all():
                raise ValueError(
                    "The function to predict must give a finite number for every data set, not "
                    f"{values[~np.isfinite(values)][0]}.{sketcher.nan_hint}"
                )
        return np.concatenate(parts)

    def _drift(self, x: np.ndarray, steps: np.ndarray, scale: _Scale, pilot: np.ndarray) -> _Drift:
        """By differences under common keys, along each row of `steps`."""
        chart = self.search.chart
        middle = scale(pilot[: self._differenced])
        found = np.zeros((3, len(x)))
        for j, step in enumerate(_STEP * steps):
            sides = []
            length = 0.0
            for move in (step, -step):
                # It stays within the stated bounds, which owe nothing to the data.
                room = (np.where(move > 0, *chart.stated[::-1]) - x)[move != 0] / move[move != 0]
                share = np.clip(room.min(initial=np.inf) / 2, 0, 1)
                moved = x + share * move
                moved = np.where(chart.step > 0, x + _rounded(moved - x, chart.step), moved)
                side = scale(self._values(moved, 0, len(middle)))
                works = np.mean(np.isfinite(side)) > 0.5
                sides.append(side if works else middle)
                length += works * share * _STEP
            up, down = np.array(sides)[:, np.isfinite(sides).all(0)]
            if len(up) < _LEAST_DIFFERENCED or not length:
                continue
            mean = (up + down) / 2
            spreads = up.std() + down.std()
            stretch = 2 * (up.std() - down.std()) / (spreads or 1)
            left = up - down - stretch * mean
            # At u = 2, the stretch adds twice the noise that the shift has.
            found[:, j] = left.mean(), stretch, 3 * left.var(ddof=2) / len(left) / length
            found[:, j] /= length
        shift, stretch, noises = found
        size = np.sum(shift**2 + 4 * stretch**2)
        kept = size / (size + noises.sum() + 1e-30)
        return _Drift(kept * shift, kept * stretch, kept * noises.sum())

    def look(self, u: np.ndarray) -> _Sight:
        search = self.search
        probe = search.probe(u)
        x = search.chart.to_x(u)
        guide = probe.guide
        if guide is None:  # a region's radius is about so many standard errors
            model = Linear(*(np.sqrt(4 + len(u)) * part for part in search.outline(probe, 0)))
        else:
            model = Linear(guide.score, guide.factor)
        nothing = _Sight(probe, np.full(2, -np.inf), model, np.zeros((2, len(model.errors))))
        if probe.failed:
            return nothing
        pilot = self._values(x, 0, self._pilot)
        new = self._values(x, self._pilot, self.pairs - 1)
        own, scores = _own_variables(probe)
        new = new[~np.isnan(new)][: len(own) - 1]
        if not (len(new) and np.isfinite(pilot).any()):
            return nothing
        self.simulated.append(new)
        scale = _Scale(pilot[np.isfinite(pilot)])
        # The steps in theta that move the score by 1, each along its own axis.
        slopes = model.slopes / search.chart.slope(u)
        lengths = np.linalg.norm(slopes, axis=0) + 1e-300
        steps = np.linalg.pinv(slopes / lengths, _UNIDENTIFIED).T / lengths
        drift = self._drift(x, steps, scale, pilot)
        variable = _variable(drift, own, guide is not None)
        ranked = np.sort(variable(scale(new), own[1 : len(new) + 1], scores[1 : len(new) + 1]))
        highest = self.band.high[len(new) + 1]
        cut = ranked[highest - 1] if highest <= len(new) else np.inf
        accepted = _CANDIDATES[variable(_CANDIDATES, own[:1], scores[:1]) <= cut]
        signs = np.array([-1, 1])
        reaches = signs * scale.value(accepted[[0, -1]]) if len(accepted) else nothing.reaches
        # There t is at the cut, and the rest is 0.
        t = signs * np.sqrt(min(cut, _CANDIDATES[-1]))
        b = drift(t / np.sqrt(1 + np.sum(drift(t) ** 2, axis=1)))
        aims = -b * (t / np.sqrt(1 + np.sum(b**2, axis=1)))[:, None]
        return _Sight(probe, reaches, model, aims)


def _rounded(moves: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return steps * np.trunc(moves / np.where(steps > 0, steps, 1))


def _own_variables(probe: Probe) -> tuple[np.ndarray, np.ndarray]:
    """Those of the data sets that did not fail, as chi-squares; and scores of that length."""
    assert probe.ranked is not None
    scores = probe.ranked.scores
    own = probe.variables(0)
    usable = ~np.isnan(own)
    own = own[usable]
    if scores is None:
        tails = 1 - np.searchsorted(np.sort(own), own) / len(own)
        return -2 * np.log(tails), np.zeros((len(own), len(probe.u)))
    squares = np.sum(scores.vectors**2, axis=1) + 1e-30
    return own, (scores.vectors * np.sqrt(scores.distances / squares)[:, None])[usable]


def _variable(drift: _Drift, own: np.ndarray, guided: bool) -> Callable[..., np.ndarray]:
    p = len(drift.shift)
    weight = _UNGUIDED_WEIGHT
    if guided:
        # The weight that costs the least width, if the aim errs by the noise.
        for_noise = np.sqrt(4 * drift.noise / p / (1 + np.sum(drift(np.array([2])) ** 2)))
        weight = np.clip(for_noise, min(_TOTAL_WEIGHT / p, _GREATEST_WEIGHT), 1)
    leash = np.quantile(own, _LEASH_SHARE, method="lower")

    def variable(u: np.ndarray, own: np.ndarray, scores: np.ndarray) -> np.ndarray:
        # With no score, the drift was found in a frame that the data shaped, and only steers.
        b = guided * drift(u)
        t_squared = (u - np.sum(b * scores, axis=1)) ** 2 / (1 + np.sum(b**2, axis=1))
        rest = own + u**2 - t_squared
        return t_squared + weight * rest + straying(own - t_squared, leash)

    return variable


class _Walk:
    """From the middle of one piece, towards where one end is furthest out."""

    def __init__(self, start: _Sight, side: int) -> None:
        self.best = start
        self.side = side
        self._lengths = list(_LENGTHS)
        self._growths = 0
        self._seen = [start.probe.u]

    @property
    def is_done(self) -> bool:
        return not self._lengths

    def step(self, predictor: _Predictor) -> _Sight | None:
        length = self._lengths.pop(0)
        probe, reaches, model, aims = self.best
        towards = Linear(model.errors - length * aims[self.side], model.slopes)
        u = step_towards(predictor.search, probe.u, towards, 1)
        is_new = min(np.linalg.norm(model.slopes @ (u - x)) for x in self._seen) > _TOLERANCE
        if not (is_new and predictor.affords()):
            return None
        self._seen.append(u)
        sight = predictor.look(u)
        if np.isinf(sight.reaches[self.side]):
            if self._growths < _MOST_GROWTHS:  # too far
                self._lengths = [length / 2]
                self._growths += 1
        elif sight.reaches[self.side] > reaches[self.side]:
            self.best = sight
            gain = sight.reaches[self.side] - reaches[self.side]
            if gain > _SMALL_GAIN * sight.reaches.sum() and self._growths < _MOST_GROWTHS:
                self._growths += self.is_done
                self._lengths = self._lengths or [_GROWTH * length]
        return sight


def find_prediction(
    search: Search, trail: Trail, fn: Callable[[Any], Any], level: float
) -> Interval:
    predictor = _Predictor(search, fn, level)
    # A function that cannot work fails here, before anything is simulated.
    predictor.apply(np.array(search.ranker.data.values)[None])
    if not predictor.affords():
        raise ValueError(
            f"The budget is too small for a prediction, which needs {predictor.cost:,} simulations "
            "at each of a few parameters."
        )
    if not trail.is_trusted:
        return Interval(-math.inf, math.inf, predictor.band.attained, False, False, True, True)
    sights = [predictor.look(x.u) for x in trail.centres if predictor.affords()]
    has_unseen_pieces = len(sights) < len(trail.centres)
    walks = [
        _Walk(sight, side)
        for side in (0, 1)
        for sight in sorted(sights, key=lambda x: -x.reaches[side])[:_WALKED_PIECES]
    ]
    while predictor.affords() and not all(walk.is_done for walk in walks):
        for walk in walks:
            if not walk.is_done and predictor.affords() and (sight := walk.step(predictor)):
                sights.append(sight)
    reaches = np.array([sight.reaches for sight in sights])
    if np.isinf(reaches).all():
        return Interval(math.nan, math.nan, predictor.band.attained)
    low, high = reaches.max(0) * [-1, 1]
    # The scale's straight tails know nothing of where the values stop, or of whole numbers.
    simulated = np.concatenate(predictor.simulated)
    if np.sum(simulated == simulated.min()) > len(sights):
        low = max(low, simulated.min())
    if np.sum(simulated == simulated.max()) > len(sights):
        high = min(high, simulated.max())
    if np.all(simulated % 1 == 0):
        low = max(low, 0) if simulated.min() >= 0 else low
        low, high = sorted([np.ceil(low - _ROUNDING), np.floor(high + _ROUNDING)])
    at_bound = [bool(search.chart.on_edge(sights[i].probe.u).any()) for i in reaches.argmax(0)]
    unsettled = [
        has_unseen_pieces or any(not x.is_done for x in walks if x.side == side) for side in (0, 1)
    ]
    return Interval(float(low) + 0.0, float(high), predictor.band.attained, *at_bound, *unsettled)
