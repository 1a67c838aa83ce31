"""The papers' limits and bounds, as calls that measure them on your own model.

Z₀ is the observed reference variable at theta, and F the distribution function of a simulated one.
The limit and its bounds assume that the simulated variables are independent, given the pilot. That
holds for `Score`, `Statistic`, and `MMD` with a shared or independent reference. All pairs and
`SimulatedScore` pool the m data sets, so those calls refuse them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, PyTree

from ._core import keys as _keys
from ._core.data import as_data
from ._core.limits import check_count
from ._core.ranks import Band
from ._reports.repeats import repeat_test, with_blank_data
from ._simulators.program import Simulator
from ._statistics.base import AbstractStatistic
from ._statistics.mmd import MMD
from ._test.calls import replace
from ._test.rank_test import RankTest, ranking_at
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


def _below(test: RankTest, theta: PyTree, m: int) -> np.ndarray:
    """Which of m - 1 simulated variables rank before the observed one. Growing m only adds more."""
    if not test.statistic.separable:
        raise ValueError(
            "This needs independent simulated reference variables, and all pairs and "
            "`SimulatedScore` pool the m data sets. Use `MMD()`, `Score` or `Statistic`."
        )
    return np.asarray(ranking_at(replace(test, m=m, _draws=None), theta).before())[1:]


def limit_rank(test: RankTest, theta: PyTree, *, draws: int = 10_000) -> float:
    """F(Z₀), to which the normalised rank tends as m grows.

    It is estimated from `draws` further simulations, with a standard error below 0.5 / √draws.
    """
    return float(_below(test, theta, test.m + check_count("draws", draws, 1))[test.m - 1 :].mean())


def dkw_bound(m: Any, error: Any) -> Any:
    """P(|rank / m - F(Z₀)| > error) is at most 2 exp(-2 m error² + 4 error), and at most 1.

    This is the Dvoretzky-Kiefer-Wolfowitz inequality, so it holds for all Z₀ at once, at one theta.

    >>> round(float(rj.theory.dkw_bound(1000, 0.05)), 4)
    0.0165
    """
    m, error = np.asarray(m), np.asarray(error)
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
    sets = [test.data] if samples is None else [as_data(sample) for sample in samples]
    result = np.empty((len(thetas), len(seeds), len(sets), len(sizes)))
    for i, j, k in np.ndindex(result.shape[:3]):
        varied = replace(test, key=seeds[j], data=sets[k])
        below = _below(varied, thetas[i], int(sizes.max()) + check_count("draws", draws, 1))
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
    simulate: Simulator,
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
    test = RankTest(simulate, [0.0], key=key, statistic=statistic, m=m)
    true, tested, band = test.parameters(truth), test.parameters(theta), Band.of(m, level)
    repeats, sizes = check_count("repeats", repeats, 1), [check_count("n", size, 1) for size in n]
    runs = [repeat_test(with_blank_data(test, true, k), true, tested, band, repeats) for k in sizes]
    return Power(
        np.array(sizes),
        np.array([np.where(finite, ranks / m, np.nan) for ranks, _, finite in runs]),
        np.array([1 - accepted[finite].mean() for _, accepted, finite in runs]),
    )


def embedding_distance(
    sample: Any,
    simulate: Simulator,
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
    truth, rows = as_data(simulate(seed, theta, check_count("draws", draws, 2))), as_data(sample)
    return _embedding_distance(rows.reshape(-1, *truth.shape[1:]), truth, as_kernel(kernel))


@eqx.filter_jit
def _embedding_distance(sample: Array, truth: Array, kernel: Kernel) -> Float[Array, ""]:
    kernel = kernel.adapt(truth, scales=False)
    xs, ys = kernel.embed(sample), kernel.embed(truth)
    return cross_mean(kernel, xs, xs) - 2 * cross_mean(kernel, xs, ys) + within_mean(kernel, ys)
