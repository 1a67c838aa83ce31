"""One p-value for the data having come from a simulator with nothing free."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rankjax as rj
from tests.common import DATA, FALSE_ALARM, NORMAL, TRUTH, quick_test, uniformity

X = np.linspace(0, 1, 50)
M = 10


def plain(key, theta, n):
    return NORMAL(key, TRUTH, n)


def counts(key, theta, n):
    return rj.models.sample_poisson(key, 0.7, (n,))


def curve(key, theta, n):
    return 6 * X + jax.random.normal(key, (n,))


def series(key, theta, n):
    return rj.models.ARIMA()(key, {"ar": 0.7, "scale": 1.0}, n)


@pytest.mark.parametrize(
    ("simulate", "iid"),
    [
        (counts, False),
        pytest.param(plain, True, marks=pytest.mark.slow),
        pytest.param(curve, False, marks=pytest.mark.slow),
        pytest.param(series, False, marks=pytest.mark.slow),
    ],
)
def test_ranks_are_uniform(simulate, iid):
    options = {"m": M, "level": 0.9, "iid": iid, "statistic": rj.SimulatedScore(pilot=16)}
    ranks = rj.audit(simulate, {}, 50, {}, key=0, repeats=2000, **options).ranks
    assert uniformity(ranks, M) > FALSE_ALARM


def test_every_way_to_say_it_gives_the_same_p_value():
    statistic = rj.Statistic(lambda key, theta, x: jnp.abs(x.mean() - 1))
    fixed = quick_test(bounds=TRUTH, statistic=statistic)
    expected = quick_test(statistic=statistic).p_value(TRUTH)
    assert fixed.p_value() == fixed.p_value({}) == fixed.p_value(TRUTH) == expected
    for bounds in (None, {}):
        assert quick_test(DATA, bounds, plain, statistic=statistic).p_value() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulate", "change"),
    [
        (plain, lambda x: x + 1.3),
        (plain, lambda x: 1 + 0.5 * (x - 1)),
        (curve, lambda x: x + 3 * (X - 0.5)),
        (series, lambda x: np.random.default_rng(0).permutation(x)),
    ],
    ids=["shift", "spread", "slope", "order"],
)
def test_other_data_are_caught(simulate, change):
    data = np.asarray(simulate(jax.random.key(0), {}, 50))
    right, wrong = (rj.RankTest(simulate, x, {}, key=0).p_value() for x in (data, change(data)))
    assert wrong < 0.02 < right


def test_what_needs_a_parameter_says_so():
    with pytest.raises(ValueError, match="no value for 'loc'"):
        quick_test().p_value()
    with pytest.raises(ValueError, match="fixes loc at 1"):
        quick_test(bounds=TRUTH).p_value({"loc": 2.0})
    with pytest.raises(ValueError, match="needs a free parameter"):
        quick_test(bounds=TRUTH, statistic=rj.Score(NORMAL.log_likelihood))
    with pytest.raises(ValueError, match="nothing to estimate"):
        rj.infer(NORMAL, DATA, TRUTH, key=0)
