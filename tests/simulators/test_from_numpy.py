import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import jax
import numpy as np
import optax
import pytest
from distributed import Client, LocalCluster
from scipy import stats

import rankjax as rj
from tests.common import (
    BOUNDS,
    DATA,
    FALSE_ALARM,
    TRUTH,
    normal_result,
    numpy_normal,
    quick_test,
    uniformity,
)
from tests.simulators.workers import CustomError, dying, failing

SIMULATE = rj.from_numpy(numpy_normal)


def variables(executor=None, fn=numpy_normal):
    test = quick_test(simulate=rj.from_numpy(fn, executor=executor), m=40)
    return test.reference_variables(TRUTH).tolist()


def test_threads_give_the_same_result():
    with ThreadPoolExecutor(3) as pool:
        assert variables(pool) == variables()


def test_a_process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert variables(pool) == variables()
        with pytest.raises(CustomError, match="'loc': 1"):
            variables(pool, failing)
        with pytest.raises(BrokenProcessPool, match="'loc': 1"):
            variables(pool, dying)


@pytest.mark.slow
def test_a_dask_cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(dashboard_address=None, **options) as cluster, Client(cluster) as client:
        assert variables(client.get_executor()) == variables()
        with pytest.raises(CustomError, match="'loc': 1"):
            variables(client.get_executor(), failing)
        # Dask runs tasks with equal arguments once.
        unseeded = rj.from_numpy(numpy_normal, executor=client.get_executor(), seeded=False)
        assert len(np.unique(quick_test(simulate=unseeded).reference_variables(TRUTH))) >= 198


def test_exceptions_come_through_every_verb():
    simulate = rj.from_numpy(failing)
    test = quick_test(simulate=simulate)
    for call in [
        lambda: test.rank(TRUTH),
        lambda: rj.fit(test, TRUTH, gradient=rj.SPSA()),
        lambda: rj.region(test, {"loc": [0], "scale": [1]}),
        lambda: rj.infer(simulate, DATA, BOUNDS, key=0),
        lambda: rj.audit(simulate, TRUTH, 5, key=0, repeats=2),
    ]:
        with pytest.raises(CustomError, match="theta = ") as caught:
            call()
        assert caught.value.args == (7, "stiff")


def test_an_interrupt_stops_the_run_and_leaves_the_simulator_usable():
    calls = []

    def interrupted(rng, theta, n):
        calls.append(theta)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return numpy_normal(rng, theta, n)

    test = quick_test(simulate=rj.from_numpy(interrupted), m=40)
    with pytest.raises(KeyboardInterrupt):
        test.rank(TRUTH)
    assert len(calls) == 5
    assert test.reference_variables(TRUTH).tolist() == variables()


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda rng, t, n: np.random.default_rng(0).normal(size=n), "ignores its `rng`"),
        (lambda rng, t, n: t["loc"] + np.arange(n), "add observation noise"),
        (lambda rng, t, n: np.random.normal(size=n), "seeded=False"),
        (lambda rng, t, n: rng.normal(size=(1, n)), r"\(1, 50\).*\(50,\)"),
    ],
)
def test_broken_simulators(fn, message):
    with pytest.raises(ValueError, match=message):
        variables(fn=fn)


def test_an_outside_program_that_ignores_the_seed_it_is_given():
    def program(rng, theta, n):
        rng.integers(2**31)
        return numpy_normal(np.random.default_rng(0), theta, n)

    with pytest.raises(ValueError, match="all replicates are equal"):
        rj.infer(rj.from_numpy(program), DATA, BOUNDS, key=0)


def test_a_constant_theta_is_fine():
    test = quick_test(simulate=rj.from_numpy(lambda rng, t, n: 3 + rng.binomial(1, 0, n)))
    assert test.rank(TRUTH) == 1


def test_the_budget_is_kept_and_counted():
    calls = []
    simulate = rj.from_numpy(lambda rng, t, n: calls.append(1) or numpy_normal(rng, t, n))
    with pytest.raises(ValueError, match="The least that works is") as caught:
        rj.infer(simulate, DATA, BOUNDS, key=0, budget=100)
    least = int(str(caught.value).split()[-1].strip(".").replace(",", ""))
    assert not calls
    with pytest.raises(ValueError, match="too small"):
        rj.infer(simulate, DATA, BOUNDS, key=0, budget=least - 1)
    result = rj.infer(simulate, DATA, BOUNDS, key=0, budget=least)
    assert len(calls) == result.simulations <= least
    for name, interval in result.intervals.items():
        assert TRUTH[name] in interval
        assert interval.width < 2 * normal_result().intervals[name].width
    assert any(interval.approximate for interval in result.intervals.values())
    assert "~" in str(result)
    result.plot()
    assert len(calls) == result.simulations + 20


@pytest.mark.parametrize("seeded", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_it_matches_its_jax_twin(seeded):
    result = rj.infer(rj.from_numpy(numpy_normal, seeded=seeded), DATA, BOUNDS, key=0)
    for name, twin in normal_result().intervals.items():
        # Ends move by about 3% of the width between keys. Fresh noise adds an outward drift.
        allowed = twin.width * (0.12 if seeded else 0.3)
        assert tuple(result.intervals[name]) == pytest.approx(tuple(twin), abs=allowed)


def test_jit_vmap_optax_and_audit():
    test = quick_test(simulate=SIMULATE, m=20)
    thetas = {"loc": np.array([1.0, 9.0]), "scale": np.array([2.0, 2.0])}
    assert jax.jit(jax.vmap(test.rank))(thetas).tolist() == [test.rank(TRUTH), 20]
    fit = rj.fit(test, {"loc": 5.0, "scale": 2.0}, optimizer=optax.adam(0.05), trainable="loc")
    assert fit.theta["loc"] == pytest.approx(DATA.mean(), abs=0.1)
    options = {"repeats": 400, "statistic": test.statistic, "m": 20, "level": 0.5}
    audit = rj.audit(SIMULATE, TRUTH, 5, key=0, **options)
    assert stats.binomtest(round(400 * audit.coverage), 400, 0.5).pvalue > FALSE_ALARM
    assert uniformity(audit.ranks, 20) > FALSE_ALARM


def test_the_signature_that_is_wanted():
    with pytest.raises(TypeError, match=r"takes \(theta\).*simulate\(rng, theta, n\)"):
        rj.from_numpy(lambda theta: theta)


def test_a_simulator_that_reuses_its_buffer():
    buffer = np.empty(50)

    def simulate(rng, theta, n):
        buffer[:] = numpy_normal(rng, theta, n)
        return buffer

    assert variables(fn=simulate) == variables()


def test_the_calls_that_learn_its_columns_are_counted():
    calls = []

    def simulate(rng, theta, n):
        calls.append(theta)
        return {"y": numpy_normal(rng, theta, n)}

    result = rj.infer(rj.from_numpy(simulate), {"y": DATA}, BOUNDS, key=0, budget=7000)
    assert len(calls) == result.simulations <= 7000
