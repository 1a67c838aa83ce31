"""What the fast paths gain, and what they cost in region size."""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import rankjax as rj

from .mmd_job import THETA, prepared_test
from .report import first_and_warm, table


def warm(fn, *args):
    return first_and_warm(lambda: fn(*args))[1]


def ratios():
    def rank_time(n, d=1, **options):
        return warm(prepared_test(100, n, d, adaptive=True, **options).rank, THETA)

    for d in (1, 16):
        yield (
            f"All pairs / shared, features, d = {d}",
            rank_time(1000, d, reference="all_pairs") / rank_time(1000, d),
            "1.5 or less",
        )
    for method, d in [("exact", 1), ("exact", 16), ("features", 1), ("features", 16)]:
        test, theta = prepared_test(100, 1000, d, method, adaptive=True), {"shift": jnp.zeros(())}
        value = eqx.filter_jit(lambda theta, test: test.smoothed_rank(theta))
        both = eqx.filter_jit(eqx.filter_value_and_grad(value))
        yield (
            f"Value and gradient / value, {method}, d = {d}",
            warm(both, theta, test) / warm(value, theta, test),
            "1.3 or less",
        )
    key, shape = jax.random.key(0), jnp.array(2.5)
    ours = jax.jit(lambda key, shape: rj.models.sample_gamma(key, shape, 50_000))
    theirs = jax.jit(lambda key, shape: jax.random.gamma(key, shape, (50_000,)))
    yield (
        "`jax.random.gamma` / `sample_gamma`, 50,000 draws",
        warm(theirs, key, shape) / warm(ours, key, shape),
        "5 or more",
    )


def located(key, theta, n, d):
    """The shift moves the first column, and the scale stretches them all."""
    return theta["scale"] * jax.random.normal(key, (n, d)) + theta["shift"] * (jnp.arange(d) == 0)


def size_row(d, data_sets=6, rays=10):
    """Areas by bisection along rays from the truth, since a grid of exact ranks is slow."""

    def simulate(key, theta, n):
        return located(key, theta, n, d)

    def area(test):
        radii = []
        for angle in 2 * np.pi * np.arange(rays) / rays:
            low, high = 0.0, 0.8
            for _ in range(8):
                r = (low + high) / 2
                theta = {"shift": r * np.cos(angle), "scale": np.exp(r * np.sin(angle) / d**0.5)}
                low, high = (r, high) if test.accepts(theta) else (low, r)
            radii.append((low + high) / 2)
        return np.sum(np.square(radii))

    areas, seed = [], 0
    while len(areas) < data_sets:
        data, seed = np.random.default_rng(seed).normal(size=(1000, d)), seed + 1
        statistics = rj.MMD(), rj.MMD(method="exact")
        tests = [rj.RankTest(simulate, data, key=seed, statistic=s, m=100) for s in statistics]
        if tests[1].accepts({"shift": 0.0, "scale": 1.0}, 0.8):  # so that the rays start inside
            areas.append([area(test) for test in tests])
    shares = np.divide(*np.transpose(areas))
    return d, shares.mean(), shares.min(), shares.max()


def busy(rng, theta, n, seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return rng.normal(theta["loc"], 1, n)


def one_millisecond(rng, theta, n):
    return busy(rng, theta, n, 0.001)


def ten_milliseconds(rng, theta, n):
    return busy(rng, theta, n, 0.01)


def adapter():
    theta, data, rng = (
        {"loc": 0.0},
        np.random.default_rng(0).normal(size=100),
        np.random.default_rng(0),
    )

    def rank_time(fn, **options):
        test = rj.RankTest(
            rj.from_numpy(fn, executor=options.pop("executor", None)), data, key=0, **options
        )
        return warm(test.rank, theta), test

    seconds, test = rank_time(one_millisecond)
    calls = test.ranker(test.parameters(theta)).simulations_per_rank
    alone = warm(lambda: [one_millisecond(rng, theta, 100) for _ in range(calls)])
    yield "A default rank / its NumPy simulations alone, at 1 ms", seconds / alone, "1.2 or less"
    times = []
    for workers in (1, 2):
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            times.append(rank_time(ten_milliseconds, executor=pool, statistic=rj.MMD())[0])
    yield "One worker / two, at 10 ms", times[0] / times[1], "1.7 or more"


if __name__ == "__main__":
    parts = sys.argv[1:] or ["times", "sizes"]
    if "times" in parts:
        table("Ratios of warm times", ["", "Measured", "Target"], [*ratios(), *adapter()])
    if "sizes" in parts:
        header = ["d", "Mean ratio", "Least", "Greatest"]
        table("Region area, default MMD / exact, n = 1,000", header, map(size_row, (1, 2, 16)))
