"""The ridge of a surrogate: at each height of a quantity, the point likeliest to be accepted.

It is a profile, as of a likelihood, and costs no simulation. A ladder of points runs through the
region in the direction in which the quantity rises. Each rung moves sideways, by Newton steps in
the region's own frame, to lower the largest of the surrogate's sizes less its standard error.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .probe import Probe
from .search import Search, Target
from .surrogate import Surrogate

# The rungs' heights above the probe, in the region's radii. The low ones are for a quantity that
# turns back, as 1 / theta does.
_RUNGS = np.array([-1.5, -0.6, -0.2, -0.05, 0.03, 0.12, 0.3, 0.6, 0.85, 1.1, 1.5, 2.2])
_BETWEEN_RUNGS = 10
_STEPS = 2
# Each rung tries so many steps at a time, of these least and greatest lengths.
_TRIALS = 8
_LENGTHS = (0.15, 1.5)
# Sizes count as meeting when they are about this close. Each trial draws its own closeness.
_MEETING_GAPS = (0.01, 1)
_DIFFERENCE = 1e-3
# The first step also tries so many points all across the region, which may end in several tips.
_WIDE_TRIALS = 24
_WIDE = (0.3, 0.9)
# A rung that is beyond the edge heeds up to so many standard errors.
_MOST_OPTIMISM = 2.5
# The region may go on beyond a gap, if the size there stays below this.
_PASSABLE = 1.4
# Where the test is rough, some point nearby is this many standard deviations lower than the mean.
# The first so much of that is left to the margin that every end gets.
_LUCK = 2.0
_LUCK_IN_MARGIN = 0.04


class Ridge(NamedTuple):
    """Points in order along it."""

    us: Float[np.ndarray, "points p"]
    values: Float[np.ndarray, " points"]
    # The chance that the test accepts something near each point, and the point itself.
    hopes: Float[np.ndarray, " points"]
    chances: Float[np.ndarray, " points"]


def _below(t: np.ndarray) -> np.ndarray:
    """Student's distribution with 4 degrees of freedom: standard errors come from few probes."""
    x = t / np.sqrt(4 + t**2)
    return 0.5 + x * (3 - x**2) / 4


def _margin(limit: float, means: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """In standard errors, how far the worst size is below a limit. Those above err by a factor."""
    above = np.maximum(means, limit)
    return np.min((np.maximum(limit - means, 0) - above * np.log(above / limit)) / errors, axis=0)


def _log_uniform(rng: np.random.Generator, ends: tuple[float, float], *shape: int) -> np.ndarray:
    return np.exp(rng.uniform(np.log(ends[0]), np.log(ends[1]), shape))


def trace_ridge(
    search: Search, surrogate: Surrogate, target: Target, centre: Probe, frame: np.ndarray
) -> Ridge:
    rng = search.rng
    size = search.chart.size
    forward, extent = target.rise(centre.u, frame)
    sideways = np.eye(size) - np.outer(forward, forward)

    def heights(us: np.ndarray) -> np.ndarray:
        return np.nan_to_num(target.values(us), nan=-np.inf, posinf=np.inf, neginf=-np.inf)

    def luckiest(us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = surrogate(us)
        return sizes.means - np.maximum(_LUCK * sizes.roughness - _LUCK_IN_MARGIN, 0), sizes.errors

    def losses(points: Float[np.ndarray, "rungs trials p"], optimism: np.ndarray) -> np.ndarray:
        """For each size. Height makes up for size at the rate that it does at the edge."""
        us = points.reshape(-1, size)
        means, errors = luckiest(us)
        hopeful = means - np.repeat(optimism, points.shape[1]) * errors
        with np.errstate(invalid="ignore"):
            gains = heights(search.chart.snap(us)).reshape(points.shape[:2])
            gains = np.clip(np.nan_to_num((gains - gains[:, :1]) / (extent or 1)), -1, 1)
        return (hopeful * np.abs(hopeful)).reshape(-1, *points.shape[:2]) - 2 * gains

    def wide_steps() -> np.ndarray:
        steps = rng.standard_normal((len(_RUNGS), _WIDE_TRIALS, size)) @ sideways
        return (
            steps
            * rng.uniform(*_WIDE, (_WIDE_TRIALS, 1))
            / np.linalg.norm(steps, axis=-1)[..., None]
        )

    def moved(rungs: np.ndarray, steps: np.ndarray, optimism: np.ndarray) -> np.ndarray:
        steps[:, 0] = 0
        trials = (rungs[:, None] + steps @ sideways @ frame.T).reshape(-1, size)
        trials = search.edges.project(trials, frame, forward).reshape(steps.shape)
        return trials[np.arange(len(rungs)), np.argmin(losses(trials, optimism).max(0), axis=1)]

    def newton_steps(rungs: np.ndarray, optimism: np.ndarray) -> np.ndarray:
        beside = rungs[:, None] + _DIFFERENCE * np.vstack([np.zeros(size), frame.T])
        beside = losses(beside, optimism)
        gradients = (beside[..., 1:] - beside[..., :1]) / _DIFFERENCE
        # Where two sizes meet, the way down is a mixture of their gradients.
        gaps = (beside[..., 0].max(0) - beside[..., 0]).T
        weights = rng.exponential(size=(len(rungs), _TRIALS, len(beside))) ** 2
        weights *= np.exp(-gaps[:, None] / _log_uniform(rng, _MEETING_GAPS, _TRIALS, 1))
        steps = -(weights / weights.sum(-1, keepdims=True)) @ gradients.swapaxes(0, 1) / 2
        steps /= np.maximum(np.linalg.norm(steps, axis=-1, keepdims=True), 1)
        return steps * _log_uniform(rng, _LENGTHS, _TRIALS, 1)

    outline = search.outline(centre, target.row)
    to_middle = (outline.slopes @ frame).T @ outline.errors @ sideways
    rungs = centre.u + (_RUNGS[:, None] * forward + to_middle) @ frame.T
    rungs = bold = search.edges.project(rungs, frame, forward)
    if size > 1:
        optimism = np.zeros(len(rungs))
        for _ in range(_STEPS):
            rungs = moved(rungs, newton_steps(rungs, optimism), optimism)
        optimism = np.clip(-_margin(1, *luckiest(rungs)), 1, _MOST_OPTIMISM)
        bold = moved(rungs, wide_steps(), optimism)
        for _ in range(_STEPS - 1):
            bold = moved(bold, newton_steps(bold, optimism), optimism)
    count = (len(rungs) - 1) * _BETWEEN_RUNGS + 1
    places = np.arange(count) / _BETWEEN_RUNGS
    lower = np.minimum(places.astype(int), len(rungs) - 2)
    us = rungs[lower] + (places - lower)[:, None] * (rungs[lower + 1] - rungs[lower])
    us = np.vstack([us + (bold - rungs)[np.round(places).astype(int)], us])
    us = search.edges.project(us, frame)
    means, errors = luckiest(us)
    hopes = _below(_margin(1, means, errors))
    passable = _below(_margin(_PASSABLE, means, errors)).reshape(2, count)[1]
    behind, ahead = np.split(passable, [np.count_nonzero(_RUNGS < 0) * _BETWEEN_RUNGS])
    reached = np.append(np.minimum.accumulate(behind[::-1])[::-1], np.minimum.accumulate(ahead))
    reached = np.tile(np.minimum(2 * reached, 1), 2)
    means, errors, roughness, astray = surrogate(us)
    means[0] = np.sqrt(means[0] ** 2 + astray)
    chances = _below(_margin(1, means, np.hypot(errors, roughness)))
    return Ridge(us, heights(us), hopes * reached, chances * reached)
