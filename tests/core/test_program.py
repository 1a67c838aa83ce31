"""A test computes what its functions computed when it was built, and compiles that only once."""

import functools
import gc
import types
import weakref

import equinox as eqx
import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rankjax as rj
from rankjax._core import compiled
from rankjax._core.program import Program
from tests.common import BOUNDS, DATA, NORMAL, TRUTH, numpy_normal, quick_test

OFFSET = 0.0
config = types.ModuleType("config")
config.OFFSET = 0.0


def shifted(key, theta, n, factor=1.0):
    return NORMAL(key, theta, n) + factor * OFFSET


class Model:
    offset = 0.0

    def __call__(self, key, theta, n):
        return NORMAL(key, theta, n) + self.offset

    def method(self, key, theta, n):
        return shifted(key, theta, n)


class Module(eqx.Module):
    def __call__(self, key, theta, n):
        return shifted(key, theta, n)


class Kernel(rj.kernels.Kernel):
    def pair(self, x, y):
        return jnp.exp(-jnp.sum((x - y) ** 2) / (1 + OFFSET))


@pytest.fixture
def shift(monkeypatch):
    def set_to(offset):
        monkeypatch.setitem(globals(), "OFFSET", offset)
        monkeypatch.setattr(config, "OFFSET", offset)
        monkeypatch.setattr(Model, "offset", offset)

    return set_to


@pytest.mark.parametrize(
    "simulate",
    [
        Model(),
        lambda key, theta, n: NORMAL(key, theta, n) + config.OFFSET,
        functools.partial(shifted, factor=1.0),
        Model().method,
        Module(),
        rj.from_numpy(lambda rng, theta, n: numpy_normal(rng, theta, n) + OFFSET),
    ],
    ids=["attribute", "module", "partial", "method", "equinox", "numpy"],
)
def test_a_changed_value_gives_the_new_answer(simulate, shift):
    assert np.median(quick_test(simulate=simulate).reference_variables(TRUTH)) < 1
    shift(10.0)
    assert np.median(quick_test(simulate=simulate).reference_variables(TRUTH)) > 9


@pytest.mark.parametrize("bounds", [BOUNDS, None], ids=["bounds", "no bounds"])
def test_each_test_uses_the_values_that_it_was_built_with(bounds, shift):
    expected = quick_test().reference_variables(TRUTH)
    first = quick_test(bounds=bounds, simulate=shifted)
    shift(10.0)
    np.testing.assert_allclose(first.reference_variables(TRUTH), expected, atol=1e-5)
    moved = quick_test(bounds=bounds, simulate=shifted)
    shift(0.0)
    second = quick_test(bounds=bounds, simulate=shifted)
    np.testing.assert_allclose(second.reference_variables(TRUTH), expected, atol=1e-5)
    assert np.median(moved.reference_variables(TRUTH)) > 9


def test_an_array_that_is_overwritten_in_place():
    offsets = np.zeros(50, np.float32)

    def simulate(key, theta, n):
        return NORMAL(key, theta, n) + offsets

    before = quick_test(simulate=simulate)
    offsets += 30
    assert before.rank(TRUTH) > quick_test(simulate=simulate).rank(TRUTH) == 1


@pytest.mark.parametrize(
    "statistic",
    [
        rj.Statistic(lambda key, theta, x: x.mean() + OFFSET),
        rj.Score(lambda theta, x: NORMAL.log_likelihood(theta, x + OFFSET), whiten=False),
        rj.SimulatedScore(lambda x: jnp.array([jnp.cos(x + OFFSET).mean(), x.std()]), pilot=16),
        rj.MMD(Kernel()),
        rj.MMD(lambda x, y: Kernel().pair(x, y)),
        rj.MMD(rj.kernels.Embedded(rj.kernels.Gaussian(1.0), lambda x: x / (1 + OFFSET))),
    ],
    ids=["own", "score", "summary", "subclass", "function", "embedding"],
)
def test_a_statistic_is_read_when_the_test_is_built(statistic, shift):
    first, twin = (quick_test(statistic=statistic, m=20) for _ in range(2))
    shift(1.0)
    during = first.reference_variables(TRUTH)
    moved = quick_test(statistic=statistic, m=20).reference_variables(TRUTH)
    shift(0.0)
    np.testing.assert_array_equal(during, twin.reference_variables(TRUTH))
    assert not np.allclose(during, moved, rtol=0.01)


def test_derived_quantities_and_mmd2_see_new_values(shift):
    def both():
        interval = rj.interval(quick_test(), lambda theta: theta["loc"] + OFFSET)
        return interval.low, float(rj.mmd2([0, 1], [3, 4], Kernel()))

    low, distance = both()
    shift(10.0)
    assert both()[0] == pytest.approx(low + 10, abs=0.05)
    assert both()[1] != pytest.approx(distance, rel=0.1)


