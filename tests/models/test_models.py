import jax
import numpy as np
import pytest
from scipy import integrate, optimize, stats

from rankjax import models
from tests.common import FALSE_ALARM

KEY = jax.random.key(0)
MIXTURE = {"weight": np.array([0.2, 0.5]), "loc": np.array([-3.0, 0, 4]), "scale": np.ones(3) / 2}


def many(model, theta, n, sets):
    keys = jax.random.split(KEY, sets)
    return np.asarray(jax.jit(jax.vmap(lambda key: model(key, theta, n)))(keys), float)


@pytest.mark.parametrize(
    ("model", "theta", "law"),
    [
        (models.Normal(), {"loc": 1.0, "scale": 2.0}, stats.norm(1, 2)),
        (models.Exponential(), {"rate": 2.0}, stats.expon(scale=0.5)),
        (models.Gamma(), {"shape": 2.0, "scale": 3.0}, stats.gamma(2, scale=3)),
        (models.Poisson(), {"rate": 4.0}, stats.poisson(4)),
        (models.NegativeBinomial(), {"size": 2.0, "mean": 6.0}, stats.nbinom(2, 0.25)),
        (models.GEV(), {"loc": 1.0, "scale": 2.0, "shape": 0.2}, stats.genextreme(-0.2, 1, 2)),
        (models.GEV(), {"loc": 1.0, "scale": 2.0, "shape": 0.0}, stats.gumbel_r(1, 2)),
    ],
)
def test_against_scipy(model, theta, law):
    draws = many(model, theta, 20_000, 1)[0]
    errors = stats.ecdf(draws).cdf.evaluate(draws) - law.cdf(draws)
    assert np.abs(errors).max() < stats.kstwo.isf(FALSE_ALARM, len(draws))
    density = law.logpmf if hasattr(law.dist, "pmf") else law.logpdf
    value = jax.jit(model.log_likelihood)(theta, draws[:20])
    assert value == pytest.approx(density(draws[:20]).sum(), rel=1e-4)


def test_g_and_k_has_its_quantiles():
    draws = many(models.GAndK(), {"A": 3.0, "B": 1.0, "g": 2.0, "k": 0.5}, 50_000, 1)[0]
    z = np.array([-1.5, 0, 1.5])
    quantiles = 3 + (1 + 0.8 * np.tanh(z)) * z * np.sqrt(1 + z**2)
    np.testing.assert_allclose(np.mean(draws[:, None] < quantiles, 0), stats.norm.cdf(z), atol=0.01)


def test_mixture():
    model = models.GaussianMixture()
    draws = many(model, MIXTURE, 50_000, 1)[0]
    np.testing.assert_allclose(
        np.histogram(draws, [-9, -1.5, 2, 9])[0] / 5e4, [0.2, 0.4, 0.4], atol=0.01
    )
    density = stats.norm.pdf(draws[:9, None], MIXTURE["loc"], 0.5) @ [0.2, 0.4, 0.4]
    assert model.log_likelihood(MIXTURE, draws[:9]) == pytest.approx(
        np.log(density).sum(), rel=1e-4
    )


def test_arima_has_its_autocovariances():
    theta, model = (
        {"ar": 0.5, "ma": 0.3, "scale": 2.0, "mean": 1.0},
        models.ARIMA(1, 1, 1, length=4),
    )
    steps = np.diff(many(model, theta, 40_000, 1)[0], axis=1)
    variance, lag_one = 4 * 1.39 / 0.75, 4 * 1.15 * 0.8 / 0.75
    np.testing.assert_allclose(np.cov(steps.T)[0], [variance, lag_one, lag_one / 2], atol=0.25)
    assert steps.mean() == pytest.approx(1, abs=0.06)


def test_arima_likelihood():
    x, theta = np.array([0.3, -1.0, 0.5]), {"ar": 0.5, "scale": 2.0}
    expected = stats.norm.logpdf(x[1:], 0.5 * x[:-1], 2).sum()
    assert models.ARIMA().log_likelihood(theta, x) == pytest.approx(expected, rel=1e-5)


def test_a_large_epidemic_follows_the_differential_equation():
    model = models.SIR(10**6, 10**4, steps=100)
    infected = many(model, {"beta": 1.5, "gamma": 0.5}, 10, 4).mean(0) / 1e6
    solution = integrate.odeint(
        lambda y, _: [-1.5 * y[0] * y[1], (1.5 * y[0] - 0.5) * y[1]], [0.99, 0.01], range(11)
    )
    np.testing.assert_allclose(infected, solution[1:, 1], rtol=0.04)


def test_a_queue_departs_at_the_slower_of_its_rates():
    for rate, mean in [(0.1, 10.0), (5.0, 3.0)]:
        gaps = many(models.MG1Queue(), {"least": 1.0, "extra": 4.0, "rate": rate}, 20_000, 1)
        assert gaps.mean() == pytest.approx(mean, rel=0.03)
        assert gaps.min() >= 1


def test_ricker_settles_at_its_fixed_point():
    counts = many(models.Ricker(burn_in=50), {"log_r": 1.5, "sigma": 0.0, "phi": 10.0}, 5000, 1)
    size = optimize.brentq(lambda n: np.exp(1.5 - n) - 1, 0.1, 5)
    assert (counts.mean(), counts.var()) == pytest.approx((10 * size, 10 * size), rel=0.08)


def test_garch_has_its_variance_and_its_clusters():
    theta = {"omega": 0.2, "alpha": 0.1, "beta": 0.8, "mean": 1.0}
    squares = (many(models.GARCH(), theta, 200_000, 1)[0] - 1) ** 2
    assert squares.mean() == pytest.approx(2, rel=0.03)
    assert np.corrcoef(squares[1:], squares[:-1])[0, 1] == pytest.approx(0.14, abs=0.02)
    expected = stats.norm.logpdf([3, 0], 1, np.sqrt([5, 0.2 + 0.1 * 4 + 0.8 * 5])).sum()
    value = models.GARCH(start=5).log_likelihood(theta, np.array([3.0, 0]))
    assert value == pytest.approx(expected, rel=1e-5)


def test_stochastic_volatility_has_its_log_squares():
    theta = {"scale": 2.0, "persistence": 0.8, "sigma": 0.6}
    logs = np.log(many(models.StochasticVolatility(), theta, 200_000, 1)[0] ** 2)
    # The log of a squared normal has the mean -1.27, and h has a variance of 1.
    assert logs.mean() == pytest.approx(np.log(4) - 1.27, abs=0.04)
    assert np.cov(logs[1:], logs[:-1])[0, 1] == pytest.approx(0.8, abs=0.06)


def test_lotka_volterra_follows_its_equation():
    rates = {"a": 0.5, "b": 0.03, "c": 0.8, "d": 0.02}
    theta = rates | {"prey": 30.0, "predators": 5.0, "noise": 0.2}
    solution = integrate.odeint(
        lambda y, _: [y[0] * (0.5 - 0.03 * y[1]), y[1] * (0.02 * y[0] - 0.8)],
        [30, 5],
        range(0, 20, 2),
    )
    model = models.LotkaVolterra(spacing=2)
    draws = many(model, theta, 10, 4000)
    np.testing.assert_allclose(np.log(draws).mean(0), np.log(solution), atol=0.02)
    expected = stats.lognorm.logpdf(draws[0], 0.2, scale=solution).sum()
    assert model.log_likelihood(theta, draws[0]) == pytest.approx(expected, abs=0.05)
