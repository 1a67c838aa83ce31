"""The p-value for some quantities having given values: the greatest over all such thetas.

Each theta that holds the values has an exact p-value, from the test aimed at those quantities. The
greatest is sought as a constrained estimate is: by Fisher scoring, with the values held. It starts
from the middle of each piece, on the way to the end that the interval's own search found, and from
the nearest accepted probe.
"""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from .._core.ranks import TIE, plain_p_value
from .._statistics.split import straying
from .intervals import Interval
from .local_model import Linear
from .probe import Probe
from .search import Search
from .trail import Trail

# The weight that holds the values, beside errors of weight 1. A theta holds them if it is within
# so many standard errors, after at most so many Newton steps.
_HOLD = 1e3
_HELD = 2e-3
_NEWTON_STEPS = 60
# Aims are unit vectors, and count as one where they differ by less than this.
_SAME_AIM = 2e-3
# The nearest so many pieces are tried.
_MOST_PIECES = 3
# The way to an interval's end is followed up to this multiple of its length.
_FURTHEST = 1.5
# Scoring stops after so many steps, or setbacks in a row. A step of so few standard errors is one.
_MOST_STEPS = 6
_SETBACKS = 3
_TOLERANCE = 0.1
# After a setback, a step is partly random: by so many standard errors, or with no score by this
# share of the region's radius.
_JITTER = 0.5
_UNGUIDED_JITTER = 0.25
# A test with no score or an integer parameter has many peaks, and gets so many times the steps.
_ROUGH_FACTOR = 5
# A profile has about so many values, and goes this share of the interval's width past its ends.
_PROFILE_VALUES = 25
_PROFILE_MARGIN = 0.3
# Each further piece adds values at these distances from its middle, in its radii.
_AROUND_A_PIECE = np.array([-1.2, -0.5, 0, 0.5, 1.2])
_MOST_PROFILED_PIECES = 8


class UnattainableError(ValueError):
    """No theta within the bounds was found that has the values."""


def share_at_least(observed: float, simulated: np.ndarray) -> float:
    """A p-value, in which ties count for the hypothesis. NaN marks a simulation that failed."""
    simulated = simulated[~np.isnan(simulated)]
    return float((1 + np.sum(simulated >= observed * (1 - TIE))) / (1 + len(simulated)))


