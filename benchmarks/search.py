"""Whether the search misses anything, and what it spends: `python -m benchmarks.search [NAME...]`.

A name may be followed by a budget, and by "iid", as in `normal:300:iid`.
"""

import functools
import sys

import numpy as np

from . import likelihood
from .catalogue import named
from .report import table

REPEATS = 100
COMPLETENESS = ["two-stages", "categories", "phase", "bumps", "linear-10", "groups", "growth"]
COMPLETENESS += ["ma2", "SIR", "Ricker", "MG1Queue", "g-and-k"]
COMPLETENESS += ["aliased", "seam", "loadings", "hinge", "unknown-trials", "saturation"]
BUDGETS = [
    f"{name}:{budget}"
    for name in ("normal", "gamma-50", "negative-binomial", "cauchy")
    for budget in ("1000", "300:iid")
]
BUDGETS += ["cauchy:3000", "g-and-k:2500", "growth:3000", "ma2:3000", "groups:3000"]
BUDGETS += ["bumps:1500", "aliased:1500", "phase:1500"]
# The likelihood's intervals are slow to find, so widths are compared on fewer data sets.
COMPARED = 30


@functools.cache
def likelihood_widths(problem):
    return [np.ptp(likelihood.intervals(problem, problem.data(s))[1], 1) for s in range(COMPARED)]


def row(label):
    name, *rest = label.split(":")
    problem = named(name)
    options = {"budget": int(rest[0]), "iid": "iid" in rest} if rest else {}
    truth = likelihood.flatten(problem, problem.truth)
    covered, widths, simulations, missed, unsettled = [], [], [], [], 0
    for seed in range(REPEATS):
        result = problem.infer(seed, **options)
        intervals = result.intervals
        covered.append([x in y for x, y in zip(truth, intervals.values(), strict=True)])
        widths.append([np.nan_to_num(interval.width) for interval in intervals.values()])
        simulations.append(result.simulations)
        unsettled += any(interval.approximate for interval in intervals.values())
        left_out = [x for x, inside in zip(intervals, covered[-1], strict=True) if not inside]
        missed += [seed] * any(result.test.aimed(x).accepts(problem.truth) for x in left_out)
    missed = f"{len(missed)} (data sets {missed})" if missed else 0
    shares = 100 * np.mean(covered, 0)
    shares = shares if len(shares) <= 4 else f"{shares.min():.0f} to {shares.max():.0f}"
    if not rest:
        each = np.array(simulations) / len(truth) / 1000
        return name, shares, missed, unsettled, round(np.median(each)), round(each.max())
    if problem.log_likelihood is None:
        return label, shares, missed, np.median(widths, 0), ""
    ratios = np.array(widths[:COMPARED]) / likelihood_widths(problem)
    ratios = np.prod(ratios, axis=1) ** (1 / len(truth))
    return label, shares, missed, np.median(widths, 0), np.median(ratios)


def main(labels):
    first = ["Model", "Coverage, %", "Accepted but missed"]
    if plain := [label for label in labels if ":" not in label]:
        header = [*first, "With a `~`", "Simulations a parameter, thousands", "Most"]
        table(f"Defaults, {REPEATS} data sets", header, map(row, plain))
    if limited := [label for label in labels if ":" in label]:
        header = [*first, "Median widths", "Median ratio to the likelihood's"]
        table(f"Small budgets, {REPEATS} data sets", header, map(row, limited))


if __name__ == "__main__":
    main(sys.argv[1:] or COMPLETENESS + BUDGETS)
