import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import rankjax as rj
from rankjax import theory
from tests.common import DATA, FALSE_ALARM, NORMAL, TRUTH, quick_test, uniformity


def test_the_normalised_rank_tends_to_its_limit():
    exact = 2 * stats.norm.cdf(abs(DATA.mean() - 1), scale=2 / 50**0.5) - 1
    assert theory.limit_rank(quick_test(), TRUTH) == pytest.approx(exact, abs=0.02)
    assert theory.normalised_rank(quick_test(m=10_200), TRUTH) == pytest.approx(exact, abs=0.02)


def test_the_dkw_bound_holds_and_its_m_is_the_least():
    assert theory.dkw_bound(200, 0.1) == pytest.approx(2 * np.exp(-3.6))
    m = theory.dkw_m(0.1, 0.9)
    assert theory.dkw_bound(m, 0.1) <= 0.1 < theory.dkw_bound(m - 1, 0.1)
    errors = theory.deviations(quick_test(), [TRUTH], [50, 200], keys=range(200))[0, :, 0]
    for column, size, error in [(0, 50, 0.15), (0, 50, 0.2), (1, 200, 0.075), (1, 200, 0.1)]:
        bound = theory.dkw_bound(size, error)
        assert np.mean(np.abs(errors[:, column]) > error) <= bound < 0.4
        # Deviations three times as large would break it.
        assert np.mean(3 * np.abs(errors[:, column]) > error) > bound
    assert errors[:, 0].std() / errors[:, 1].std() == pytest.approx(2, rel=0.3)


def test_convergence_is_uniform_over_parameters_and_samples():
    thetas = [TRUTH | {"loc": loc} for loc in np.linspace(0.5, 1.5, 5)]
    samples = np.random.default_rng(1).normal(1, 2, (10, 50))
    few, many = theory.largest_deviation(
        quick_test(), thetas, [10, 2000], samples=samples, draws=8200
    )
    assert many < 0.06 < few


def test_dependent_variables_are_refused():
    for statistic in (None, rj.MMD(reference="all_pairs")):
        with pytest.raises(ValueError, match="independent"):
            theory.limit_rank(quick_test(statistic=statistic), TRUTH)


def two_moments(key, theta, n):
    """Mean 0 and variance 1 at every theta."""
    first, second = jax.random.split(key)
    sign = jax.random.rademacher(first, (n,))
    return theta["a"] * sign + jnp.sqrt(1 - theta["a"] ** 2) * jax.random.normal(second, (n,))


@pytest.mark.slow
def test_only_a_characteristic_kernel_is_consistent():
    def power(theta, kernel):
        statistic = rj.MMD(kernel, method="exact")
        return theory.power(two_moments, {"a": 0.95}, theta, [10, 190], key=0, statistic=statistic)

    gaussian = power({"a": 0.0}, rj.kernels.Gaussian(0.5))
    assert gaussian.power[0] < 0.5 and gaussian.power[1] > 0.95
    at_truth = power({"a": 0.95}, rj.kernels.Gaussian(0.5)).normalised_ranks[1]
    assert uniformity(np.round(20 * at_truth).astype(int), 20) > FALSE_ALARM
    assert power({"a": 0.0}, rj.kernels.Polynomial(2)).power[1] < 0.2


def test_the_law_of_large_numbers_for_embeddings():
    def distances(n):
        samples = np.random.default_rng(0).normal(1, 2, (40, n))
        options = {"key": 0, "draws": 4000}
        kernel = rj.kernels.Gaussian(2.0)
        return [theory.embedding_distance(x, NORMAL, TRUTH, kernel, **options) for x in samples]

    for n in (10, 150):
        # Its mean is (E k(X, X) - E k(X, X')) / n.
        assert np.mean(distances(n)) == pytest.approx((1 - 3**-0.5) / n, rel=0.6)