class Hypothesis:
    """That the search's quantities with these indices have these values."""

    def __init__(self, search: Search, indices: Sequence[int], values: Sequence[float]) -> None:
        self.search = search
        self.targets = [search.target(index) for index in indices]
        self.rows = [target.row for target in self.targets]
        # The test that steers: the one aimed at a single quantity, and else the joint one.
        self._row = self.rows[0] if len(self.rows) == 1 else 0
        self.values = np.array(values, float)

    def _constraints(self, u: np.ndarray, frame: np.ndarray) -> Linear:
        """The gaps to the values, in standard errors."""
        gaps = self.values - [target.values(u[None])[0] for target in self.targets]
        gradients = np.array([target.gradient(u) for target in self.targets])
        extents = np.linalg.norm(gradients @ frame, axis=1) + 1e-300
        with np.errstate(over="ignore"):
            return Linear(gaps / extents, gradients / extents[:, None])

    def _holds(self, u: np.ndarray, frame: np.ndarray) -> bool:
        return bool(np.abs(self._constraints(u, frame).errors).max() < _HELD)

    def nearest(self, start: np.ndarray, model: Linear) -> np.ndarray | None:
        """The point that holds the values and leaves the least errors, by a model at `start`."""
        chart = self.search.chart
        frame = model.frame(chart.span)
        u = start
        for _ in range(_NEWTON_STEPS):
            gaps, gradients = self._constraints(u, frame)
            if not np.abs(gaps).max() < 1e100:
                return None
            here = Linear(model.errors - model.slopes @ (u - start), model.slopes)
            held = here.beside(Linear(_HOLD * gaps, _HOLD * gradients))
            u = chart.solve(u, held.slopes, held.errors)
            if self._holds(u, frame):
                return self._within_edges(start, u, held, frame)
        return None

    def _within_edges(
        self, start: np.ndarray, u: np.ndarray, held: Linear, frame: np.ndarray
    ) -> np.ndarray:
        """Moved back to where the simulator works, if that can be done with the values held."""
        edges = self.search.edges
        tight = held.frame(self.search.chart.span)
        inside = edges.within(start, lambda: edges.project(u[None], tight)[0], frame)
        return inside if self._holds(inside, frame) else u

    def _model(self, probe: Probe) -> Linear:
        return probe.pointing if self.search.guided else self.search.outline(probe, 0)

    def _variables(self, probe: Probe) -> np.ndarray:
        assert probe.ranked is not None
        scores = probe.ranked.scores
        z = probe.variables(self._row)
        if len(self.rows) == 1 or scores is None or probe.guide is None:
            return z
        # As for one aim, but along all of them.
        _, sizes, basis = np.linalg.svd(probe.guide.axes[self.rows], full_matrices=False)
        whole = np.sum(scores.vectors**2, axis=1)
        rest = whole - np.sum((scores.vectors @ basis[sizes > _SAME_AIM].T) ** 2, axis=1)
        spared = (1 - scores.nuisance_weight) * scores.distances * rest / (whole + 1e-30)
        return z - spared + straying(rest, probe.guide.leash)

    def _p_value(self, probe: Probe) -> float:
        z = self._variables(probe)
        is_own = len(self.rows) == 1 or not self.search.guided
        exact = plain_p_value(probe.verdict.p_value[self._row])
        if probe.failed or (is_own and z[0] == probe.verdict.observed[self._row]):
            return exact
        return share_at_least(z[0], z[1:])

    def _merit(self, probe: Probe) -> tuple[float, float]:
        """Higher is better. Far from the data, p-values all tie."""
        return self._p_value(probe), -probe.excess[self._row]

    def _starts(self, centres: list[Probe]) -> Iterator[np.ndarray]:
        found = []
        for centre in centres:
            model = self._model(centre)
            if (u := self.nearest(centre.u, model)) is not None:
                found.append((np.linalg.norm(model.slopes @ (u - centre.u)), u, centre))
        found.sort(key=lambda item: item[0])
        yield from (u for _, u, _ in found[:_MOST_PIECES])
        if found and len(self.targets) == 1:
            yield from self._towards_end(found[0][2])
        if found:
            yield from self._from_nearest_probe(found[0][2])

    def _from_nearest_probe(self, centre: Probe) -> Iterator[np.ndarray]:
        """A model at the middle cannot follow a ridge that curves."""
        accepted = self.search.accepted(self._row)
        if not accepted:
            return
        us = np.array([probe.u for probe in accepted])
        frame = self.search.frame(centre, 0)
        gaps = [
            (target.values(us) - value) / (target.rise(centre.u, frame)[1] or 1)
            for target, value in zip(self.targets, self.values, strict=True)
        ]
        probe = accepted[np.argmin(np.nan_to_num(np.sum(np.square(gaps), axis=0), nan=np.inf))]
        if (u := self.nearest(probe.u, self._model(probe))) is not None:
            yield u

    def _towards_end(self, centre: Probe) -> Iterator[np.ndarray]:
        """The other parameters stray on the way to an end, to where the test is kindest."""
        (target,) = self.targets
        us = np.array([probe.u for probe in [centre, *self.search.accepted(target.row)]])
        rises = target.values(us) - target.values(us[:1])
        wanted = self.values[0] - target.values(us[:1])[0]
        end = np.argmax(np.nan_to_num(rises * np.sign(wanted)))
        if end and abs(wanted) < _FURTHEST * abs(rises[end]):
            start = self.search.chart.snap(centre.u + wanted / rises[end] * (us[end] - centre.u))
            model = self._model(centre)
            if (u := self.nearest(start, Linear(0 * model.errors, model.slopes))) is not None:
                yield u

    def greatest_p_value(self, centres: list[Probe], probes: float = np.inf) -> float:
        """It makes at least one probe, and otherwise at most `probes`."""
        search = self.search
        tried: dict[Probe, tuple[float, float]] = {}

        def attempt(u: np.ndarray) -> None:
            is_affordable = len(tried) < probes and search.affords()
            moves = [np.linalg.norm(self._model(x).slopes @ (u - x.u)) for x in tried]
            if not tried or (is_affordable and min(moves) > _TOLERANCE):
                probe = search.probe(u)
                tried[probe] = self._merit(probe)

        for u in self._starts(centres):
            attempt(u)
        if not tried:
            raise UnattainableError
        factor = _ROUGH_FACTOR if search.chart.step.any() or not search.guided else 1
        jitter = _JITTER if search.guided else _UNGUIDED_JITTER
        setbacks = 0
        for _ in range(factor * _MOST_STEPS):
            best = max(tried, key=tried.__getitem__)
            errors, slopes = self._model(centres[0] if best.failed else best)
            errors = errors * (not best.failed) / (1 + setbacks)
            if best.failed or setbacks:
                errors += jitter * search.rng.standard_normal(len(errors))
            if (u := self.nearest(best.u, Linear(errors, slopes))) is not None:
                attempt(u)
            setbacks = setbacks + 1 if max(tried.values()) == tried[best] else 0
            if setbacks >= factor * _SETBACKS:
                break
        return max(tried.values())[0]


