"""Every verb and statistic, small and large, each in a fresh process."""

import sys

import numpy as np

from .report import first_and_warm, hand_back, in_fresh_process, table

BOUNDS, TRUTH = {"loc": (-100, 100), "scale": (0.01, 100)}, {"loc": 0.0, "scale": 1.0}
# The call, the statistic, n, the number of columns, and m or the grid's side where it is not usual.
CASES = [
    *(("rank", "default", n, 1, None) for n in (100, 1000, 10_000, 100_000)),
    ("rank", "default", 100, 1, 10_000),
    *(("rank", "default", 100, columns, None) for columns in (30, 300)),
    *(("rank", "MMD", n, 1, None) for n in (100, 10_000, 100_000, 1_000_000)),
    *(("rank", name, n, 1, None) for name in ("Score", "Statistic") for n in (100, 10_000)),
    *((verb, "default", n, 1, None) for verb in ("fit", "infer") for n in (100, 10_000)),
    *((verb, "default", 100, 1, None) for verb in ("interval", "region", "rashomon_set", "audit")),
    *((verb, "MMD", 100, 1, None) for verb in ("fit by Adam", "fit by SPSA", "interval")),
    *(("region on a grid", "MMD", 2000, 1, side) for side in (20, 63)),
    ("mmd2", "exact", 50_000, 1, None),
]


def job(call, statistic, n, columns, size):
    import jax

    import rankjax as rj

    def simulate(key, theta, n):
        return theta["loc"] + theta["scale"] * jax.random.normal(key, (n, columns))

    data = np.random.default_rng(0).normal(size=(n, columns))
    chosen = {
        "MMD": rj.MMD(),
        "Score": rj.Score(rj.models.Normal().log_likelihood),
        "Statistic": rj.Statistic(lambda key, theta, x: abs(x.mean() - theta["loc"])),
    }.get(statistic)
    test = rj.RankTest(
        simulate, data, BOUNDS, key=0, statistic=chosen, m=size if call == "rank" else None
    )
    grid = {"loc": np.linspace(-0.2, 0.2, size or 1), "scale": np.linspace(0.8, 1.2, size or 1)}
    return {
        "rank": lambda: test.rank(TRUTH),
        "fit": lambda: rj.fit(test),
        "fit by Adam": lambda: rj.fit(test, objective="smoothed_rank"),
        "fit by SPSA": lambda: rj.fit(test, gradient=rj.SPSA()),
        "infer": lambda: rj.infer(simulate, data, BOUNDS, key=0),
        "interval": lambda: rj.interval(test, "loc"),
        "region": lambda: rj.region(test),
        "region on a grid": lambda: rj.region(test, grid),
        "rashomon_set": lambda: rj.rashomon_set(test, 10),
        "audit": lambda: rj.audit(simulate, TRUTH, n, key=0, repeats=200),
        "mmd2": lambda: rj.mmd2(data, data + 1, rj.kernels.Gaussian(1.0)),
    }[call]


def row(index):
    call, statistic, n, columns, size = CASES[index]
    detail = f", {columns} columns" * (columns > 1)
    detail += (
        "" if size is None else f", m = {size:,}" if call == "rank" else f", {size**2:,} points"
    )
    result = in_fresh_process("scaling", index)
    return call, statistic, f"{n:,}{detail}", result["first"], result["warm"], result["memory"]


if __name__ == "__main__":
    if sys.argv[1:]:
        first, warm = first_and_warm(job(*CASES[int(sys.argv[1])]), 0.2)
        hand_back({"first": first, "warm": warm})
    else:
        header = ["Call", "Statistic", "n", "First call, s", "Warm, s", "Peak MB"]
        table("Every verb and statistic", header, map(row, range(len(CASES))))
