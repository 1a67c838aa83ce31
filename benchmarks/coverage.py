"""The coverage of the reported intervals, after the search; and the fit p-value's error rate."""

import sys

import numpy as np

import rankjax as rj

from .problems import PROBLEMS
from .report import table

REPEATS = 200
CASES = {
    "gamma-10": ("gamma-10", None),
    "gamma-edge": ("gamma-edge", None),
    "g-and-k": ("g-and-k", None),
    "g-and-k-edge": ("g-and-k-edge", None),
    "g-and-k, budget 20,000": ("g-and-k", 20_000),
}


def coverage_row(label):
    name, budget = CASES[label]
    problem, covered, widths, missed, rejected, simulations = PROBLEMS[name], [], [], [], 0, []
    for seed in range(REPEATS):
        result = problem.infer(seed, budget=budget)
        covered.append([problem.truth[p] in result.intervals[p] for p in problem.truth])
        widths.append([np.nan_to_num(result.intervals[p].width) for p in problem.truth])
        # Projections over-cover, which could hide a weak search. This count cannot.
        missed += [seed] * any(
            not inside and bool(result.test.aimed(p).accepts(problem.truth))
            for p, inside in zip(problem.truth, covered[-1], strict=True)
        )
        rejected += result.fit_p_value <= 0.05
        simulations.append(result.simulations)
    shares, medians = 100 * np.mean(covered, 0), np.median(widths, 0)
    missed = f"{len(missed)} (data sets {missed})" if missed else 0
    return label, shares, missed, medians, 100 * rejected / REPEATS, int(np.median(simulations))


def heavy_tail_row():
    problem, covered, rejected = PROBLEMS["normal"], 0, 0
    for seed in range(REPEATS):
        data = np.random.default_rng(seed).standard_t(2, problem.n)
        result = rj.infer(problem.simulate, data, problem.bounds, key=seed)
        covered += 0 in result.intervals["loc"]
        rejected += result.fit_p_value <= 0.05
    return problem.n, 100 * covered / REPEATS, 100 * rejected / REPEATS


def main(labels):
    header = ["Model", "Coverage, %", "Accepted but missed", "Median widths"]
    header += ["Fit rejected, %", "Simulations"]
    table(
        f"Intervals, {REPEATS} data sets",
        header,
        map(coverage_row, [x for x in CASES if x in labels]),
    )
    if "misfit" in labels:
        header = ["n", "The interval for the mean covers 0, %", "Fit rejected, %"]
        table("A normal model on t(2) data", header, [heavy_tail_row()])


if __name__ == "__main__":
    main(sys.argv[1:] or [*CASES, "misfit"])
