"""Shared problems. Tests reuse these objects and shapes, so that they reuse compiled code."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import rankjax as rj

NORMAL = rj.models.Normal()
BOUNDS = {"loc": (-100, 100), "scale": (0.01, 100)}
TRUTH = {"loc": 1.0, "scale": 2.0}
DATA = np.random.default_rng(0).normal(1, 2, 50)
FLOAT64 = jax.config.jax_enable_x64
# A correct library fails a check at this level once in 10,000 keys.
FALSE_ALARM = 1e-4


def off_centre(key, theta, data_set):
    return jnp.abs(data_set.mean() - theta["loc"])


OFF_CENTRE = rj.Statistic(off_centre, nonnegative=True)


def quick_test(data=DATA, bounds=BOUNDS, simulate=NORMAL, **options):
    """A test that compiles in a moment."""
    return rj.RankTest(simulate, data, bounds, **{"key": 0, "statistic": OFF_CENTRE} | options)


@functools.cache
def normal_result():
    return rj.infer(NORMAL, DATA, BOUNDS, key=0)


def learned(test):
    return test.ranker(test.parameters(test.bounds.example())).statistic.knowledge


def uniformity(ranks, m):
    return stats.chisquare(np.bincount(ranks, minlength=m + 1)[1:]).pvalue


def bernoulli(key, theta, n):
    return jax.random.uniform(key, (n,)) < theta["p"]


def sum_of_two(key, theta, n):
    return theta["a"] + theta["b"] + jax.random.normal(key, (n,))


def numpy_normal(rng, theta, n):
    return rng.normal(theta["loc"], theta["scale"], n)
