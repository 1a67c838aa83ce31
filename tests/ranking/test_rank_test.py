import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rankjax as rj
from rankjax._ranking.ranker import Ranker
from tests.common import BOUNDS, DATA, FALSE_ALARM, NORMAL, TRUTH, quick_test, uniformity


def test_the_methods_agree_with_their_definitions():
    test = quick_test(m=40)
    z = np.asarray(test.reference_variables(TRUTH))
    rank = 1 + np.sum(z[1:] < z[0])
    assert z.shape == (40,)
    assert z[0] == pytest.approx(abs(DATA.mean() - 1), rel=1e-4)
    assert test.rank(TRUTH) == rank
    assert test.p_value(TRUTH) == pytest.approx((41 - rank) / 40)
    assert test.gap(TRUTH) == pytest.approx(z[0] - z[1:].min())
    assert rank - 1 <= test.smoothed_rank(TRUTH) <= rank
    assert test.accepts(TRUTH, ranks=(rank, rank))
    assert not test.accepts(TRUTH, ranks=(rank + 1, 40))
    assert not test.accepts(TRUTH, ranks=(1, rank - 1))


@given(st.floats(-1, 3))
def test_jit_vmap_and_kept_noise_agree_with_a_plain_call(loc):
    test, theta = quick_test(), {"loc": loc, "scale": 2.0}
    plain = test.rank(theta)
    assert eqx.filter_jit(rj.RankTest.rank)(test, jax.tree.map(jnp.asarray, theta)) == plain
    assert jax.vmap(test.rank)(jax.tree.map(lambda x: jnp.full(2, x), theta))[1] == plain
    assert test.changed(Ranker.with_kept_noise).rank(theta) == plain


def test_a_method_compiles_once(compilations):
    quick_test().accepts(TRUTH)
    compilations.clear()
    quick_test(DATA + 1, key=5).accepts({"scale": 3, "loc": np.float64(0.5)}, 0.9)
    assert compilations == []


def test_every_form_of_key_is_the_same_key():
    keys = [7, np.int64(7), jax.random.key(7), jax.random.PRNGKey(7), jnp.array(7)]
    variables = [
        quick_test(key=key).reference_variables(TRUTH).tolist() for key in [*keys, 2**40 + 7]
    ]
    assert variables[:-1] == [variables[0]] * 5
    assert variables[-1] != variables[0]


def test_data_made_with_the_very_same_key():
    def rank(key):
        return quick_test(NORMAL(key, TRUTH, 5), key=key, m=10).rank(TRUTH)

    keys = jax.random.split(jax.random.key(0), 3000)
    assert uniformity(jax.jit(jax.vmap(rank))(keys), 10) > FALSE_ALARM
    variables = quick_test(NORMAL(jax.random.key(0), TRUTH, 50)).reference_variables(TRUTH)
    assert variables[0] not in variables[1:]


def test_outside_the_bounds_the_rank_is_m_and_nothing_is_simulated_there():
    scales = []

    def simulate(rng, theta, n):
        scales.append(theta["scale"])
        return rng.normal(theta["loc"], theta["scale"], n)

    test = quick_test(simulate=rj.from_numpy(simulate), m=20)
    for scale in (-1.0, np.nan, 101.0):
        assert test.rank({"loc": 1.0, "scale": scale}) == 20
    assert test.rank({"loc": DATA.mean(), "scale": 0.01}) < 20
    assert 0.01 <= min(scales) <= max(scales) <= 100


class Shift(eqx.Module):
    loc: jax.Array
    rate: float = 0.5


@pytest.mark.parametrize(
    ("theta", "read"),
    [
        (jnp.array(1.0), lambda t: t),
        (jnp.ones(1), lambda t: t[0]),
        (Shift(jnp.ones(())), lambda t: t.loc),
    ],
)
def test_any_pytree_is_a_theta(theta, read):
    statistic = rj.Statistic(lambda key, t, x: (x.mean() - read(t)) ** 2)
    test = quick_test(
        DATA, None, lambda k, t, n: read(t) + jax.random.normal(k, (n,)), statistic=statistic
    )
    assert test.parameters(theta).size == 1
    (slope,) = jax.tree.leaves(eqx.filter_grad(test.gap)(theta))
    assert slope == pytest.approx(-2 * (DATA.mean() - 1), rel=1e-3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: quick_test(m=10).accepts(TRUTH), ValueError, "m=20 or more"),
        (lambda: rj.infer(NORMAL, DATA, BOUNDS, key=0, m=10), ValueError, "m=20 or more"),
        (lambda: rj.infer(NORMAL, DATA, BOUNDS, key=0, level=95), ValueError, "write 0.95"),
        (lambda: rj.interval(quick_test(), "loc", level=1), ValueError, "between 0 and 1"),
        (lambda: rj.region(quick_test(), ranks=(5, 2)), ValueError, "1 <= p <= q"),
        (lambda: quick_test(m=1), ValueError, "at least 2"),
        (lambda: quick_test(m=10**7), ValueError, "limit of 1,000,000"),
        (lambda: quick_test(m=20.5), TypeError, "integer"),
        (lambda: quick_test(key=None), TypeError, "key=0"),
        (lambda: quick_test(statistic=len), TypeError, "rj.Statistic"),
        (lambda: quick_test(simulate=rj.models.Normal), TypeError, r"Normal\(\)"),
        (lambda: quick_test(bounds={"loc": (1, -1)}), ValueError, "'loc'.*below"),
        (lambda: quick_test(bounds={"loc": "3"}), TypeError, "'loc'"),
        (lambda: quick_test(bounds=[(0, 1)]), TypeError, "dict"),
        (lambda: quick_test().rank({"loc": 0, "scal": 1}), ValueError, "mean 'scale'"),
        (lambda: quick_test().rank({"loc": 0}), ValueError, "no value for 'scale'"),
        (lambda: quick_test().rank({"loc": [0, 1], "scale": 1}), ValueError, "shape"),
        (lambda: quick_test().aimed("lco"), ValueError, "mean 'loc'"),
        (lambda: rj.interval(quick_test(), "lco"), ValueError, "mean 'loc'"),
        (lambda: rj.interval(quick_test(), lambda t: t["lco"]), ValueError, "mean 'loc'"),
        (lambda: rj.fit(quick_test(), {"loc": 0, "scale": 200}), ValueError, "scale = 200"),
        (lambda: rj.fit(quick_test(bounds=None)), ValueError, "finite `bounds`"),
        (lambda: rj.fit(quick_test(bounds={"mu": (0, 1)})), ValueError, "'loc' is not"),
    ],
)
def test_bad_questions_say_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call()
