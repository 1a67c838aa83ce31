import jax
import numpy as np
import pytest
from scipy import stats

from rankjax._learning.belief import NUISANCE_WEIGHT, Belief, Mixture


def test_for_one_normal_the_deviances_are_squared_z_scores():
    covariance = np.array([[0.04, 0.01], [0.01, 0.01]])
    root = np.linalg.inv(np.linalg.cholesky(covariance))
    belief = Belief.of(Mixture(np.zeros(1), np.array([[0.1, -0.2]]), root[None], np.zeros(1)))
    u = np.array([0.5, -0.3])
    normal = stats.multivariate_normal([0.1, -0.2], covariance)
    whole = 2 * (normal.logpdf(normal.mean) - normal.logpdf(u))
    assert belief.aimed_deviance(u, np.zeros(2)) == pytest.approx(whole, rel=1e-4)
    aimed = belief.aimed_deviance(u, np.array([3.0, 0]))
    assert aimed == pytest.approx(4 + NUISANCE_WEIGHT * (whole - 4), rel=1e-4)


def test_compiled_for_many_sets_and_aims_it_agrees_with_numpy():
    """The search relies on that, and XLA has got sums of this size wrong."""
    normal = np.random.default_rng(0).normal
    roots = np.tril(normal(size=(1000, 8, 3, 3)), -1) + 3 * np.eye(3)
    mixtures = Mixture(
        normal(size=(1000, 8)), normal(size=(1000, 8, 3)) / 3, roots, normal(size=(1000, 8))
    )
    u = normal(size=3) / 3
    directions = np.eye(8, 3, -1)

    @jax.jit
    def compiled(mixtures, u, directions):
        beliefs = jax.vmap(Belief.of)(mixtures)
        aimed = jax.vmap(jax.vmap(Belief.aimed_deviance, (0, None, None)), (None, None, 0))
        return beliefs, aimed(beliefs, u, directions)

    beliefs, deviances = jax.device_get(compiled(mixtures, u, directions))
    for index in (0, 500, 999):
        belief = jax.tree.map(lambda x, index=index: np.asarray(x[index]), beliefs)
        expected = [belief.aimed_deviance(u, direction) for direction in directions]
        np.testing.assert_allclose(deviances[:, index], expected, atol=1e-3)
