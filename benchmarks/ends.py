"""Whether the search finds the true ends, by searches that share no code with it."""

import numpy as np

import rankjax as rj
from rankjax._ranking.ranker import Ranker

from .problems import PROBLEMS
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


def slow_errors(problem, seed, steps=500):
    """The same by differential evolution among accepted points, pushing at each end in turn."""
    result, rng = problem.infer(seed), np.random.default_rng(seed)
    names, box = list(problem.truth), np.array([problem.bounds[p] for p in problem.truth])
    widths = np.array([result.intervals[p].width for p in names])
    for j, name in enumerate(names):
        test = result.test.aimed(name)
        accepts = test.changed(Ranker.with_kept_noise).accepts
        pool = [np.array([result.estimate[p] for p in names])]
        for sign in (-1, 1):
            for step in range(steps):
                ranked = sorted(pool, key=lambda x: -sign * x[j])
                elite = ranked[: max(8, int(len(pool) * (1 - step / steps) ** 2))]
                a, b, c = (elite[i] for i in rng.integers(len(elite), size=3))
                shake = widths * rng.standard_normal(len(names)) * 10 ** rng.uniform(-2.5, -0.7)
                x = max(a, b, key=lambda x: sign * x[j]) + rng.uniform(0.2, 0.9) * (b - c) + shake
                x[j] += sign * abs(shake[j])
                x = np.clip(x, *box.T)
                if accepts(dict(zip(names, x, strict=True))):
                    pool.append(x)
        values, (low, high) = np.array(pool)[:, j], result.intervals[name]
        yield from [(values.min() - low) / widths[j], (high - values.max()) / widths[j]]


def row(name, errors, data_sets):
    found = 100 * np.array([list(errors(PROBLEMS[name], seed)) for seed in range(data_sets)])
    method = "grid" if errors is grid_errors else "slow search"
    return name, method, found.size, found.min(), np.median(found), found.max()


if __name__ == "__main__":
    cases = [(name, grid_errors, 3) for name in ("gamma-10", "gamma-50", "negative-binomial")]
    cases += [
        ("regression", slow_errors, 1),
        ("g-and-k", slow_errors, 3),
        ("mixture", slow_errors, 1),
    ]
    header = ["Model", "Against", "Ends", "Least margin, %", "Median", "Greatest"]
    table("How far outside the other search's ends", header, (row(*case) for case in cases))
