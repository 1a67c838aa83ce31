import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from rankjax import models
from rankjax.models._continuous import gamma_log_quantile
from rankjax.models._counts import binomial_quantile, poisson_quantile
from tests.common import FALSE_ALARM, FLOAT64

KEY, SIZE = jax.random.key(0), 50_000
U = (np.arange(2**17) + 0.5) / 2**17


@pytest.mark.parametrize("shape", [1.0, 1.3, 3.0, 20.0, 1000.0])
def test_gamma_quantiles_match_scipy(shape):
    z = np.linspace(-5, 5, 101)
    logs = np.asarray(gamma_log_quantile(jnp.array(shape), jnp.array(z)), float)
    scores = special.ndtri(special.gammainc(shape, np.exp(logs)))
    np.testing.assert_allclose(scores, z, atol=1e-7 if FLOAT64 else 5e-5)


@pytest.mark.parametrize(
    ("sample", "law", "cases"),
    [
        (models.sample_gamma, stats.gamma, [(0.1,), (1.0,), (7.0,), (1e5,)]),
        (models.sample_beta, stats.beta, [(0.2, 0.7), (2.0, 5.0), (500.0, 3.0)]),
        (models.sample_t, stats.t, [(0.5,), (3.0,), (1e4,)]),
    ],
)
def test_continuous_samplers(sample, law, cases):
    draw = jax.jit(lambda *parameters: sample(KEY, *parameters, SIZE))
    for parameters in cases:
        assert (
            stats.kstest(np.asarray(draw(*parameters), float), law(*parameters).cdf)[1]
            > FALSE_ALARM
        )
    first, *rest = cases[1]
    value, slope = jax.jvp(lambda a: draw(a, *rest), (first,), (1e-3,))
    np.testing.assert_allclose(draw(first + 1e-3, *rest), value + slope, rtol=1e-3, atol=1e-4)


def test_counts_match_inversion():
    poisson, binomial, z = jax.jit(poisson_quantile), jax.jit(binomial_quantile), special.ndtri(U)
    for rate in (0.0, 0.01, 3.0, 23.9, 24.1, 1e3, 1e5):
        assert np.mean(poisson(U, z, rate) != stats.poisson.ppf(U, rate)) < 3e-4
    for trials, p in [
        (0, 0.5),
        (1, 0.3),
        (9, 1.0),
        (95, 0.5),
        (97, 0.5),
        (763, 0.03),
        (10**5, 0.9),
    ]:
        assert np.mean(binomial(U, z, trials, p) != stats.binom.ppf(U, trials, p)) < 3e-3 * (
            0.1 + (trials > 1e4)
        )
    assert np.isnan([poisson(U, z, -1.0), poisson(U, z, np.nan), binomial(U, z, 3, 1.5)]).all()


def test_negative_binomial():
    draw = jax.jit(lambda size, mean: models.sample_negative_binomial(KEY, size, mean, SIZE))
    for size, mean in [(0.05, 300.0), (0.4, 8.7), (500.0, 0.2)]:
        draws, law = np.sort(draw(size, mean)), stats.nbinom(size, size / (size + mean))
        errors = np.searchsorted(draws, draws, "right") / SIZE - law.cdf(draws)
        assert np.abs(errors).max() < stats.kstwo.isf(FALSE_ALARM, SIZE)
    assert set(np.unique(draw(2.0, 5.01) - draw(2.0, 5.0))) == {0, 1}
