"""Fixed parameters, and constraints that the simulator states."""

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import rankjax as rj
from tests.common import BOUNDS, DATA, NORMAL, TRUTH, numpy_normal, quick_test

FIXED = {"loc": (-100, 100), "scale": 2.0}


def test_a_plain_number_fixes_a_parameter():
    derived = {"upper": lambda theta: theta["loc"] + theta["scale"]}
    result = rj.infer(NORMAL, DATA, FIXED, key=0, derived=derived)
    exact = stats.norm.interval(0.95, DATA.mean(), 2 / 50**0.5)
    assert list(result.intervals) == list(result.estimate) == ["loc", "upper"]
    assert tuple(result.intervals["loc"]) == pytest.approx(exact, abs=0.08)
    assert result.intervals["upper"].low == pytest.approx(exact[0] + 2, abs=0.08)
    assert result.theta["scale"] == 2
    assert result.test.accepts(result.theta)


@pytest.mark.parametrize("simulate", [NORMAL, rj.from_numpy(numpy_normal)], ids=["jax", "numpy"])
def test_theta_may_repeat_a_fixed_value_but_not_change_it(simulate):
    test = quick_test(bounds=FIXED, simulate=simulate)
    expected = quick_test(simulate=simulate).rank(TRUTH)
    assert test.rank({"loc": 1.0}) == test.rank(TRUTH) == expected < 200
    thetas = {"loc": np.ones(2), "scale": np.array([2.0, 3.0])}
    assert jax.vmap(test.rank)(thetas).tolist() == [expected, 200]
    with pytest.raises(ValueError, match="fixes it at 2"):
        rj.fit(test, {"loc": 1.0, "scale": 3.0})


def test_the_verbs_hold_it():
    test = quick_test(bounds=FIXED)
    assert rj.region(test).names == ["loc"]
    assert jax.vmap(test.accepts)(rj.rashomon_set(test, 3)).all()
    fit = rj.fit(test, {"loc": 5.0}, optimizer=optax.adam(0.05))
    assert (fit.theta["loc"], fit.theta["scale"]) == (pytest.approx(DATA.mean(), abs=0.05), 2)
    for call in (rj.interval, rj.RankTest.aimed, lambda test, name: rj.region(test, {name: [1]})):
        with pytest.raises(ValueError, match="'scale' is fixed"):
            call(test, "scale")


def test_a_fixed_integer_can_set_a_shape():
    def mean_of_several(key, theta, n):
        return NORMAL(key, theta, n * theta["terms"]).reshape(n, theta["terms"]).mean(1)

    spread = rj.Statistic(lambda key, theta, x: x.std())
    test = quick_test(DATA, BOUNDS | {"terms": 4}, mean_of_several, statistic=spread)
    assert test.reference_variables(TRUTH)[1:].mean() == pytest.approx(1, abs=0.05)


def test_an_estimate_needs_something_free():
    with pytest.raises(ValueError, match=r"fixes every parameter.*p_value\(\)"):
        rj.fit(quick_test(bounds=TRUTH))


@pytest.mark.parametrize(
    "refusal", [None, np.nan, np.full(50, np.nan)], ids=["None", "NaN", "NaNs"]
)
def test_a_numpy_simulator_states_a_constraint_by_failing(refusal):
    def simulate(rng, theta, n):
        return numpy_normal(rng, theta, n) if theta["loc"] < theta["scale"] else refusal

    test = quick_test(simulate=rj.from_numpy(simulate))
    assert test.accepts(TRUTH) and test.failures(TRUTH) == 0
    broken = {"loc": DATA.mean(), "scale": 1.0}
    assert not test.accepts(broken) and test.failures(broken) == 199


def test_a_fixed_number_arrives_exactly():
    seen = set()

    def simulate(rng, theta, n):
        seen.add((theta["step"], theta["start"]))
        return numpy_normal(rng, theta, n)

    bounds = BOUNDS | {"step": 0.1, "start": 1700000050.0}
    quick_test(bounds=bounds, simulate=rj.from_numpy(simulate)).rank(TRUTH)
    assert seen == {(0.1, 1700000050.0)}
