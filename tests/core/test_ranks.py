import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankjax._core.arrays import sort
from rankjax._core.ranks import Band, Ranking, cutoff, merge_ties


def ranking(z):
    return Ranking(jnp.asarray(z, float), jnp.arange(len(z)))


def smoothed(z0, others, nonnegative):
    return ranking(jnp.append(z0, jnp.array(others))).smoothed_rank(nonnegative)


@pytest.mark.parametrize(("level", "m", "q"), [(0.95, 20, 19), (0.55, 100, 55), (0.95, 30, 29)])
def test_cutoff_has_no_rounding_error(level, m, q):
    assert cutoff(level, m) == cutoff(np.float32(level), m) == q


@pytest.mark.parametrize(("z0", "expected"), [(0.5, 0.5), (2.5, 2.5), (3.0, 3.0), (6.0, 4.0)])
def test_smoothed_rank_follows_the_corrected_formula(z0, expected):
    assert smoothed(z0, [1.0, 2.0, 3.0], True) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("others", "nonnegative"), [([-0.01, 0.02, 0.03], False), ([0.01, 0.03, 0.02], True)]
)
def test_smoothed_rank_is_continuous_and_rises(others, nonnegative):
    z0 = jnp.linspace(0 if nonnegative else -0.1, 0.1, 2001)
    values = jax.vmap(lambda z: smoothed(z, others, nonnegative))(z0)
    ranks = jax.vmap(lambda z: ranking(jnp.append(z, jnp.array(others))).rank())(z0)
    assert 0 < np.diff(values).min() < np.diff(values).max() < 0.011
    assert np.all((values >= ranks - 1) & ((values <= ranks) | (ranks == 4)))


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("others", [[0.0, 0.0, 0.0], [1.0, 1.0, 2.0], [1.0, np.nan, np.inf]])
def test_smoothed_rank_stays_finite_under_ties(others, nonnegative):
    z0 = jnp.array([0.0, 0.5, 1.0, 2.0, 3.0])
    values, slopes = jax.vmap(jax.value_and_grad(lambda z: smoothed(z, others, nonnegative)))(z0)
    assert np.isfinite([values, slopes]).all()
    assert np.all(np.diff(values) >= 0)


@given(st.lists(st.integers(0, 4), min_size=9, max_size=9), st.permutations(range(1, 9)))
def test_the_order_of_the_simulated_data_sets_does_not_matter(z, order):
    plain = ranking(z)
    shuffled = jax.tree.map(lambda x: x[np.array([0, *order])], plain)
    assert shuffled.rank() == plain.rank()
    assert shuffled.smoothed_rank(False) == plain.smoothed_rank(False)


@given(st.lists(st.integers(0, 12), min_size=9, max_size=9))
def test_each_data_set_gets_its_own_rank_when_near_ties_are_merged(steps):
    z, priority = 1 + 0.015 * jnp.array(steps), jnp.arange(9)
    ranks = [
        int(Ranking(merge_ties(jnp.roll(z, -i), 0.01), jnp.roll(priority, -i)).rank())
        for i in range(9)
    ]
    assert sorted(ranks) == list(range(1, 10))


def test_failures_are_left_out():
    half = ranking([20.5, *range(1, 20), *[np.nan] * 20])
    assert (half.rank(), half.failures(), half.p_value()) == (20, 20, pytest.approx(0.05))
    assert not half.accepts(Band.of(40, 0.95))
    assert half._replace(z=half.z.at[0].set(18.5)).accepts(Band.of(40, 0.95))


@pytest.mark.parametrize("z", [[np.nan] + [1.0] * 19, [0.0] + [np.nan] * 19, [np.inf] * 20])
def test_nothing_to_rank_is_a_rejection(z):
    assert ranking(z).rank() == 20
    assert not ranking(z).accepts(Band.of(20, 0.95))


def test_sort_matches_numpy():
    x = jnp.array([3.0, -np.nan, -1e-30, np.inf, -2.0, 0.0, -np.inf, 1e-30])
    np.testing.assert_array_equal(sort(x), np.sort(np.asarray(x)))
