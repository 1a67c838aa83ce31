"""Whether the search misses anything, and what it spends: `python -m benchmarks.search [NAME...]`.

A name may be followed by a budget, and by "iid", as in `normal:300:iid`.
"""

import sys

import numpy as np

from . import likelihood
from .awkward_problems import AWKWARD
from .problems import PROBLEMS
from .report import table
from .structured_problems import STRUCTURED

REPEATS = 100
COMPLETENESS = ["two-stages", "categories", "phase", "bumps", "linear-10", "groups", "growth"]
COMPLETENESS += ["ma2", "SIR", "Ricker", "MG1Queue", "g-and-k"]
BUDGETS = ["normal:1000", "gamma-50:1000", "normal:300:iid", "gamma-50:300:iid", "g-and-k:2500"]
# The likelihood's intervals are slow to find, so widths are compared on fewer data sets.
COMPARED = 30


def row(label):
    name, *rest = label.split(":")
    problem = (PROBLEMS | AWKWARD).get(name) or STRUCTURED[name][0]()
    options = {"budget": int(rest[0]), "iid": "iid" in rest} if rest else {}
    truth = np.hstack([np.ravel(problem.truth[name]) for name in problem.bounds])
    covered, widths, simulations, missed, unsettled = [], [], [], 0, 0
    for seed in range(REPEATS):
        result = problem.infer(seed, **options)
        intervals = result.intervals
        covered.append([x in y for x, y in zip(truth, intervals.values(), strict=True)])
        widths.append([np.nan_to_num(interval.width) for interval in intervals.values()])
        simulations.append(result.simulations)
        unsettled += any(interval.approximate for interval in intervals.values())
        left_out = [x for x, inside in zip(intervals, covered[-1], strict=True) if not inside]
        missed += any(result.test.aimed(x).accepts(problem.truth) for x in left_out)
    shares = 100 * np.mean(covered, 0)
    shares = shares if len(shares) <= 4 else f"{shares.min():.0f} to {shares.max():.0f}"
    if not rest:
        each = np.array(simulations) / len(truth) / 1000
        return name, shares, missed, unsettled, round(np.median(each)), round(each.max())
    theirs = [np.ptp(likelihood.intervals(problem, problem.data(s))[1], 1) for s in range(COMPARED)]
    ratios = np.prod(np.array(widths[:COMPARED]) / theirs, axis=1) ** (1 / len(truth))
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
