"""Widths on structured models, with no option: `python -m benchmarks.structured [NAME ...]`."""

import argparse
import concurrent.futures
import multiprocessing
import time

import numpy as np

import rankjax as rj

from . import likelihood
from .report import table
from .structured_problems import LYNX_AND_HARE_TARGET, STRUCTURED, lynx_and_hare
from .untuned_problems import UNTUNED, UNTUNED_TARGET
from .widths import geometric_mean

CASES = STRUCTURED | {name: (make, UNTUNED_TARGET) for name, make in UNTUNED.items()}
# The RMSEs in Creel's "Inference using simulated neural moments" (2021), over 500 data sets.
CREEL = {"s": 0.064, "persistence": 0.082, "scale": 0.105}


def _widths(problem, data):
    if problem.widths is not None:
        return problem.widths(data)
    return np.ptp(likelihood.intervals(problem, data)[1], axis=1)


def row(name, repeats, folder):
    """Real data are fitted with `repeats` keys, and a model on so many new data sets."""
    make, target = CASES.get(name, (lambda: lynx_and_hare(folder), LYNX_AND_HARE_TARGET))
    problem = make()
    # JAX confuses the precisions of a constant that it has seen in both, so this has its own.
    yardstick = make()
    real = problem.observed is not None
    ratios, covered, alarms, simulations, seconds = [], [], [], [], []
    for seed in range(repeats):
        began = time.process_time()
        result = problem.infer(seed)
        seconds.append(time.process_time() - began)
        intervals = list(result.intervals.values())
        if not (real and seed):
            widths = _widths(yardstick, problem.data(seed))
        ratios.append(geometric_mean([x.width for x in intervals] / widths))
        truth = likelihood.flatten(problem, problem.truth)
        covered += [x in interval for x, interval in zip(truth, intervals, strict=True)]
        alarms.append(result.fit_p_value <= 0.05 or result.dependent)
        simulations.append(result.simulations // len(intervals))
    coverage = "" if real else f"{sum(covered)} of {len(covered)}"
    costs = round(np.median(simulations) / 1000), round(seconds[0]), round(np.median(seconds[1:]))
    return name, np.median(ratios), max(ratios), target, coverage, int(sum(alarms)), *costs


def _in_a_new_process(*arguments):
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
        return executor.submit(row, *arguments).result()


def volatility_errors(repeats):
    problem = STRUCTURED["volatility"][0]()
    fits = [rj.fit(problem.test(seed)).theta for seed in range(repeats)]
    for name, published in CREEL.items():
        squares = (np.array([fit[name] for fit in fits]) - problem.truth[name]) ** 2
        error = np.sqrt(squares.mean())
        yield name, error, squares.std() / (2 * error * np.sqrt(repeats)), published


def main(names=(*CASES, "creel"), repeats=10, folder=None):
    header = ["Model", "Median width ratio", "Greatest", "Target", "Covered", "Misfit alarms"]
    header += ["Simulations a parameter, thousands", "First answer, CPU s", "New data, CPU s"]
    models = [name for name in names if name != "creel"] + ["lynx-and-hare"] * bool(folder)
    table("Structured models", header, (_in_a_new_process(x, repeats, folder) for x in models))
    if "creel" in names:
        header = ["Parameter", "RMSE", "Standard error", "Creel"]
        table("Stochastic volatility", header, volatility_errors(50 * repeats))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CASES, "creel"])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--folder", help="holds lynx_hare.csv, which no package ships")
    main(**vars(parser.parse_args()))
