import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rankjax as rj
from rankjax._statistics.base import Sizes
from tests.common import BOUNDS, DATA, NORMAL, TRUTH, bernoulli, learned, quick_test


def variables(data=DATA, theta=TRUTH, bounds=BOUNDS):
    return np.asarray(rj.RankTest(NORMAL, data, bounds, key=0).reference_variables(theta))


def test_it_is_close_to_the_likelihood_ratio():
    for loc, scale in [(0.8, 2.0), (1.3, 2.3), (1.6, 1.6)]:
        ratio = np.mean((DATA - loc) ** 2) / scale**2 - 1 - np.log(DATA.var() / scale**2)
        z = variables(theta={"loc": loc, "scale": scale})
        assert z[0] == pytest.approx(50 * ratio, rel=0.25, abs=0.3)
        assert np.median(z[1:]) == pytest.approx(1.386, abs=0.25)


@given(st.permutations(range(50)))
def test_the_order_of_independent_rows_does_not_matter(order):
    np.testing.assert_allclose(variables(DATA[order]), variables(), rtol=2e-3, atol=2e-3)


@given(st.integers(-12, 12), st.integers(-100, 100))
def test_the_units_do_not_matter(power, shift):
    unit = 10.0**power
    theta = {"loc": (1 + shift) * unit, "scale": 2 * unit}
    bounds = {
        "loc": ((shift - 100) * unit, (shift + 100) * unit),
        "scale": (0.01 * unit, 100 * unit),
    }
    moved = variables((DATA + shift) * unit, theta, bounds)
    np.testing.assert_allclose(moved, variables(), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("statistic", [None, rj.MMD()], ids=["default", "mmd"])
def test_rounding_does_not_decide_a_tie(statistic):
    rng, data = np.random.default_rng(0), np.array([0] * 8 + [1, 1])
    ranks = {
        int(rj.RankTest(bernoulli, x, key=3, statistic=statistic, m=200).rank({"p": 0.05}))
        for x in [data, *(rng.permutation(data) for _ in range(20))]
    }
    assert len(ranks) == 1
    # Constant at this theta, which is no fault of the simulator's.
    constant = rj.RankTest(bernoulli, data, key=3, statistic=statistic, m=200)
    assert constant.rank({"p": 0.0}) == 200


def test_it_keeps_its_power_under_very_heavy_tails():
    test = rj.RankTest(lambda *args: jnp.exp(NORMAL(*args)), np.exp(DATA / 2), key=0, m=100)
    assert test.accepts({"loc": 0.5, "scale": 1.0})
    for loc, scale in [(0.0, 8.0), (0.0, 19.0), (-20.0, 19.0), (20.0, 15.0)]:
        assert not test.accepts({"loc": loc, "scale": scale})


def test_lags_tell_phi_from_minus_phi():
    model, theta = rj.models.ARIMA(), {"ar": 0.6, "scale": 1.0}
    test = rj.RankTest(model, model(jax.random.key(0), theta, 100), key=0, m=100)
    assert test.statistic.lags == 1
    assert test.accepts(theta, 0.99)
    assert test.rank(theta | {"ar": -0.6}) == 100


def test_hundreds_of_columns():
    def simulate(key, theta, n):
        return jax.random.normal(key, (n, 200)) + theta["a"] * (jnp.arange(200) == 7)

    data = np.random.default_rng(0).normal(size=(40, 200))
    data[:, 7] -= data[:, 7].mean()
    test = rj.RankTest(simulate, data, key=0, m=40)
    assert test.accepts({"a": 0.0})
    assert not test.accepts({"a": 0.7})


@pytest.mark.slow
def test_its_gradient_matches_finite_differences():
    with jax.enable_x64():
        test = rj.RankTest(NORMAL, DATA[:10], key=0, m=20, statistic=rj.SimulatedScore(pilot=16))
        both = jax.jit(jax.value_and_grad(lambda scale: test.gap({"loc": 0.0, "scale": scale})))
        slope = (both(1.5 + 1e-7)[0] - both(1.5 - 1e-7)[0]) / 2e-7
        assert both(1.5)[1] == pytest.approx(float(slope), rel=1e-3)


def test_a_large_sample_needs_little_memory_and_a_smaller_pilot():
    pilots = [rj.SimulatedScore().cost(Sizes((n,), 2, 1000)).pilot for n in (20, 200, 100_000)]
    assert pilots[0] > pilots[1] > pilots[2]
    test = rj.RankTest(NORMAL, np.zeros(100_000), key=0)
    compiled = jax.jit(test.rank).lower(TRUTH).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 500e6


def test_refusals():
    with pytest.raises(ValueError, match="MMD"):
        rj.RankTest(lambda k, t, n: t[0] + jax.random.normal(k, (n,)), DATA, key=0).rank(
            np.ones(101)
        )
    with pytest.raises(ValueError, match="lags=50"):
        quick_test(statistic=rj.SimulatedScore(lags=50)).rank(TRUTH)
    with pytest.raises(TypeError, match=r"summary.*jax\.numpy"):
        quick_test(statistic=rj.SimulatedScore(np.median)).rank(TRUTH)


def test_a_theta_whose_simulations_are_all_zero_is_rejected():
    x = np.linspace(-1, 1, 30)

    def simulate(key, theta, n):
        return rj.models.sample_poisson(key, jnp.exp(theta["a"] + x))

    data = simulate(jax.random.key(1), {"a": 2.0}, 30)
    test = rj.RankTest(simulate, data, {"a": (-10, 5)}, key=0, m=100)
    assert learned(test).curves and test.accepts({"a": 2.0}, 0.99)
    assert [test.rank({"a": a}) for a in (0.0, -3.0, -5.0, -9.0)] == [100] * 4


@pytest.mark.slow
def test_a_hole_in_a_curve_leaves_the_gradient_finite():
    def simulate(key, theta, n):
        return jnp.exp((theta["a"] * np.arange(n) + jax.random.normal(key, (n,))) / 5)

    data = np.array(simulate(jax.random.key(1), {"a": 1.0}, 10))
    data[3] = np.nan
    statistic = rj.SimulatedScore(pilot=16)
    test = rj.RankTest(
        simulate, data, {"a": (0, 3)}, key=0, m=20, statistic=statistic, missing="ignore"
    )
    assert jax.grad(test.gap)({"a": 1.3})["a"] > 0
