"""Interval widths, region areas and the estimate's error, as ratios to the likelihood's."""

import sys

import numpy as np

import rankjax as rj

from . import likelihood
from .problems import PROBLEMS
from .report import table

WIDTHS = {
    "negative-binomial": 1.25,
    "normal": 1.25,
    "cauchy": 1.25,
    "gamma-50": 1.25,
    "regression": 1.4,
    "bivariate": 1.4,
    "mixture": 1.4,
    "g-and-k": 1.25,
    "ar1": 1.6,
    "beta": "not tuned on",
    "logistic": "not tuned on",
    "zero-inflated": "not tuned on",
}
AREAS = {
    "poisson": 1.15,
    "negative-binomial": 1.15,
    "bernoulli": 1.15,
    "normal": 1.15,
    "cauchy": 1.15,
    "gamma-50": 1.2,
    "gamma-10": 1.5,
    "uniform": 1.5,
}


def geometric_mean(values):
    return np.exp(np.mean(np.log(values)))


def width_row(name, repeats=30):
    problem, ratios, errors = PROBLEMS[name], [], []
    truth = np.array(list(problem.truth.values()))
    for seed in range(repeats):
        result = problem.infer(seed)
        estimate, ends = likelihood.intervals(problem, problem.data(seed))
        ratios.append([result.intervals[p].width for p in problem.truth] / np.ptp(ends, axis=1))
        errors.append([[result.estimate[p] for p in problem.truth] - truth, estimate - truth])
    ours, theirs = np.sqrt(np.mean(np.square(errors), axis=0))
    means = np.mean(ratios, axis=0)
    by_name = ", ".join(f"{p} {ratio:.2f}" for p, ratio in zip(problem.truth, means, strict=True))
    return (
        name,
        problem.n,
        by_name,
        geometric_mean(means),
        WIDTHS[name],
        geometric_mean(ours / theirs),
    )


def area(grid, accepted):
    cells = np.meshgrid(*map(np.gradient, grid.values()), indexing="ij")
    return (np.prod(cells, axis=0) * accepted).sum()


def area_row(name, repeats=20):
    """Both regions on one grid, widened until neither touches an edge inside the bounds."""
    problem, areas = PROBLEMS[name], []
    for seed in range(repeats):
        test, data = problem.test(seed), problem.data(seed)
        intervals, margin = problem.infer(seed).intervals, 0.3
        while True:
            grid = {}
            for p, (low, high) in problem.bounds.items():
                to, back = (np.log, np.exp) if low > 0 else (np.asarray, np.asarray)
                a, b = to(tuple(intervals[p]))
                ends = np.clip(back([a - margin * (b - a), b + margin * (b - a)]), low, high)
                grid[p] = back(np.linspace(*to(ends), 400 if len(problem.bounds) == 1 else 28))
                grid[p] = np.clip(grid[p], low, high)
            both = rj.region(test, grid).accepted, likelihood.accepted(problem, data, grid)
            if not any(
                np.take(both[0] | both[1], side, axis).any()
                and not np.isclose(grid[p][side], problem.bounds[p][side])
                for axis, p in enumerate(grid)
                for side in (0, -1)
            ):
                break
            margin *= 2
        areas.append([area(grid, accepted) for accepted in both])
    ours, theirs = np.transpose(areas)
    return name, problem.n, np.mean(ours / theirs), AREAS[name]


def privatised_rows(repeats=100):
    results = [PROBLEMS["privatised"].infer(seed) for seed in range(repeats)]
    for name, published in [("mu", 0.599), ("sigma", 0.756)]:
        widths = [np.nan_to_num(result.intervals[name].width) for result in results]
        covered = np.mean([1.0 in result.intervals[name] for result in results])
        yield name, np.mean(widths), np.std(widths) / np.sqrt(repeats), published, covered


def key_row(name, m, data_sets=3, keys=10):
    """The standard deviation of an end over keys, as a share of the width."""
    problem, shares = PROBLEMS[name], []
    for seed in range(data_sets):
        results = [problem.infer(seed, key=100 + key, m=m) for key in range(keys)]
        ends = np.array([[tuple(i) for i in result.intervals.values()] for result in results])
        shares.append(ends.var(0, ddof=1) / np.diff(ends).mean(0) ** 2)
    shares = 100 * np.sqrt(np.mean(shares, axis=0))
    return name, m, np.sqrt(np.mean(shares**2)), shares.max()


def main(parts):
    if "widths" in parts:
        header = ["Model", "n", "Mean width ratio", "Geometric mean", "Target", "RMSE ratio"]
        table("Interval widths", header, map(width_row, WIDTHS))
    if "areas" in parts:
        table("Joint regions", ["Model", "n", "Mean area ratio", "Target"], map(area_row, AREAS))
    if "privatised" in parts:
        header = ["Parameter", "Mean width", "Standard error", "Awan and Wang", "Coverage"]
        table("Privatised data", header, privatised_rows())
    if "keys" in parts:
        cases = [
            (name, 1000) for name in ("negative-binomial", "gamma-10", "regression", "g-and-k")
        ]
        cases += [("gamma-50", m) for m in (200, 500, 1000)]
        header = ["Model", "m", "Typical end, % of width", "Worst end"]
        table("Movement between keys", header, (key_row(*case) for case in cases))


if __name__ == "__main__":
    main(sys.argv[1:] or ["widths", "areas", "privatised", "keys"])