def find_p_value(
    search: Search,
    trail: Trail,
    index: int,
    value: float,
    interval: Interval,
    probes: float = np.inf,
) -> float:
    """For one quantity. Where doubt moved its interval's end outward, the p-value rises too."""
    centres = trail.centres
    found = Hypothesis(search, [index], [value]).greatest_p_value(centres, probes)
    middles = search.target(index).values(np.array([centre.u for centre in centres]))
    may_be_a_gap = middles.min() < value < middles.max()
    return trail.allowing_for_doubt(found, value in interval and not may_be_a_gap)


def _profiled_values(
    search: Search, centres: list[Probe], index: int, interval: Interval
) -> np.ndarray:
    target = search.target(index)
    centres = centres[:_MOST_PROFILED_PIECES]
    middles = target.values(np.array([centre.u for centre in centres]))
    radii = np.array([target.rise(x.u, search.frame(x, target.row))[1] for x in centres])
    # An end may be infinite, or the interval empty.
    ends = np.array([interval.low, interval.high])
    ends = np.where(np.isfinite(ends), ends, middles[0] + 3 * radii[0] * np.array([-1, 1]))
    count = int(min(_PROFILE_VALUES, search.probes_left))
    sides = []
    for end in ends:
        shares = np.linspace(0, 1 + 2 * _PROFILE_MARGIN, max(count + 1, 4) // 2)
        # One value is the end itself, which may be a bound.
        shares[np.argmin(np.abs(shares[1:] - 1)) + 1] = 1
        sides.append(middles[0] * (1 - shares) + shares * end)
    around = middles[:, None] + radii[:, None] * _AROUND_A_PIECE
    has_room = len(centres) > 1 and search.affords(count + around.size)
    values = np.concatenate([*sides, around.ravel() if has_room else []])
    chart = search.chart
    if index < chart.size:  # a parameter keeps to its bounds and its steps
        xs = np.clip(values[:, None], chart.low, chart.high)
        values = chart.to_x(chart.snap(chart.to_u(xs)))[:, chart.theta.display_order()[index]]
    return np.unique(values)


def find_profile(
    search: Search, trail: Trail, index: int, interval: Interval
) -> dict[float, float]:
    """The p-values at values around the interval, but for those that no theta has."""
    centres = trail.centres
    values = _profiled_values(search, centres, index, interval)
    curve = {}
    # Outward from the estimate, so that each value's search can start from the last one's.
    (middle,) = search.target(index).values(centres[0].u[None])
    for done, value in enumerate(sorted(values.tolist(), key=lambda value: abs(value - middle))):
        probes = search.probes_left // (len(values) - done)
        if search.affords():
            with contextlib.suppress(UnattainableError):
                curve[value] = find_p_value(search, trail, index, value, interval, probes)
    return dict(sorted(curve.items()))
