import dataclasses
import random

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from scipy import stats

import rankjax as rj
from rankjax._simulators.from_noise import open_uniform
from tests.common import BOUNDS, DATA, NORMAL, TRUTH, numpy_normal, quick_test


@pytest.mark.parametrize(
    ("simulate", "error", "message"),
    [
        (lambda k, t, n: t["loc"] + jnp.arange(n), ValueError, "ignores its key"),
        (lambda k, t, n: NORMAL(jax.random.key(0), t, n), ValueError, "ignores its key"),
        (jax.jit(lambda k, t, n: t["loc"] + jnp.arange(50)), ValueError, "ignores its key"),
        (lambda k, t, n: t["loc"] + np.random.randn(n), ValueError, "np.random"),
        (lambda k, t, n: NORMAL(k, t, n) + np.random.randn(n), ValueError, "np.random"),
        (lambda k, t, n: NORMAL(k, t, n) + random.random(), ValueError, "np.random"),
        (
            lambda k, t, n: jax.lax.map(lambda x: x + np.random.normal(), NORMAL(k, t, n)),
            ValueError,
            "np.random",
        ),
        (jax.jit(NORMAL), TypeError, "no `jax.jit`"),
        (lambda k, t, n: (jnp.ones((n, 2)), NORMAL(k, t, n)), TypeError, "column_stack"),
        (numpy_normal, TypeError, "from_numpy"),
        (lambda k, t, n: np.random.normal(t["loc"], t["scale"], n), TypeError, "from_numpy"),
        (lambda k, t, n: np.random.default_rng(k).normal(size=n), TypeError, "from_numpy"),
        (lambda k, t, n: stats.norm(t["loc"]).rvs(n, random_state=k), TypeError, "from_numpy"),
        (lambda k, t, n: NORMAL(k, t, n) if t["loc"] > 0 else 0, TypeError, "from_numpy"),
        (lambda k, t, n: t["loc"] * jnp.ones(n), ValueError, "add observation noise"),
        (lambda theta: theta, TypeError, r"simulate\(key, theta, n\)"),
        (lambda k, t, n: None, TypeError, "one real array"),
        (lambda k, t, n: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_broken_simulators(simulate, error, message):
    calls = [
        lambda: rj.infer(simulate, DATA, BOUNDS, key=0),
        lambda: quick_test(simulate=simulate).rank(TRUTH),
        lambda: rj.region(quick_test(simulate=simulate), {"loc": [0], "scale": [1]}),
        lambda: rj.audit(simulate, TRUTH, 50, key=0, repeats=5),
    ]
    for call in calls:
        with pytest.raises(error, match=message):
            call()


def test_a_fixed_seed_for_covariates_is_fine():
    def simulate(key, theta, n):
        return NORMAL(key, theta, n) + 0 * np.random.default_rng(0).normal(size=n)

    assert quick_test(simulate=simulate).rank(TRUTH) == quick_test().rank(TRUTH)


def test_a_callable_pytree_is_traced_and_not_compiled_in(compilations):
    def shifted(shift, key, theta, n):
        return NORMAL(key, theta, n) + shift

    near, far = (jax.tree_util.Partial(shifted, jnp.array(shift)) for shift in (0.0, 50.0))
    ranks = [quick_test(simulate=near).rank(TRUTH)]
    compilations.clear()
    ranks.append(quick_test(simulate=far).rank(TRUTH))
    assert compilations == []
    assert ranks[0] > ranks[1] == 1


def test_a_plain_dataclass_is_a_simulator():
    @dataclasses.dataclass
    class Model:
        shift: float

        def __call__(self, key, theta, n):
            return NORMAL(key, theta, n) + self.shift

    assert quick_test(simulate=Model(0.0)).rank(TRUTH) == quick_test().rank(TRUTH)


def test_from_noise():
    simulate = rj.from_noise(lambda theta, u: theta * u.sum(), shape=3)
    assert simulate(jax.random.key(0), 2.0, 10_000).mean() == pytest.approx(3, abs=0.05)
    # Enough draws to reach both extreme float32 cells, whichever key is used.
    u = jax.jit(lambda key: open_uniform(key, (2**25,)))(jax.random.key(0))
    assert 0 < u.min() < u.max() < 1


def test_failures_are_counted_and_a_theta_that_always_fails_is_rejected():
    def simulate(key, theta, n):
        x = NORMAL(key, theta, n)
        return jnp.where(x[0] > 0, x, jnp.nan)

    test = quick_test(simulate=simulate)
    assert 70 < test.failures({"loc": 0.0, "scale": 1.0}) < 130
    assert not test.accepts({"loc": -50.0, "scale": 1.0})
    with pytest.raises(ValueError, match="NaN or infinity at every"):
        rj.fit(quick_test(simulate=simulate, bounds={"loc": (-99, -90), "scale": (1, 2)}))


@pytest.mark.parametrize("outside", [False, True])
def test_noise_that_is_written_through_a_reference(outside):
    shared = jax.new_ref(jnp.zeros(50))

    def simulate(key, theta, n):
        buffer = shared if outside else jax.new_ref(jnp.zeros(n))
        buffer[...] = 5 * jax.random.normal(key, (n,))
        return (
            theta["loc"] + buffer[...] + 0.1 * jax.random.normal(jax.random.fold_in(key, 1), (n,))
        )

    test = quick_test(simulate=simulate, statistic=rj.Statistic(lambda key, theta, x: x.std()))
    assert test.reference_variables(TRUTH)[1:].mean() == pytest.approx(5, abs=0.2)
    # A grid keeps the noise between thetas. The data's spread is the least by far.
    assert rj.region(test, {"loc": [0], "scale": [1]}).ranks.item() == 1


def test_a_debug_check():
    def simulate(key, theta, n):
        checkify.debug_check(theta["scale"] > 0, "the scale is {scale}", scale=theta["scale"])
        return NORMAL(key, theta, n)

    tests = quick_test(simulate=simulate), quick_test()
    assert rj.interval(tests[0], "loc").low == pytest.approx(rj.interval(tests[1], "loc").low, 0.02)


@pytest.mark.slow
def test_a_solver_that_gives_up():
    def decay(throw):
        def simulate(key, theta, n):
            solution = diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, rate: -rate * y),
                diffrax.Tsit5(),
                *(0.0, 1.0, None, 1.0, theta["rate"]),
                stepsize_controller=diffrax.PIDController(1e-3, 1e-5),
                max_steps=64,
                throw=throw,
            )
            solved = solution.result == diffrax.RESULTS.successful
            return jnp.where(solved, solution.ys[0], jnp.nan) + jax.random.normal(key, (n,))

        statistic = rj.Statistic(lambda key, theta, x: x.mean())
        return quick_test(DATA, {"rate": (0, 1e6)}, simulate, statistic=statistic, m=20)

    assert decay(True).failures({"rate": 1.0}) == 0
    with pytest.raises(ValueError, match="throw=False"):
        rj.region(decay(True), {"rate": [1.0, 1e6]})
    lenient = decay(False)
    assert rj.region(lenient, {"rate": [1.0, 1e6]}).failures.tolist() == [0, 19]
