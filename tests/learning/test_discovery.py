"""What the default finds out about a simulator, from the simulator alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rankjax as rj
from rankjax._learning import learned as learning
from tests.common import NORMAL, learned

N = 96
BOUNDS = {"a": (-0.9, 0.9), "b": (0.1, 3)}
X = np.random.default_rng(0).normal(size=N)
SCATTERED = np.random.default_rng(1).permutation(np.arange(N) % 12)


def noise(key, theta, shape):
    return theta["b"] * jax.random.normal(key, shape)


def autoregression(theta, shocks):
    return jax.lax.scan(lambda x, e: (theta["a"] * x + e,) * 2, 0 * shocks[0], shocks)[1]


def independent(key, theta, n):
    return theta["a"] + noise(key, theta, (n,))


def regression(key, theta, n):
    return theta["a"] * X + noise(key, theta, (n,))


def uneven(key, theta, n):
    return jnp.exp(theta["a"] * X) * noise(key, theta, (n,))


def series(key, theta, n):
    return autoregression(theta, noise(key, theta, (n,)))


def volatile(key, theta, n):
    first, second = jax.random.split(key)
    return jnp.exp(series(first, theta, n) / 2) * jax.random.normal(second, (n,))


def seasonal(key, theta, n):
    shocks = noise(key, theta, (n + 12,))
    return shocks[12:] + shocks[11:-1] / 2 + theta["a"] * shocks[:-12]


def grouped(key, theta, n):
    effects, own = jax.random.normal(key, (2, n))
    return theta["a"] + theta["b"] * effects[SCATTERED] + own


def in_runs(key, theta, n):
    return grouped(key, theta, n)[np.argsort(SCATTERED)]


def wide_panel(key, theta, n):
    return autoregression(theta, noise(key, theta, (16, n))).T


def long_panel(key, theta, n):
    """Twelve series, with all their first rows first."""
    first, second = jax.random.split(key)
    levels = jax.random.normal(first, (12,))
    return (levels + autoregression(theta, noise(second, theta, (n // 12, 12)))).ravel()


def half_failing(key, theta, n):
    x = series(key, theta, n)
    return jnp.where(x[0] > 0, x, jnp.nan)


def structure_of(simulate, data=None):
    if data is None:
        theta = {"a": 0.0, "b": 1.0}
        data = np.zeros(
            jax.eval_shape(lambda key: simulate(key, theta, N), jax.random.key(0)).shape
        )
    return learned(rj.RankTest(simulate, data, BOUNDS, key=0)).structure


@pytest.fixture
def no_network(monkeypatch):
    monkeypatch.setattr(learning, "learn_network", lambda *_: None)
    monkeypatch.setattr(learning, "_MEMORY", type(learning._MEMORY)())


@pytest.mark.usefixtures("no_network")
@pytest.mark.parametrize(
    ("simulate", "trend", "last_lag", "groups"),
    [
        (regression, True, None, []),
        (uneven, False, None, []),
        (series, False, 3, []),
        (volatile, False, 3, []),
        (half_failing, False, 3, []),
        (seasonal, False, 12, []),
        (grouped, False, None, [12]),
        (in_runs, False, None, [12]),
        (wide_panel, False, 2, [N]),
        (long_panel, False, 1, [12]),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_it_finds_what_matters(simulate, trend, last_lag, groups):
    structure = structure_of(simulate)
    assert structure.trend == trend
    assert max(structure.lags, default=None) == last_lag
    assert [len(grouping.sizes) for grouping in structure.groupings] == groups


def test_independent_rows_keep_their_own_path():
    assert structure_of(independent) is None
    assert structure_of(lambda key, t, n: t["a"] * np.arange(20) + noise(key, t, (n, 20))) is None


def test_of_the_fixed_columns_only_the_one_that_groups_is_taken():
    data = {"site": [f"s{i}" for i in SCATTERED], "week": np.arange(N) % 8, "y": np.zeros(N)}
    (grouping,) = structure_of(lambda *args: {"y": grouped(*args)}, data).groupings
    assert len({*zip(grouping.codes, SCATTERED, strict=True)}) == 12


@pytest.mark.parametrize(
    ("shown", "power"),
    [(jnp.exp, 0.0), (lambda x: x + 100, 1.0), (lambda x: jnp.maximum(x, 0), 1.0)],
)
def test_it_finds_the_scale_on_which_noise_is_even(shown, power):
    assert structure_of(lambda *args: shown(regression(*args))).powers == (power,)


def test_a_numpy_simulator_is_explored_too():
    simulate = rj.from_numpy(lambda rng, t, n: rng.normal(t["a"] * X, t["b"]))
    assert structure_of(simulate, np.zeros(N)).trend


def test_with_no_bounds_a_simulator_may_refuse_the_thetas_that_are_tried():
    def simulate(rng, theta, n):
        return rng.normal(0, theta["scale"] - 5, n)

    test = rj.RankTest(rj.from_numpy(simulate), X, key=0)
    known = test.ranker(test.parameters({"scale": 50.0})).statistic.knowledge
    assert known.simulations and not known.explored


@pytest.mark.parametrize("simulate", [regression, series])
def test_nothing_learned_depends_on_the_observed_values(simulate):
    def arrays(data, key):
        learning._MEMORY.clear()
        statistic = rj.SimulatedScore().with_allowance(2048)
        known = learned(rj.RankTest(simulate, data, BOUNDS, key=key, statistic=statistic))
        assert known.curves or known.network
        return jax.tree.leaves(known)

    for ours, theirs in zip(arrays(X, 0), arrays(100 * X[::-1] ** 2, 1), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_what_is_remembered_follows_the_simulators_captured_values():
    def slopes(x):
        return structure_of(lambda key, t, n: t["a"] * x + noise(key, t, (n,)))

    assert slopes(X).trend
    assert slopes(np.ones(N)) is None
    first, second = (
        rj.RankTest(NORMAL, X + i, {"loc": (0, 1), "scale": (1, 2)}, key=i) for i in (0, 1)
    )
    assert learned(first) is learned(second)


def test_an_open_bound_is_tried_over_orders_of_magnitude():
    def simulate(key, theta, n):
        return jnp.maximum(theta["a"] * (1 + X**2) + jax.random.normal(key, (n,)), 10)

    assert learned(rj.RankTest(simulate, X, {"a": (0, np.inf)}, key=0)).structure.trend


@pytest.mark.usefixtures("no_network")
def test_a_series_of_random_length_keeps_its_order_beside_its_times():
    def simulate(key, theta, n):
        first, second = jax.random.split(key)
        rows = jnp.column_stack([np.arange(n), series(first, theta, n)])
        return jnp.where(rows[:, :1] < jax.random.randint(second, (), 40, n), rows, jnp.nan)

    test = rj.RankTest(simulate, np.zeros((N, 2)), BOUNDS, key=0, missing="simulated")
    assert learned(test).structure.lags
