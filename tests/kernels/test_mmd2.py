import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import rankjax as rj
from rankjax import kernels

ORACLES = {
    "gaussian": (kernels.Gaussian(1.5), lambda x, y: np.exp(-(cdist(x, y) ** 2) / 4.5)),
    "laplace": (kernels.Laplace(2.0), lambda x, y: np.exp(-cdist(x, y) / 2)),
    "multiquadric": (
        kernels.InverseMultiquadric(2.0),
        lambda x, y: (1 + cdist(x, y) ** 2 / 4) ** -0.5,
    ),
    "polynomial": (kernels.Polynomial(2), lambda x, y: (1 + x @ y.T) ** 2),
    "energy": (kernels.Energy(), lambda x, y: -cdist(x, y)),
    "sum": (
        kernels.Energy() + kernels.Laplace(1.0),
        lambda x, y: np.exp(-cdist(x, y)) - cdist(x, y),
    ),
    "embedded": (
        kernels.Embedded(kernels.Energy(), jnp.tanh),
        lambda x, y: -cdist(*map(np.tanh, (x, y))),
    ),
    "own": (lambda x, y: jnp.cos(x - y).sum(), lambda x, y: np.cos(x[:, None] - y).sum(-1)),
}


def oracle(gram, x, y):
    def within(rows):
        return gram(rows, rows)[~np.eye(len(rows), dtype=bool)].mean()

    return within(x) + within(y) - 2 * gram(x, y).mean()


def samples(n, size, columns):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, columns)), rng.normal(0.5, 1.2, (size, columns))


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("name", ORACLES)
def test_every_kernel_matches_numpy(name, double):
    kernel, gram = ORACLES[name]
    for x, y in (samples(7, 12, 1), samples(30, 9, 6)):
        with jax.enable_x64(double):
            value = float(rj.mmd2(x, y, kernel))
        assert value == pytest.approx(oracle(gram, x, y), abs=1e-10 if double else 5e-5)


def test_tiles_cover_each_pair_once():
    x, y = samples(2101, 1203, 2)
    kernel, gram = ORACLES["gaussian"]
    assert rj.mmd2(x, y, kernel) == pytest.approx(oracle(gram, x, y), abs=2e-6)


@pytest.mark.parametrize("columns", [6, 40])
def test_far_from_the_origin(columns):
    x, y = (rows / 3 for rows in samples(20, 20, columns))
    kernel, gram = ORACLES["gaussian"]
    assert rj.mmd2(x + 1e4, y + 1e4, kernel) == pytest.approx(oracle(gram, x, y), abs=1e-3)


@pytest.mark.parametrize("kernel", [kernels.Laplace(1.0), kernels.Energy()])
@pytest.mark.parametrize("columns", [1, 6])
def test_duplicate_rows_have_finite_gradients(kernel, columns):
    x = jnp.repeat(samples(3, 2, columns)[0], 2, axis=0)
    assert np.abs(jax.grad(rj.mmd2)(x, x[:4], kernel)).max() < 1


def test_a_gradient_needs_no_quadratic_memory():
    x = jnp.zeros((30_000, 2))
    gradient = jax.jit(jax.grad(lambda x, y: rj.mmd2(x, y, kernels.Gaussian(1.0))))
    assert gradient.lower(x, x).compile().memory_analysis().temp_size_in_bytes < 200e6


def test_refusals():
    with pytest.raises(ValueError, match="explicit bandwidth"):
        rj.mmd2([0, 1], [2, 3], kernels.Gaussian())
    with pytest.raises(ValueError, match="positive"):
        kernels.Gaussian(0)
    with pytest.raises(ValueError, match="shapes"):
        rj.mmd2(np.zeros((3, 2)), np.zeros((3, 4)), kernels.Energy())


def test_hamming_counts_equal_places_within_a_prompt():
    x, y = np.random.default_rng(0).integers(50_000, 50_003, (2, 30, 6))
    shares = [np.mean(a[:, None] == b, axis=-1) for a, b in [(x, x), (y, y), (x, y)]]
    apart = ~np.eye(30, dtype=bool)
    expected = shares[0][apart].mean() + shares[1][apart].mean() - 2 * shares[2].mean()
    assert rj.mmd2(x, y, rj.kernels.Hamming()) == pytest.approx(expected, abs=1e-6)
    both = (rj.kernels.Hamming() + rj.kernels.Hamming()).with_context(1)
    assert (both([4, 5, 1], [4, 6, 1]), both([4, 5, 1], [4, 5, 2])) == (1, 0)
