"""The papers' limits and bounds, as calls that measure them on your own model.

Z₀ is the observed reference variable at theta, and F the distribution function of a simulated one.
The limit and its bounds assume that the simulated variables are independent, given the pilot. That
holds for `Score`, `Statistic`, and `MMD` with a shared or independent reference. All pairs and
`SimulatedScore` pool the m data sets, so those calls refuse them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, PyTree

from ._core import compiled
from ._core import keys as _keys
from ._core.limits import check_count
from ._core.ranks import Band
from ._data.checks import as_array
from ._ranking.evaluation import Evaluation
from ._ranking.rank_test import RankTest
from ._ranking.ranker import Ranker
from ._ranking.repeats import repeat_test
from ._simulators.base import SimulatorLike
from ._simulators.connect import example_data
from ._space.parameters import Parameters
from ._statistics.base import AbstractStatistic
from ._statistics.mmd import MMD
from .kernels._base import Kernel, as_kernel
from .kernels._exact import cross_mean, within_mean

__all__ = [
    "Power",
    "deviations",
    "dkw_bound",
    "dkw_m",
    "embedding_distance",
    "largest_deviation",
    "limit_rank",
    "normalised_rank",
    "power",
]


def normalised_rank(test: RankTest, theta: PyTree) -> Float[Array, ""]:
    """The rank divided by m."""
    return test.rank(theta) / test.m


def _before(ranker: Ranker, theta: Parameters) -> Array:
    return Evaluation(ranker, theta).ranking().before()


def _below(ranker: Ranker, theta: Parameters, m: int) -> np.ndarray:
    """Which of m - 1 simulated variables rank before the observed one. Growing m only adds more."""
    if not ranker.statistic.separable:
        raise ValueError(
            "This needs independent simulated reference variables, and all pairs and "
            "`SimulatedScore` pool the m data sets. Use `MMD()`, `Score` or `Statistic`."
        )
    return np.asarray(ranker.varied(m=m).run(_before, theta))[1:]


def limit_rank(test: RankTest, theta: PyTree, *, draws: int = 10_000) -> float:
    """F(Z₀), to which the normalised rank tends as m grows.

    It is estimated from `draws` further simulations, with a standard error below 0.5 / √draws.
    """
    parameters = test.parameters(theta)
    below = _below(test.ranker(parameters), parameters, test.m + check_count("draws", draws, 1))
    return float(below[test.m - 1 :].mean())


def dkw_bound(m: Any, error: Any) -> Any:
    """P(|rank / m - F(Z₀)| > error) is at most 2 exp(-2 m error² + 4 error), and at most 1.

    This is the Dvoretzky-Kiefer-Wolfowitz inequality, so it holds for all Z₀ at once, at one theta.

    >>> round(float(rj.theory.dkw_bound(1000, 0.05)), 4)
    0.0165
    """
    m = np.asarray(m)
    error = np.asarray(error)
    if not (np.all(m >= 2) and np.all(error > 0)):
        raise ValueError("`m` must be at least 2, and `error` positive.")
    return np.minimum(1, 2 * np.exp(-2 * m * error**2 + 4 * error))


def dkw_m(error: float, confidence: float = 0.95) -> int:
    """The least m at which `dkw_bound(m, error)` is at most 1 - confidence.

    >>> rj.theory.dkw_m(0.05)
    778
    """
    if not (0 < error < 1 and 0 < confidence < 1):
        raise ValueError("`error` and `confidence` must lie between 0 and 1.")
    return math.ceil((math.log(2 / (1 - confidence)) + 4 * error) / (2 * error**2))


def deviations(
    test: RankTest,
    thetas: Sequence[PyTree],
    m: Sequence[int],
    *,
    keys: Sequence[_keys.KeyLike] | None = None,
    samples: Sequence[Any] | None = None,
    draws: int = 10_000,
) -> Float[np.ndarray, "thetas keys samples m"]:
    """rank / m - F(Z₀), for each theta, key, observed sample and m.

    `keys` and `samples` default to the test's own. `draws` is as for `limit_rank`.
    """
    if not isinstance(thetas, list | tuple):
        raise TypeError("`thetas` must be a list of thetas, such as `[theta]`.")
    sizes = np.array([check_count("m", size, 2) for size in m])
    seeds = [test.key] if keys is None else [_keys.as_key(key) for key in keys]
    sets = [None] if samples is None else list(samples)
    result = np.empty((len(thetas), len(seeds), len(sets), len(sizes)))
    total = int(sizes.max()) + check_count("draws", draws, 1)
    for k, sample in enumerate(sets):
        on_sample = test if samples is None else test.on_data(sample)
        for i, j in np.ndindex(result.shape[:2]):
            theta = test.parameters(thetas[i])
            below = _below(on_sample.ranker(theta).varied(key=seeds[j]), theta, total)
            result[i, j, k] = (1 + np.cumsum(below)[sizes - 2]) / sizes - below[-draws:].mean()
    return result


def largest_deviation(
    test: RankTest, thetas: Sequence[PyTree], m: Sequence[int], **options: Any
) -> Float[np.ndarray, " m"]:
    """For each m, the largest absolute value of `deviations`, which takes the same arguments.

    It tends to 0 over an infinite set too (uniform convergence), if the reference variables form a
    class of finite pseudo-dimension, as the score of an exponential family does.
    """
    return np.abs(deviations(test, thetas, m, **options)).max(axis=(0, 1, 2))


class Power(NamedTuple):
    n: np.ndarray
    normalised_ranks: Float[np.ndarray, "n repeats"]
    power: np.ndarray  # the share of repeats that reject, for each n


def power(
    simulate: SimulatorLike,
    truth: PyTree,
    theta: PyTree,
    n: Sequence[int],
    *,
    key: _keys.KeyLike,
    repeats: int = 100,
    statistic: AbstractStatistic | None = None,
    m: int = 20,
    level: float = 0.95,
) -> Power:
    """The rank at `theta` of data simulated at `truth`, as n grows.

    A consistent statistic sends it to 1 wherever the two distributions differ, and leaves it
    uniform where they agree. That needs independent rows and the exact sum of a characteristic
    kernel, such as the default here, `MMD(method="exact")`: no finite features are characteristic.
    """
    statistic = MMD(method="exact") if statistic is None else statistic
    true, tested = (Parameters.of(x, None) for x in (truth, theta))
    band = Band.of(check_count("m", m, 2), level)
    repeats = check_count("repeats", repeats, 1)
    sizes = [check_count("n", size, 1) for size in n]
    runs = []
    for size in sizes:
        data = example_data(simulate, true, size)
        ranker = RankTest(simulate, data, key=key, statistic=statistic, m=m).ranker(true)
        if not ranker.takes(tested):
            raise ValueError("`truth` and `theta` must have the same names and shapes.")
        runs.append(repeat_test(ranker, true, tested, band, repeats))
    return Power(
        np.array(sizes),
        np.array([np.where(finite, ranks / m, np.nan) for ranks, _, finite in runs]),
        np.array([1 - accepted[finite].mean() for _, accepted, finite in runs]),
    )


def embedding_distance(
    sample: Any,
    simulate: SimulatorLike,
    theta: PyTree,
    kernel: Kernel | Callable,
    *,
    key: _keys.KeyLike,
    draws: int = 20_000,
) -> Float[Array, ""]:
    """|μ(sample) - μ(theta)|², between the empirical and the true kernel mean embedding.

    By the law of large numbers it tends to 0 for a growing sample of independent rows from theta,
    if E k(X, X) is finite. The true embedding is estimated without bias from `draws` rows. The
    kernel needs an explicit bandwidth.
    """
    seed = _keys.stream(_keys.as_key(key), _keys.Stream.THEORY)
    truth = as_array(simulate(seed, theta, check_count("draws", draws, 2)))
    rows = as_array(sample)
    traced = as_kernel(kernel).traced(truth.shape[1:])
    return compiled.run(_embedding_distance, rows.reshape(-1, *truth.shape[1:]), truth, traced)


def _embedding_distance(sample: Array, truth: Array, kernel: Kernel) -> Float[Array, ""]:
    kernel = kernel.adapt(truth, scales=False)
    xs = kernel.embed(sample)
    ys = kernel.embed(truth)
    return cross_mean(kernel, xs, xs) - 2 * cross_mean(kernel, xs, ys) + within_mean(kernel, ys)
