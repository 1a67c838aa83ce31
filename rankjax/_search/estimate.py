"""From a start to a local optimum of the test itself."""

import math

import numpy as np

from .gauss_newton import units
from .local_model import Linear
from .probe import FAR, Probe
from .search import Search

# Scoring stops when its step is below this many standard errors in each parameter.
_TOLERANCE = 0.08
# Or when one that is below this many gains nothing: the score is then mostly noise.
_NOISY_TOLERANCE = 0.3
# If a budget allows only so many steps, any that gains nothing is the last: the ends need the rest.
_FEW_PROBES = 4
_SCORING_STEPS = 40
_SETBACKS = 4
# After a setback a step is shorter by this factor, and after a success longer.
_BACKING_OFF = 3
# A step is judged by the score alone, while misfit grows by less than this factor. Where the
# squared score is above this for each parameter, misfit also counts with this weight.
_MISFIT_GROWTH = 1.5
_FAR_SQUARE = 4
_FAR_MISFIT_WEIGHT = 0.1
# Among roots of the score, the one with less misfit wins.
_MISFIT_WEIGHT = 0.01
# Broyden's correction is damped, and dropped after a long step or if it stretches too far.
_DAMPING = 0.7
_LONG_SQUARE = 100
_MOST_STRETCH = 10
# With no score: the most probes for each parameter, and the simplex's least size in units.
_SIMPLEX_PROBES = 80
_SIMPLEX_TOLERANCE = 0.02
# Its two stages: whether it polishes, its first size in units, and its share of the probes.
_SIMPLEX_STAGES = ((False, 1.0, 0.75), (True, 0.2, 0.25))
# A unit is at most about this many standard errors of a mean.
_UNIT_ERRORS = 3


def merit(probe: Probe) -> float:
    """Lower is better."""
    if probe.failed and (probe.guide is None or probe.verdict.failures):
        return np.inf
    if probe.guide is None:
        return float(probe.verdict.smoothed_rank)
    return float(probe.distance + probe.penalty + _MISFIT_WEIGHT * probe.guide.misfit)


def _is_better(trial: Probe, probe: Probe) -> bool:
    assert trial.guide is not None and probe.guide is not None
    before, after = (np.sum(x.pointing.errors**2) for x in (probe, trial))
    rise = trial.guide.misfit - probe.guide.misfit
    tolerated = (_MISFIT_GROWTH - 1) * probe.guide.misfit + probe.guide.allowance
    is_far = before > _FAR_SQUARE * len(probe.u)
    return math.isfinite(merit(trial)) and (
        (after < before and rise < tolerated)
        or (is_far and after + _FAR_MISFIT_WEIGHT * rise < before)
    )


def step_towards(search: Search, u: np.ndarray, linear: Linear, length: float) -> np.ndarray:
    """So much of the way to the model's root, within the bounds and the edges."""
    chart = search.chart
    aim = u + length * (chart.solve(u, linear.slopes, linear.errors) - u)
    frame = linear.frame(chart.span)
    return search.edges.within(u, lambda: search.edges.project(aim[None], frame)[0], frame)


def _score(search: Search, probe: Probe, probes: float) -> Probe:
    """Fisher scoring, with Broyden's correction for where the data bend the score."""
    straight = np.eye(len(probe.pointing.errors))
    bend = straight
    length = 1.0
    setbacks = 0
    for _ in range(int(min(_SCORING_STEPS, probes))):
        errors, slopes = probe.pointing
        u = step_towards(search, probe.u, Linear(errors, bend @ slopes), length)
        move = slopes @ (u - probe.u)
        left = np.linalg.norm(move) / (length * np.sqrt(len(u)))
        tolerance = _NOISY_TOLERANCE if length < 1 and probe.accepted[0] else _TOLERANCE
        is_settled = length < 1 and probe.accepted[0] and probes <= _FEW_PROBES
        if left < tolerance or is_settled or setbacks > _SETBACKS or not search.affords():
            break
        trial = search.probe(u)
        if _is_better(trial, probe):
            surprise = errors - trial.pointing.errors - bend @ move
            bend = bend + _DAMPING * np.outer(surprise, move) / (move @ move)
            stretch = np.linalg.eigvalsh(bend + bend.T)[0] / 2
            if move @ move > _LONG_SQUARE or not 1 / _MOST_STRETCH < stretch < _MOST_STRETCH:
                bend = straight
            probe = trial
            length = min(1.0, _BACKING_OFF * length)
        else:
            bend = straight
            length /= _BACKING_OFF
            setbacks += 1
    return probe


def _simplex(search: Search, probe: Probe, probes: float) -> Probe:
    """Nelder-Mead on the excess, which is smooth, and then on the smoothed rank itself."""
    from scipy import optimize

    chart = search.chart
    best = probe
    search.units = units(search.sketcher, probe.u) * min(
        1, _UNIT_ERRORS / np.sqrt(search.ranker.sizes.n)
    )
    search.units = np.maximum(search.units, chart.step)

    def loss(v: np.ndarray, centre: np.ndarray, polish: bool) -> float:
        nonlocal best
        if not search.affords():
            return FAR
        u = centre + v * search.units
        trial = search.probe(chart.snap(u))
        best = min(best, trial, key=merit)
        outside = np.abs((np.clip(u, chart.lower, chart.upper) - u) / search.units).sum()
        return min(merit(trial) if polish else float(trial.excess[0]), FAR) + outside

    for polish, size, share in _SIMPLEX_STAGES:
        inward = np.where(best.u + search.units > chart.upper, -size, size)
        options = {
            "initial_simplex": np.vstack([np.zeros(chart.size), np.diag(inward)]),
            "maxfev": int(share * min(probes, _SIMPLEX_PROBES * chart.size)),
            "xatol": _SIMPLEX_TOLERANCE,
            "fatol": np.inf,
            "adaptive": chart.size > 2,
        }
        start = np.zeros(chart.size)
        args = (best.u, polish)
        optimize.minimize(loss, start, args, method="Nelder-Mead", options=options)
    return best


def refine(search: Search, probe: Probe, probes: float) -> Probe:
    """The local optimum, within so many more probes."""
    return (_score if search.guided else _simplex)(search, probe, probes)


def is_stationary(search: Search, probe: Probe) -> bool:
    """Whether the score, if there is one, points nowhere that the bounds allow."""
    if probe.guide is None:
        return False
    step = search.chart.solve(probe.u, probe.guide.factor, probe.guide.score) - probe.u
    return bool(np.linalg.norm(probe.guide.factor @ step) < 1)
