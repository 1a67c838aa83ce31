"""Whatever else is going on in the user's process."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import rankjax as rj
from tests.common import BOUNDS, DATA, NORMAL, TRUTH, normal_result, numpy_normal, quick_test

COPIES = [lambda x: pickle.loads(pickle.dumps(x)), lambda x: pickle.loads(cloudpickle.dumps(x))]


@pytest.mark.parametrize("round_trip", [*COPIES, copy.deepcopy], ids=["pickle", "cloud", "copy"])
def test_a_result_survives_a_round_trip(round_trip):
    with ThreadPoolExecutor(1) as pool:
        simulate = rj.from_numpy(numpy_normal, executor=pool)
        for result in (normal_result(), rj.infer(simulate, DATA, BOUNDS, key=0, budget=7000)):
            kept = round_trip(result)
            assert (str(kept), kept.intervals) == (str(result), result.intervals)
            np.testing.assert_array_equal(
                kept.test.reference_variables(TRUTH), result.test.reference_variables(TRUTH)
            )


def test_a_built_in_likelihood_survives():
    test = quick_test(statistic=rj.Score(NORMAL.log_likelihood), m=40)
    assert COPIES[0](test).rank(TRUTH) == test.rank(TRUTH)


def test_an_aimed_test_survives_too():
    test = normal_result().test.aimed("scale")
    assert COPIES[0](test).rank(TRUTH) == test.rank(TRUTH) != normal_result().test.rank(TRUTH)


@pytest.mark.parametrize("simulate", [NORMAL, rj.from_numpy(numpy_normal)], ids=["jax", "numpy"])
def test_methods_can_be_jitted_as_they_are(simulate):
    test, other = (quick_test(DATA + shift, simulate=simulate) for shift in (0, 9))
    assert jax.jit(test.rank)(TRUTH) == test.rank(TRUTH) < jax.jit(other.rank)(TRUTH)
    assert jax.jit(test.accepts)(TRUTH)
    rank = eqx.filter_jit(lambda test: test.rank(TRUTH))
    assert [rank(test), rank(other)] == [test.rank(TRUTH), 200]


def test_a_numpy_simulator_that_is_wrapped_under_jit():
    def rank(data):
        return quick_test(data, simulate=rj.from_numpy(numpy_normal)).rank(TRUTH)

    assert jax.jit(rank)(DATA) == rank(DATA)


def test_float64_for_one_block():
    seen = []

    def simulate(rng, theta, n):
        seen.append(theta["loc"])
        return numpy_normal(rng, theta, n)

    loc = 1.7e9 + 1.25
    with jax.enable_x64(True):
        test = quick_test(DATA + 1.7e9, {"loc": (0, 2e9), "scale": 2.0}, rj.from_numpy(simulate))
        z = np.asarray(test.reference_variables({"loc": loc}))
    assert set(seen) == {loc}
    assert z[1:].mean() == pytest.approx(2 / 50**0.5 * 0.8, rel=0.25)


@pytest.mark.slow
def test_an_rbg_key():
    key = jax.random.key(0, impl="rbg")
    audit = rj.audit(NORMAL, TRUTH, 50, BOUNDS, key=key, repeats=100, intervals=2)
    assert audit.widths["loc"] == pytest.approx(1.25, abs=0.4)


def test_optax_multi_steps():
    optimizer = optax.MultiSteps(optax.adam(0.05), 2)
    fit = rj.fit(quick_test(), {"loc": 4.0, "scale": 2.0}, optimizer=optimizer, trainable="loc")
    assert fit.theta["loc"] == pytest.approx(DATA.mean(), abs=0.1)


def test_no_standard_error_stream(monkeypatch):
    expected = normal_result().intervals
    monkeypatch.setattr("sys.stderr", None)
    assert rj.infer(NORMAL, DATA, BOUNDS, key=0).intervals == expected


@pytest.mark.slow
def test_strict_promotion():
    def answers():
        data = rj.models.Gamma()(jax.random.key(1), {"shape": 2.0, "scale": 1.5}, 30)
        counts = rj.models.NegativeBinomial()(jax.random.key(1), {"size": 2.0, "mean": 5.0}, 30)
        result = rj.infer(NORMAL, data, BOUNDS, key=0, derived={"v": lambda t: t["scale"] ** 2})
        test = quick_test(counts, statistic=rj.MMD(), m=20)
        fit = rj.fit(test, TRUTH, optimizer=optax.adam(0.05), steps=20)
        return [
            *result.intervals["v"],
            test.accepts(TRUTH),
            jax.grad(test.smoothed_rank)(TRUTH)["loc"],
            fit.theta["loc"],
            rj.region(test, {"loc": [4, 5], "scale": [3]}).ranks[0, 0],
            rj.audit(NORMAL, TRUTH, 5, key=0, repeats=9, statistic=test.statistic, m=20).ranks[0],
            rj.mmd2(data, counts, rj.kernels.Gaussian(1.0)),
        ]

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        strict = answers()
    np.testing.assert_allclose(np.array(strict, float), np.array(answers(), float), rtol=1e-3)
