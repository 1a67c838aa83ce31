import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rankjax as rj
from tests.common import (
    BOUNDS,
    DATA,
    FALSE_ALARM,
    NORMAL,
    OFF_CENTRE,
    TRUTH,
    normal_result,
    numpy_normal,
    quick_test,
    uniformity,
)

M = 10


def first_row(key, theta, data_set):
    return data_set[0]


def rounded(key, theta, n):
    first, second = jax.random.split(key)
    x = NORMAL(first, theta, n)
    return jnp.where(jax.random.uniform(second) < theta["failing"], jnp.nan, jnp.round(x))


@pytest.mark.parametrize(
    "statistic", [rj.SimulatedScore(pilot=16), rj.MMD(), OFF_CENTRE], ids=["default", "mmd", "own"]
)
def test_ranks_are_uniform(statistic):
    for scale, failing in [(30.0, 0.0), (0.5, 0.2)]:
        theta = {"loc": 0.2, "scale": scale, "failing": failing}
        options = {"repeats": 4096, "statistic": statistic, "m": M, "level": 0.9, "iid": True}
        assert uniformity(rj.audit(rounded, theta, 5, key=1, **options).ranks, M) > FALSE_ALARM


def test_the_pool_grows_where_most_simulations_fail():
    bounds = {"loc": (-1, 1), "scale": 30.0, "failing": 0.95}
    options = {"statistic": OFF_CENTRE, "m": 200, "iid": True, "repeats": 8000}
    audit = rj.audit(rounded, {"loc": 0.0}, 30, bounds, key=1, **options)
    # A pool of the usual 20 would be empty a third of the time.
    assert audit.coverage == pytest.approx(0.95, abs=4 * audit.standard_error)


@pytest.mark.parametrize("iid", [True, False])
def test_sorted_data_are_shuffled(iid):
    """Without the shuffle, a statistic that reads the first row is caught."""

    def rank(key):
        data_key, key = jax.random.split(key)
        data = jnp.sort(NORMAL(data_key, TRUTH, 5))
        test = quick_test(data, key=key, statistic=rj.Statistic(first_row), m=M, iid=iid)
        return test.rank(TRUTH)

    ranks = jax.jit(jax.vmap(rank))(jax.random.split(jax.random.key(0), 4096))
    assert (uniformity(np.asarray(ranks), M) > FALSE_ALARM) == iid


def test_three_hundred_simulations_are_enough():
    calls = []

    def simulate(rng, theta, n):
        calls.append(n)
        return numpy_normal(rng, theta, n)

    ratios = []
    for key in range(6):
        calls.clear()
        result = rj.infer(rj.from_numpy(simulate), DATA, BOUNDS, key=key, budget=300, iid=True)
        assert len(calls) == result.simulations <= 300
        ratios += [
            x.width / normal_result().intervals[n].width for n, x in result.intervals.items()
        ]
    assert 0.9 < np.median(ratios) < 1.4


@pytest.mark.slow
def test_a_summary_works_too():
    statistic = rj.SimulatedScore(lambda x: jnp.array([x.mean(), jnp.log(x.std())]))
    result = rj.infer(NORMAL, DATA, BOUNDS, key=0, budget=600, iid=True, statistic=statistic)
    assert 0.8 < result.intervals["loc"].width / normal_result().intervals["loc"].width < 1.5


NOT_IID = {
    "their place": lambda rng, t, n: t["loc"] * np.arange(n) / 10 + rng.normal(size=n),
    "depend on each other": lambda rng, t, n: np.convolve(rng.normal(size=n + 2), [1, t["loc"], 1])[
        2:-2
    ],
    "one data set depend": lambda rng, t, n: 3 * t["loc"] * rng.normal() + rng.normal(size=n),
}


@pytest.mark.parametrize("fault", NOT_IID)
def test_rows_that_are_not_iid_are_refused(fault):
    with pytest.raises(ValueError, match=fault):
        quick_test(DATA, {"loc": (0.5, 2)}, rj.from_numpy(NOT_IID[fault]), iid=True)


def test_rare_events_are_not_refused_and_lags_are():
    rare = rj.from_numpy(lambda rng, t, n: rng.random(n) < t["p"])
    for high in np.linspace(0.01, 0.2, 10):
        assert quick_test(DATA > 4, {"p": (0, high)}, rare, iid=True, statistic=rj.MMD()).iid
    with pytest.raises(ValueError, match="lags"):
        quick_test(statistic=rj.SimulatedScore(lags=1), iid=True)


@pytest.mark.parametrize("size", [1, 5])
def test_rows_may_differ_by_a_text_column_but_not_share_noise(size):
    codes = np.arange(50) // size
    data = {"site": [f"site {code}" for code in codes], "y": DATA}

    def build(mean):
        simulate = rj.from_numpy(lambda rng, t, n: {"y": mean(rng) + rng.normal(t["loc"], 1, n)})
        return quick_test(data, {"loc": (0.5, 2)}, simulate, iid=True, statistic=rj.MMD())

    assert build(lambda rng: 3.0 * (codes % 4)).iid
    with pytest.raises(ValueError, match="depend on each other"):
        build(lambda rng: 2 * rng.normal(size=10)[np.arange(50) // 5])
    if size > 1:
        with pytest.raises(ValueError, match="their place"):
            build(lambda rng: 3.0 * (np.arange(50) % 2))
