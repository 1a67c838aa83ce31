"""The one test that every statistic and fast path passes: at the truth, ranks are uniform."""

import itertools

import jax
import jax.numpy as jnp
import pytest

import rankjax as rj
from rankjax._space.quantity import Quantity
from tests.common import FALSE_ALARM, NORMAL, uniformity

M, N = 10, 5


def rounded(key, theta, n):
    """Continuous at `step` 0 and discrete at 1, with failures, so one compilation serves all."""
    first, second = jax.random.split(key)
    x = NORMAL(first, theta, n)
    x = jnp.where(theta["step"] > 0, jnp.round(x), x)
    return jnp.where(jax.random.uniform(second) < theta["failing"], jnp.nan, x)


STATISTICS = {
    "simulated score": rj.SimulatedScore(),
    "simulated score, aimed": rj.SimulatedScore(pilot=32).aimed(Quantity("loc").gradient),
    "simulated score, lags": rj.SimulatedScore(lags=1, pilot=32),
    "simulated score, summary": rj.SimulatedScore(
        lambda x: jnp.array([x.mean(), x.max()]), pilot=32
    ),
    "score": rj.Score(NORMAL.log_likelihood),
    "score, plain": rj.Score(NORMAL.log_likelihood, whiten=False),
    "own": rj.Statistic(lambda key, theta, x: x.max() + jax.random.bernoulli(key)),
    "own, sometimes NaN": rj.Statistic(lambda key, theta, x: jnp.log(x[0] + 0.5)),
} | {
    f"mmd, {reference}, {method}": rj.MMD(None, reference, method)
    for reference, method in itertools.product(
        ["shared", "independent", "all_pairs"], ["exact", "features"]
    )
}


@pytest.mark.parametrize("name", STATISTICS)
def test_ranks_are_uniform(name):
    # The bandwidth control needs 32,768 repeats to show; the simulated score is too slow for that.
    repeats = 2048 if name.startswith("simulated") else 8192 if "features" in name else 32768
    for scale, step in [(1.0, 0.0), (0.4, 1.0)]:
        theta = {"loc": 0.2, "scale": scale, "step": step, "failing": 0.0}
        options = {"repeats": repeats, "statistic": STATISTICS[name], "m": M, "level": 0.9}
        assert uniformity(rj.audit(rounded, theta, N, key=1, **options).ranks, M) > FALSE_ALARM


@pytest.mark.parametrize("name", ["simulated score, summary", "mmd, independent, exact", "score"])
def test_coverage_holds_when_half_the_simulations_fail(name):
    theta = {"loc": 0.2, "scale": 1.0, "step": 0.0, "failing": 0.5}
    options = {"repeats": 4096, "statistic": STATISTICS[name], "m": M, "level": 0.5}
    audit = rj.audit(rounded, theta, N, key=1, **options)
    # Among m' = 1 + Binomial(9, 1/2) data sets, ceil(m' / 2) ranks are accepted: 55% on average.
    assert audit.coverage == pytest.approx(0.548, abs=4 * audit.standard_error)
    assert 1900 < audit.dropped < 2200


def test_the_contract_catches_a_bandwidth_from_the_observed_data():
    def rank(key):
        data = NORMAL(key, {"loc": 0.0, "scale": 1.0}, N)
        bandwidth = jnp.median(jnp.abs(data[:, None] - data)[jnp.triu_indices(N, 1)])
        statistic = rj.MMD(rj.kernels.Gaussian(bandwidth))
        test = rj.RankTest(NORMAL, data, key=key, statistic=statistic, m=M)
        return test.rank({"loc": 0.0, "scale": 1.0})

    ranks = jax.jit(jax.vmap(rank))(jax.random.split(jax.random.key(0), 32768))
    assert uniformity(ranks, M) < FALSE_ALARM
