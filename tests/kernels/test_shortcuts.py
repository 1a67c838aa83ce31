import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rankjax as rj
from rankjax import kernels

from .test_mmd2 import ORACLES, oracle, samples

TWO = kernels.Gaussian(1.5) + kernels.Laplace(2.0)
CASES = ORACLES | {
    "two": (TWO, lambda x, y: ORACLES["gaussian"][1](x, y) + ORACLES["laplace"][1](x, y))
}


def chosen(kernel, x, y):
    """The place of the first shortcut that applies, and its row sums."""

    def through(x, y):
        included = np.arange(len(y)) % 3 > 0
        shortcuts = kernel.shortcuts(kernel.embed(x), kernel.embed(y), included)
        return [(shortcut.applies, shortcut.row_sums()) for shortcut in shortcuts]

    found = jax.device_get(jax.jit(through)(x, y))
    return next((place, sums) for place, (applies, sums) in enumerate(found) if applies)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(
    ("name", "columns", "stretch", "place"),
    [
        ("gaussian", 1, 1, 0),
        ("gaussian", 1, 20, 2),
        ("gaussian", 2, 0.8, 0),
        ("laplace", 1, 1, 0),
        ("energy", 1, 1, 0),
        ("embedded", 1, 1, 0),
        ("two", 1, 5, 1),
    ],
)
def test_row_sums_are_right_to_rounding(name, columns, stretch, place, double):
    kernel, gram = CASES[name]
    # Rounded, so that rows tie.
    x, y = (stretch * rows.round(2) for rows in samples(1101, 1203, columns))
    with jax.enable_x64(double):
        found, sums = chosen(kernel, x, y)
    assert found == place
    expected = gram(x, y)[:, np.arange(len(y)) % 3 > 0].sum(1)
    np.testing.assert_allclose(sums, expected, atol=len(y) * (3e-14 if double else 3e-6))


def test_the_grid_holds_rows_at_the_very_ends_of_its_span():
    x = np.repeat([[-5.0], [5.0]], 100, axis=0)
    with jax.enable_x64():
        place, sums = chosen(kernels.Gaussian(1.0), x, x)
        assert place == 0
        np.testing.assert_allclose(sums, np.repeat([66, 67], 100), rtol=1e-14)


def test_rows_beyond_every_grid_are_summed_in_pairs_even_in_a_batch():
    kernel, gram = ORACLES["gaussian"]
    x, y = samples(300, 300, 1)
    batch = np.stack([x, np.where(x > 1, x + 500, x)])
    values = jax.vmap(lambda rows: rj.mmd2(rows, y, kernel))(batch)
    np.testing.assert_allclose(values, [oracle(gram, rows, y) for rows in batch], atol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", pytest.param("sum", marks=pytest.mark.slow)])
def test_gradients_are_those_of_the_pairs(name):
    kernel, gram = ORACLES[name]
    x, y = samples(300, 320, 1)
    with jax.enable_x64():
        slope = jax.grad(lambda s: rj.mmd2(s * x, y + s, kernel))(1.0)
    up, down = (oracle(gram, s * x, y + s) for s in (1 + 1e-7, 1 - 1e-7))
    assert float(slope) == pytest.approx((up - down) / 2e-7, rel=1e-5)


@pytest.mark.parametrize(
    "kernel", [kernels.Gaussian(1.0), kernels.Laplace(1.0)], ids=["grid", "sorted"]
)
def test_all_pairs_leave_out_the_data_sets_that_failed(kernel):
    def sometimes(key, theta, n):
        drawn = jax.random.normal(key, (n,))
        return jnp.where(drawn[0] > -0.5, drawn + theta["loc"], jnp.nan)

    data = np.random.default_rng(0).normal(size=20)
    quick, paired = (
        rj.RankTest(
            sometimes, data, key=0, statistic=rj.MMD(k, "all_pairs", "exact"), m=20
        ).reference_variables({"loc": 0.3})
        for k in (kernel, kernel.pair)
    )
    assert 0 < np.isnan(quick).sum() < 12
    np.testing.assert_allclose(quick, paired, atol=2e-5)


def test_counted_tokens_of_two_data_sets():
    x, y = np.random.default_rng(0).integers(5, size=(2, 300, 3))
    expected = oracle(lambda a, b: np.mean(a[:, None] == b, axis=-1), x, y + 1)
    assert rj.mmd2(x, y + 1, kernels.Hamming()) == pytest.approx(expected, abs=1e-6)
