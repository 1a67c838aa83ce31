"""Series, curves, groups and regressions, with no option but the bounds and the key."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import rankjax as rj
from benchmarks import likelihood
from benchmarks.structured_problems import STRUCTURED
from rankjax import models
from tests.common import BOUNDS, DATA, NORMAL, normal_result

NOISE = np.random.default_rng(3).normal(size=200)


def curve(mean):
    return lambda key, t, n: mean(t, np.arange(n)) + t["noise"] * jax.random.normal(key, (n,))


LINE = curve(lambda t, i: t["a"] + t["b"] * i)
LINE_BOUNDS = {"a": (-100, 100), "b": (-10, 10), "noise": (1e-6, 100)}


@pytest.mark.parametrize(("slope", "noise"), [(0.5, 1.0), (0.125, 1e-4)])
def test_a_line_is_near_least_squares(slope, noise):
    y = slope * np.arange(40) + noise * NOISE[:40]
    result = rj.infer(LINE, y, LINE_BOUNDS, key=0)
    fit = stats.linregress(np.arange(40), y)
    assert result.estimate["b"] == pytest.approx(fit.slope, abs=0.4 * fit.stderr)
    assert 0.9 < result.intervals["b"].width / (2 * 2.024 * fit.stderr) < 1.3
    assert result.fit_p_value > 0.05 and not result.notes


def test_a_line_with_errors_that_follow_each_other_is_told_so():
    y = 0.5 * np.arange(40) + NOISE[:40] / 5 + np.sin(np.arange(40) / 2) * 3
    assert rj.infer(LINE, y, LINE_BOUNDS, key=0).dependent


@pytest.mark.slow
def test_tiny_noise_about_a_simulated_covariate():
    def simulate(key, theta, n):
        x, noise = jax.random.normal(key, (2, n))
        return jnp.column_stack([x, theta["b"] * x + theta["noise"] * noise])

    x = NOISE[40:80]
    data = np.column_stack([x, 5 * x + 1e-4 * NOISE[:40]])
    slope = rj.infer(simulate, data, {"b": (-10, 10), "noise": (1e-6, 10)}, key=0).intervals["b"]
    assert 5 in slope and slope.width < 1.5 * 3.92e-4 / np.linalg.norm(x)


@pytest.mark.slow
def test_a_narrow_peak_within_very_wide_bounds():
    def peak(t, i):
        return t["height"] * jnp.exp(-(((i * 100 / 59 - t["place"]) / 1.5) ** 2) / 2)

    bounds = {"height": (0, 20), "place": (-1e4, 1e4), "noise": (0.1, 10)}
    places = np.linspace(30, 44, 281)
    shapes = np.asarray(peak({"height": 1, "place": places[:, None]}, np.arange(60)))
    ratios = []
    for noise in NOISE[:180].reshape(3, 60):
        y = 5 * shapes[140] + noise
        result = rj.infer(curve(peak), y, bounds, key=0)
        deviances = 60 * np.log(y @ y - (shapes @ y) ** 2 / np.sum(shapes**2, axis=1))
        profile = places[deviances < deviances.min() + 3.84]
        assert profile.mean() in result.intervals["place"] and result.fit_p_value > 0.01
        ratios.append(result.intervals["place"].width / np.ptp(profile))
    assert np.median(ratios) < 1.5


@pytest.mark.slow
@pytest.mark.parametrize("has_likelihood", [False, True], ids=["default", "score"])
def test_a_sinusoid_has_one_narrow_piece(has_likelihood):
    def wave(t, i):
        return t["size"] * jnp.sin(t["frequency"] * i)

    def log_likelihood(t, y):
        return jax.scipy.stats.norm.logpdf(y, wave(t, np.arange(100)), t["noise"])

    y = 2 * np.sin(0.7 * np.arange(100)) + 0.5 * NOISE[:100]
    bounds = {"size": (0, 10), "frequency": (0.01, 3), "noise": (0.05, 10)}
    statistic = rj.Score(log_likelihood) if has_likelihood else None
    result = rj.infer(curve(wave), y, bounds, key=0, statistic=statistic)
    # The likelihood's is 0.0025 wide.
    assert tuple(result.intervals["frequency"]) == pytest.approx((0.7, 0.7), abs=0.003)
    assert result.intervals["frequency"].width < 0.0036


@pytest.mark.slow
def test_a_wrapped_autoregression_keeps_its_sign():
    def simulate(key, theta, n):
        return models.ARIMA()(key, theta, n)

    y = np.asarray(simulate(jax.random.key(1), {"ar": -0.7, "scale": 1.0}, 100))
    result = rj.infer(simulate, y, {"ar": (-0.99, 0.99), "scale": 1.0}, key=0)
    assert result.estimate["ar"] == pytest.approx(y[1:] @ y[:-1] / (y[:-1] @ y[:-1]), abs=0.04)
    assert result.intervals["ar"].width < 0.38


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "statistic"),
    [("groups", None), ("logistic-10", None), ("garch", rj.SimulatedScore(lags=1))],
    ids=["groups", "logistic", "garch"],
)
def test_widths_are_near_the_likelihoods(name, statistic):
    make, target = STRUCTURED[name]
    problem = make()
    result = problem.infer(0, statistic=statistic)
    estimate, ends = likelihood.intervals(problem, problem.data(0))
    intervals = result.intervals.values()
    assert all(x in interval for x, interval in zip(estimate, intervals, strict=True))
    assert 0.9 < stats.gmean([x.width for x in intervals] / np.ptp(ends, axis=1)) < target
    assert "combination" not in str(result)


def test_rows_that_depend_on_each_other_are_reported_and_sorted_ones_are_not():
    series = np.asarray(models.ARIMA()(jax.random.key(0), {"ar": 0.9, "scale": 1.0}, 50))
    result = rj.infer(NORMAL, series, BOUNDS, key=0)
    assert result.dependent
    assert "depend on each other" in " ".join(result.notes) and "no sign" not in str(result)
    assert not normal_result().dependent
    for ordered in (np.sort(DATA), np.sort(DATA)[::-1]):
        result = rj.infer(NORMAL, ordered, BOUNDS, key=0)
        assert not result.dependent and not result.notes
        for name, interval in normal_result().intervals.items():
            assert tuple(result.intervals[name]) == pytest.approx(tuple(interval), abs=0.02)


def test_groups_that_the_model_lacks_are_reported():
    site = np.random.default_rng(0).permutation(np.arange(50) % 5)
    data = {"site": [f"s{i}" for i in site], "y": DATA / 2 + site}
    result = rj.infer(lambda *args: {"y": NORMAL(*args)}, data, BOUNDS, key=0)
    assert "Rows with the same 'site' depend" in " ".join(result.notes)


def test_a_parameter_that_the_statistic_cannot_see_gets_a_note():
    statistic = rj.SimulatedScore(lambda x: jnp.log(x.std())[None])
    notes = " ".join(rj.infer(NORMAL, DATA, BOUNDS, key=0, m=100, statistic=statistic).notes)
    assert "The statistic has little to say about loc:" in notes
