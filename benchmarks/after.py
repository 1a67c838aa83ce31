"""What follows a fit: `python -m benchmarks.after [p_values predictions comparisons times]`."""

import sys
import time

import jax
import numpy as np
from scipy import stats

import rankjax as rj

from .catalogue import named
from .report import table

REPEATS = 200
COMPARED = 100
NORMAL_BOUNDS = {"loc": (-100, 100), "scale": (0.01, 100)}
COUNT_BOUNDS = {"size": (0.01, 100), "mean": (0.01, 100)}
X = np.column_stack([np.ones(60), np.random.default_rng(1).normal(size=(60, 4))])
COEFFICIENTS = np.array([1, 0.5, 0, 0, 0])


def regression(key, theta, n):
    return X[:, : len(theta["b"])] @ theta["b"] + theta["scale"] * jax.random.normal(key, (n,))


def regress(data, columns, key):
    bounds = {"b": (np.full(columns, -10), 10), "scale": (0.01, 100)}
    return rj.infer(regression, data, bounds, key=key)


def regression_data(seed, coefficients=COEFFICIENTS):
    return X @ coefficients + np.random.default_rng(seed).normal(size=len(X))


def f_test(data, dropped):
    """With one column dropped, it is the t test."""
    whole, part = (np.linalg.lstsq(x, data)[1][0] for x in (X, np.delete(X, dropped, axis=1)))
    spare = len(X) - X.shape[1]
    return stats.f.sf((part / whole - 1) * spare / len(dropped), len(dropped), spare)


def p_values():
    found = {(2,): [], (2, 3, 4): []}
    inside, outside = [], []
    for seed in range(REPEATS):
        data = regression_data(seed)
        result = regress(data, 5, seed)
        for dropped, pairs in found.items():
            pairs.append((result.p_value({f"b[{j}]": 0 for j in dropped}), f_test(data, dropped)))
        name = list(result.intervals)[seed % 6]
        interval = result.intervals[name]
        for end, sign in zip(interval, (-1, 1), strict=True):
            inside.append(result.p_value({name: end - sign * 0.001 * interval.width}) > 0.05)
            outside.append(result.p_value({name: end + sign * 0.01 * interval.width}) <= 0.05)
    rows = []
    for dropped, pairs in found.items():
        ours, theirs = np.array(pairs).T
        rejected = [100 * np.mean(ours <= level) for level in (0.05, 0.2)]
        near = (theirs > 0.01) & (theirs < 0.1)
        gaps = np.abs(ours - theirs)
        ratio = np.median(ours[near] / theirs[near])
        rows.append((len(dropped), rejected, np.median(gaps), gaps.max(), ratio))
    header = ["Names", "Rejected at 5 and 20%, %", "Median gap to t or F", "Greatest"]
    table(f"A true hypothesis, {REPEATS} data sets", [*header, "Ratio near 0.05"], rows)
    row = f"{sum(inside)} of {len(inside)}", f"{sum(outside)} of {len(outside)}"
    table("At the ends", ["Above 0.05 just inside", "At most 0.05, 1% outside"], [row])


def prediction_row(n):
    """The chance of covering a new value is known for each interval, so none is drawn."""
    chances, ratios = [], []
    for seed in range(REPEATS):
        data = np.random.default_rng(seed).normal(3, 2, n)
        result = rj.infer(rj.models.Normal(), data, NORMAL_BOUNDS, key=seed)
        row, greatest = (result.predict(fn) for fn in (lambda x: x[0], lambda x: x.max()))
        below = stats.norm(3, 2).cdf([tuple(row), tuple(greatest)]) ** [[1], [n]]
        chances.append(100 * np.diff(below)[:, 0])
        student = 2 * stats.t.ppf(0.975, n - 1) * data.std(ddof=1) * np.sqrt(1 + 1 / n)
        ratios.append(row.width / student)
    return n, np.mean(chances, 0), np.std(chances, 0) / np.sqrt(REPEATS), np.mean(ratios)


def predictions():
    header = ["n", "Coverage of a row and of the maximum, %", "Standard errors", "Width over t's"]
    table(f"A normal model, {REPEATS} data sets", header, map(prediction_row, (10, 20, 100)))


def count_models(data, key):
    return {
        "Poisson": rj.infer(rj.models.Poisson(), data, {"rate": (0.01, 100)}, key=key),
        "negative binomial": rj.infer(rj.models.NegativeBinomial(), data, COUNT_BOUNDS, key=key),
    }


def counts(seed):
    return count_models(np.random.default_rng(seed).negative_binomial(4, 0.5, 60), seed)


def covariates(seed):
    data = regression_data(seed, np.array([1, 0.5, 0.5, 0, 0]))
    return {"one covariate": regress(data, 2, seed), "two": regress(data, 3, seed)}


def heavy_returns(key, theta, n):
    return theta["scale"] * rj.models.sample_t(key, theta["df"], (n,))


def returns(seed):
    problem = named("garch")
    bounds = {"scale": (0.01, 10), "df": (2, 100)}
    independent = rj.infer(heavy_returns, problem.data(seed), bounds, key=seed)
    return {"independent t": independent, "GARCH": problem.infer(seed)}


def comparisons():
    def row(fit, repeats):
        found = [rj.compare(fit(seed)) for seed in range(repeats)]
        wrong, right = found[0].p_values
        kept = [f"{sum(name in x.kept for x in found)} of {repeats}" for name in (right, wrong)]
        return right, kept[0], wrong, kept[1]

    cases = [(counts, COMPARED), (covariates, COMPARED), (returns, 10)]
    header = ["The right model", "Kept", "Its rival", "Kept"]
    table("Comparisons", header, (row(*case) for case in cases))


def time_row(name):
    problem = named(name)
    seconds = []

    def timed(fn):
        began = time.perf_counter()
        answer = fn()
        seconds.append(time.perf_counter() - began)
        return answer

    result = timed(lambda: problem.infer(0))
    first, interval = next(iter(result.intervals.items()))
    timed(lambda: result.p_value({first: interval.high}))
    timed(lambda: result.plot().canvas.draw())
    timed(lambda: result.profile(first))
    timed(
        lambda: result.predict(lambda data: np.max(data["y"] if isinstance(data, dict) else data))
    )
    return name, *seconds


def times():
    header = ["Model", "infer", "p_value", "plot", "profile", "predict"]
    table("First calls, s", header, map(time_row, ["normal", "g-and-k", "linear-20", "garch"]))


if __name__ == "__main__":
    parts = {fn.__name__: fn for fn in (p_values, predictions, comparisons, times)}
    for part in sys.argv[1:] or parts:
        parts[part]()
