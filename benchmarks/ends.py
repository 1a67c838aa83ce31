"""Whether the search finds the true ends, by searches that share no code with it."""

import sys

import numpy as np

import rankjax as rj
from rankjax._ranking.ranker import Ranker

from . import likelihood
from .catalogue import named
from .report import table


def grid_errors(problem, seed):
    """How far each end lies outside that of a grid with steps of 0.5%, as a share of the width."""
    result = problem.infer(seed)
    for name, other in (tuple(problem.truth), tuple(problem.truth)[::-1]):
        (low, high), width = result.intervals[name], result.intervals[name].width
        fine = width * np.linspace(-0.03, 0.03, 13)
        coarse = np.linspace(low - width, high + width, 16)
        axis = np.unique(np.clip(np.r_[coarse, low + fine, high + fine], *problem.bounds[name]))
        to, back = (np.log, np.exp) if problem.bounds[other][0] > 0 else (np.asarray, np.asarray)
        a, b = to(tuple(result.intervals[other]))
        across = back(np.linspace(a - 0.4 * (b - a), b + 0.4 * (b - a), 60))
        across = np.unique(np.clip(across, *problem.bounds[other]))
        region = rj.region(result.test.aimed(name), {name: axis, other: across})
        accepted = region.accepted_points()[name]
        yield from [(accepted.min() - low) / width, (high - accepted.max()) / width]


def dense_errors(problem, seed, points=4000):
    """The same for one parameter, by a grid over all of its bounds."""
    result = problem.infer(seed)
    ((name, interval),) = result.intervals.items()
    grid = {name: np.linspace(*problem.bounds[name], points)}
    accepted = rj.region(result.test, grid).accepted_points()[name]
    if len(accepted):
        yield (accepted.min() - interval.low) / interval.width
        yield (interval.high - accepted.max()) / interval.width


def slow_errors(problem, seed, steps=400):
    """The same by differential evolution among accepted points, pushing at each end in turn."""
    result = problem.infer(seed)
    rng = np.random.default_rng(seed)
    box = likelihood.box_of(problem)
    whole = [isinstance(bound, range) for bound in problem.bounds.values()]
    whole = likelihood.flatten(problem, dict(zip(problem.bounds, whole, strict=True))) > 0
    widths = np.array([interval.width for interval in result.intervals.values()])
    for j, (name, (low, high)) in enumerate(result.intervals.items()):
        accepts = result.test.aimed(name).changed(Ranker.with_kept_noise).accepts
        pool = [np.array(list(result.estimate.values()))]
        for sign in (-1, 1):
            for step in range(steps):
                ranked = sorted(pool, key=lambda x: -sign * x[j])
                elite = ranked[: max(8, int(len(pool) * (1 - step / steps) ** 2))]
                a, b, c = (elite[i] for i in rng.integers(len(elite), size=3))
                shake = widths * rng.standard_normal(len(widths)) * 10 ** rng.uniform(-2.5, -0.7)
                x = max(a, b, key=lambda x: sign * x[j]) + rng.uniform(0.2, 0.9) * (b - c) + shake
                x[j] += sign * abs(shake[j])
                x = np.clip(x, *box.T)
                x = np.where(whole, x.round(), x)
                if accepts(likelihood.unflatten(problem, x)):
                    pool.append(x)
        values = np.array(pool)[:, j]
        yield from [(values.min() - low) / widths[j], (high - values.max()) / widths[j]]


METHODS = {grid_errors: "grid", dense_errors: "dense grid", slow_errors: "slow search"}
# Each model's method, and its number of data sets.
CASES = {
    **dict.fromkeys(["gamma-10", "gamma-50", "negative-binomial"], (grid_errors, 3)),
    **dict.fromkeys(["phase", "bumps"], (dense_errors, 5)),
    **dict.fromkeys(["two-stages", "categories", "g-and-k", "growth"], (slow_errors, 3)),
    **dict.fromkeys(["SIR", "Ricker", "MG1Queue", "groups", "ma2"], (slow_errors, 2)),
    **dict.fromkeys(["mixture", "linear-10"], (slow_errors, 1)),
    **dict.fromkeys(
        ["aliased", "seam", "loadings", "hinge", "unknown-trials", "saturation"], (slow_errors, 3)
    ),
}


def row(name):
    errors, data_sets = CASES[name]
    found = 100 * np.hstack([list(errors(named(name), seed)) for seed in range(data_sets)])
    margins = (f"{x:.1f}" for x in (found.min(), np.median(found), found.max()))
    return name, METHODS[errors], found.size, int(np.sum(found < -3)), *margins


if __name__ == "__main__":
    header = ["Model", "Against", "Ends", "Over 3% short", "Least margin, %", "Median", "Greatest"]
    table("How far outside the other search's ends", header, map(row, sys.argv[1:] or CASES))
