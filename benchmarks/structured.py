"""Widths on structured models, with no option: `python -m benchmarks.structured [NAME ...]`."""

import argparse
import time

import numpy as np

from . import likelihood
from .report import table
from .structured_problems import LYNX_AND_HARE_TARGET, STRUCTURED, lynx_and_hare
from .widths import geometric_mean


def row(name, problem, target, repeats):
    """Real data are fitted with `repeats` keys, and a model on so many new data sets."""
    ratios, covered, simulations, seconds = [], [], [], []
    for seed in range(repeats):
        began = time.process_time()
        result = problem.infer(seed)
        seconds.append(time.process_time() - began)
        intervals = list(result.intervals.values())
        ends = likelihood.intervals(problem, problem.data(seed))[1]
        ratios.append(geometric_mean([x.width for x in intervals] / np.ptp(ends, axis=1)))
        truth = likelihood.flatten(problem, problem.truth)
        covered += [x in interval for x, interval in zip(truth, intervals, strict=True)]
        simulations.append(result.simulations // len(intervals))
    coverage = "" if problem.observed is not None else 100 * np.mean(covered)
    typical = int(np.median(simulations))
    return name, problem.n, np.nanmedian(ratios), target, coverage, typical, seconds[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(STRUCTURED))
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--folder", help="holds lynx_hare.csv, which no package ships")
    options = parser.parse_args()
    cases = [(name, STRUCTURED[name][0](), STRUCTURED[name][1]) for name in options.names]
    if options.folder:
        cases.append(("lynx and hare", lynx_and_hare(options.folder), LYNX_AND_HARE_TARGET))
    header = ["Model", "n", "Median width ratio", "Target", "Coverage, %"]
    header += ["Simulations a parameter", "First answer, CPU s"]
    table("Structured models", header, (row(*case, options.repeats) for case in cases))