def test_programs_are_equal_exactly_when_they_compute_alike():
    def code(fn):
        return Program.trace(fn, np.zeros(3)).code

    def looped(rate):
        return lambda x: jax.lax.scan(lambda c, x: (rate * c + jax.nn.relu(x), c), 0.0, x)[1]

    def jitted(weights):
        return jax.jit(lambda x: x * weights)

    assert code(looped(0.5)) == code(looped(0.5)) != code(looped(0.6))
    assert code(jitted(np.arange(3.0))) == code(jitted(np.arange(3.0)))
    assert code(lambda x: x[::-1]) != code(lambda x: x[:])
    assert code(lambda x: x - x**2) != code(lambda x: x**2 - x)
    for weights in np.eye(3):
        program = Program.trace(jitted(weights), np.zeros(3))
        np.testing.assert_array_equal(compiled.run(Program.__call__, program, np.ones(3)), weights)


def test_new_functions_with_new_arrays_compile_nothing(compilations):
    def ranks(offset):
        frame = pd.DataFrame({"site": ["a", "b"] * 25, "offset": offset + np.arange(50) / 1e3})

        def traced(key, theta, n):
            return NORMAL(key, theta, n) + np.where(frame["site"] == "a", frame["offset"], 0)

        host = rj.from_numpy(lambda rng, theta, n: numpy_normal(rng, theta, n) + offset)
        data = pd.Series(DATA, name=f"column {offset}")
        statistic = rj.Statistic(lambda key, theta, x: jnp.abs(x.mean() - theta["loc"]))
        tests = [quick_test(data, simulate=x, statistic=statistic) for x in (traced, host)]
        return [int(test.rank(TRUTH)) for test in tests]

    assert min(ranks(0.0)) > 1
    compilations.clear()
    assert ranks(50.0) == [1, 1]
    assert compilations == []


def test_compiled_code_is_freed_beyond_the_cache():
    def executables():
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    def fill(sizes):
        for n in sizes:
            compiled.run(jnp.negative, np.zeros(n))

    size = compiled.CACHED_FUNCTIONS
    offsets = np.zeros(7)
    test = quick_test(DATA[:7], simulate=lambda *args, offsets=offsets: NORMAL(*args) + offsets)
    test.rank(TRUTH)
    kept = [weakref.ref(x) for x in (offsets, test, test.ranker(test.parameters(TRUTH)).simulator)]
    del offsets, test
    fill(range(1, size + 1))
    before = executables()
    fill(range(size + 1, 2 * size + 1))
    assert executables() <= before
    assert [reference() for reference in kept] == [None] * 3


def test_jax_is_made_to_forget_its_own_traces_now_and_then(monkeypatch):
    cleared = []
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(1))
    monkeypatch.setattr(compiled, "COMPILATIONS_PER_CLEARING", 3)
    for n in [*range(1, 7)] * 2:
        compiled.run(jnp.square, np.zeros(n))
    assert len(cleared) == 2


def test_products_are_in_full_precision_unless_the_user_asks_for_less():
    design = np.ones((50, 2))

    def precisions(**options):
        def simulate(key, theta, n):
            weights = jnp.stack([theta["loc"], theta["scale"]])
            return jnp.matmul(design, weights, **options) + jax.random.normal(key, (n,))

        lowered = jax.jit(quick_test(simulate=simulate).rank).lower(TRUTH).as_text()
        return [line for line in lowered.splitlines() if "dot_general" in line]

    assert {"HIGHEST" in line for line in precisions()} == {True}
    assert {"HIGHEST" in line for line in precisions(precision="default")} == {False}
    with jax.default_matmul_precision("bfloat16"):
        assert {"HIGHEST" in line for line in precisions()} == {False}


def test_a_changed_derivative_rule_gives_the_new_gradient():
    def slope(factor):
        rounded = jax.custom_jvp(lambda x: jnp.round(x))
        rounded.defjvps(lambda tangent, value, x: factor * tangent)
        statistic = rj.Statistic(lambda key, theta, x: rounded(theta["loc"]) * x.mean())
        return float(jax.grad(quick_test(statistic=statistic).gap)(TRUTH)["loc"])

    # The simulated mean adds -1 to the slope, whatever the rule.
    assert slope(5.0) + 1 == pytest.approx(5 * (slope(1.0) + 1), rel=1e-4)


def test_a_field_that_equinox_replaces_takes_effect():
    def variables(test):
        return test.reference_variables(TRUTH).tolist()

    def make(factor, key):
        return quick_test(simulate=eqx.Partial(scaled, jnp.array(factor)), key=key)

    def scaled(factor, key, theta, n):
        return factor * NORMAL(key, theta, n)

    changes = (jnp.array(2.0), jax.random.key(5))
    changed = eqx.tree_at(lambda t: (t.simulate.args[0], t.key), make(1.0, 0), changes)
    assert variables(changed) == variables(make(2.0, 5)) != variables(make(1.0, 0))
    assert eqx.tree_at(lambda t: t.data, quick_test(), DATA + 9).rank(TRUTH) == 200
