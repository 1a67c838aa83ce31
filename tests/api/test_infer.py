import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import rankjax as rj
from rankjax import models
from tests.common import BOUNDS, DATA, FLOAT64, NORMAL, OFF_CENTRE, TRUTH, normal_result, sum_of_two

POISSON = models.Poisson()


def mean_error(key, theta, counts):
    return jnp.abs(counts.mean() - theta["rate"])


def infer(data=DATA, bounds=BOUNDS, simulate=NORMAL, **options):
    return rj.infer(simulate, data, bounds, **{"key": 0} | options)


def assert_same(result, expected, shift=0.0, unit=1.0):
    for name, interval in expected.intervals.items():
        ends = [(end - shift * (name == "loc")) / unit for end in result.intervals[name]]
        assert ends == pytest.approx(list(interval), abs=0.015 * interval.width)


def test_intervals_are_nearly_the_textbook_ones():
    result, spread = normal_result(), DATA.std(ddof=1)
    textbook = {
        "loc": stats.t.interval(0.95, 49, DATA.mean(), spread / 50**0.5),
        "scale": spread * np.sqrt(49 / stats.chi2.ppf([0.975, 0.025], 49)),
    }
    for name, (low, high) in textbook.items():
        assert tuple(result.intervals[name]) == pytest.approx((low, high), abs=0.2 * (high - low))
    assert result.fit_p_value > 0.05
    assert result.notes == []


def test_the_report():
    result = normal_result()
    assert str(result).split()[:5] == ["estimate", "95%", "low", "95%", "high"]
    assert "Exact:" in str(result)
    assert result.to_pandas().loc["loc", "high"] == result.intervals["loc"].high
    renamed = dataclasses.replace(
        result, estimate={"<b>": 1.0}, intervals={"<b>": result.intervals["loc"]}
    )
    assert "&lt;b&gt;" in renamed._repr_html_()


def test_new_data_compile_nothing(compilations):
    infer()
    compilations.clear()
    infer(DATA + 1, key=3, level=0.9)
    assert compilations == []


def test_the_simulator_is_traced_only_a_few_times():
    chex.clear_trace_counter()
    simulate = chex.assert_max_traces(lambda *args: NORMAL(*args), n=8)
    results = [infer(DATA + shift, simulate=simulate, statistic=OFF_CENTRE) for shift in (0, 1)]
    assert results[1].estimate["loc"] == pytest.approx(DATA.mean() + 1, abs=0.05)


def test_what_must_not_change_the_result():
    expected = normal_result()
    assert infer().intervals == expected.intervals
    reordered = infer(bounds=dict(reversed(BOUNDS.items())))
    assert list(reordered.intervals) == ["scale", "loc"]
    assert_same(reordered, expected)
    assert_same(infer(DATA[::-1]), expected)
    assert_same(infer(DATA + 1e4, BOUNDS | {"loc": (-1e5, 1e5)}), expected, shift=1e4)
    assert_same(infer(DATA * 1e-12, {"loc": (-1, 1), "scale": (1e-15, 1)}), expected, unit=1e-12)
    unbounded = {"loc": (None, None), "scale": (0, np.inf)}
    assert_same(infer(bounds=unbounded, init={"loc": 30, "scale": 9}), expected)


def test_derived_quantities_in_jax_or_plain_python():
    derived = {"variance": lambda t: t["scale"] ** 2, "log": lambda t: float(np.log(t["scale"]))}
    result = infer(derived=derived)
    scale = np.array(tuple(result.intervals["scale"]))
    assert tuple(result.intervals["variance"]) == pytest.approx(scale**2, rel=0.01)
    assert tuple(result.intervals["log"]) == pytest.approx(np.log(scale), abs=0.005)
    with pytest.raises(ValueError, match="already"):
        infer(derived={"loc": derived["log"]})


def test_functions_that_peak_inside_the_region():
    derived = {"size": lambda t: abs(t["loc"]), "inverse": lambda t: 1 / t["loc"]}
    intervals = infer(DATA - DATA.mean() + 0.1, derived=derived).intervals
    assert intervals["size"].low == 0
    assert tuple(intervals["inverse"]) == (-np.inf, np.inf)
    with pytest.raises(ValueError, match="NaN at the estimate"):
        infer(derived={"log": lambda t: jnp.log(-t["loc"])})


def test_one_open_bound_does_not_hide_another_piece():
    def squared(key, theta, n):
        return NORMAL(key, theta | {"loc": theta["loc"] ** 2}, n)

    bounds, statistic = {"loc": (-10, 10), "scale": (0, np.inf)}, rj.MMD()
    result = infer(DATA + 8, bounds, squared, init=TRUTH, statistic=statistic)
    assert -3 in result.intervals["loc"] and 3 in result.intervals["loc"]


@pytest.mark.skipif(FLOAT64, reason="float64 holds these times")
def test_noise_that_is_lost_on_top_of_timestamps():
    times = 1.7e9 + 604_800.0 * np.arange(50)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        infer(times + DATA, simulate=lambda *args: times + NORMAL(*args), statistic=rj.MMD())


def test_bounds_that_are_met():
    result = infer(bounds=BOUNDS | {"loc": (1.4, 5)})
    interval = result.intervals["loc"]
    assert (interval.low, interval.low_at_bound, interval.high_at_bound) == (1.4, True, False)
    assert "bound" in " ".join(result.notes)
    beyond = infer(bounds=BOUNDS | {"loc": (9, 20)})
    assert beyond.intervals["loc"].empty
    assert "No value of loc" in str(beyond)


@pytest.mark.slow
def test_an_estimate_on_a_bound_leaves_no_accepted_value_out():
    grid = {"loc": np.linspace(1.85, 2, 4), "scale": np.linspace(1.5, 2.6, 12)}
    result = infer(bounds=BOUNDS | {"loc": (1.85, 5)})
    accepted = rj.region(result.test.aimed("scale"), grid).accepted_points()["scale"]
    assert len(accepted) and all(scale in result.intervals["scale"] for scale in accepted)


def test_misfit_is_reported_and_does_not_shrink_the_intervals():
    result = infer(np.r_[DATA[:-2], 40, -50])
    assert result.fit_p_value < 0.01
    assert "does not fit" in str(result)
    assert result.intervals["loc"].width > 0.9 * normal_result().intervals["loc"].width
    assert 1 in result.intervals["loc"]


def test_cauchy_data_and_equal_rows_give_a_sensible_best_fit():
    assert abs(infer(np.random.default_rng(0).standard_cauchy(50)).estimate["loc"]) < 1
    assert infer(np.full(50, 3.0)).estimate == pytest.approx({"loc": 3, "scale": 0.01}, abs=0.01)


def test_sparse_counts_and_a_wild_one():
    def rate(data):
        result = infer(data, {"rate": (0, 100)}, POISSON)
        return result.estimate["rate"], result.intervals["rate"]

    estimate, interval = rate([0] * 18 + [1, 2])
    assert estimate == pytest.approx(0.15, abs=0.04) and 0.3 < interval.high < 0.6
    assert tuple(rate([0] * 20)[1]) == pytest.approx((0, 0.15), abs=0.06)
    assert 4 < rate([*range(11), *range(1, 9), 1e8])[0] < 8


def test_a_ridge_is_spanned_and_explained():
    bounds, total = {"a": (-10, 10), "b": (-10, 10)}, {"total": lambda t: t["a"] + t["b"]}
    result = infer(DATA / 2, bounds, sum_of_two, derived=total)
    assert result.intervals["a"].width > 19
    assert 0.5 < result.intervals["total"].width < 0.8
    assert "combination of a and b" in " ".join(result.notes)


@pytest.mark.slow
def test_a_curved_ridge_in_two_pieces():
    def product(key, theta, n):
        return theta["a"] * theta["b"] + jax.random.normal(key, (n,))

    result = infer(DATA / 2 + 4, {"a": (-10, 10), "b": (-10, 10)}, product)
    assert tuple(result.intervals["a"]) == tuple(result.intervals["b"]) == (-10, 10)


def test_labels_that_can_swap():
    model, truth = models.GaussianMixture(), {"weight": 0.3, "loc": jnp.array([-2, 3]), "scale": 1}
    bounds = {"weight": (0.01, 0.99), "loc": ([-20, -20], 20), "scale": (0.1, 10)}
    result = infer(model(jax.random.key(1), truth, 200), bounds, model)
    for name in ("loc[0]", "loc[1]"):
        assert -2 in result.intervals[name] and 3 in result.intervals[name]
    assert "labels can swap" in " ".join(result.notes)


def test_an_integer_parameter():
    def simulate(key, theta, n):
        assert jnp.issubdtype(theta["N"].dtype, jnp.integer)
        return models.sample_binomial(key, theta["N"], 0.5, n)

    result = infer([4, 5, 3, 6, 4, 5, 4, 7, 2, 5], {"N": range(1, 21)}, simulate)
    accepted = rj.region(result.test, {"N": range(1, 21)}).accepted_points()["N"]
    assert result.theta["N"] == 9
    assert tuple(result.intervals["N"]) == (accepted.min(), accepted.max())


@pytest.mark.parametrize("x_first", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_fixed_covariate(x_first):
    x = np.arange(1950.0, 2000)

    def simulate(key, theta, n):
        y = theta["a"] + theta["b"] * x + 2 * jax.random.normal(key, (n,))
        return jnp.column_stack([x, y] if x_first else [y, x])

    y = 0.1 * x - 190 + DATA
    data = np.column_stack([x, y] if x_first else [y, x])
    slope = infer(data, {"a": (-1000, 1000), "b": (-5, 5)}, simulate).intervals["b"]
    centre, arm = stats.linregress(x, y).slope, 1.96 * 2 / np.sqrt(50 * x.var())
    assert tuple(slope) == pytest.approx((centre - arm, centre + arm), abs=0.3 * arm)


def test_a_single_row():
    def simulate(key, theta, n):
        return theta["loc"] + jax.random.normal(key, (n,))

    assert tuple(infer([3.0], {"loc": (-50, 50)}, simulate).intervals["loc"]) == pytest.approx(
        (1.04, 4.96), abs=0.4
    )


def test_a_summary_with_nothing_left_over_and_failures():
    def simulate(key, theta, n):
        x = NORMAL(key, theta, n)
        return jnp.where(x[0] < theta["loc"] + theta["scale"], x, jnp.nan)

    summary = rj.SimulatedScore(lambda x: jnp.array([x.mean(), x.std()]))
    result = infer(simulate=simulate, statistic=summary)
    assert result.fit_p_value is None
    assert "simulations failed" in " ".join(result.notes)
    for name, interval in normal_result().intervals.items():
        assert tuple(result.intervals[name]) == pytest.approx(tuple(interval), abs=0.15)


def test_other_statistics():
    result = infer(statistic=rj.Score(NORMAL.log_likelihood, whiten=False), m=40)
    assert all(TRUTH[name] in interval for name, interval in result.intervals.items())
    assert result.test.aimed("loc") is result.test


@pytest.mark.parametrize("statistic", [rj.Score(POISSON.log_likelihood), rj.Statistic(mean_error)])
def test_misfit_is_seen_whatever_the_statistic(statistic):
    def result(data, **options):
        return infer(data, {"rate": (0.01, 100)}, POISSON, statistic=statistic, **options)

    rng = np.random.default_rng(0)
    overdispersed = rng.negative_binomial(1, 1 / 9, 50)
    assert result(overdispersed).fit_p_value < 0.01
    assert result(rng.poisson(8, 50)).fit_p_value > 0.05
    assert "Fit: not tested" in str(result(overdispersed, budget=50_000))


def test_a_poor_estimate_is_not_taken_for_a_poor_model():
    # This statistic says nothing of the scale, so its estimate of that is arbitrary.
    assert infer(statistic=OFF_CENTRE).fit_p_value == pytest.approx(
        normal_result().fit_p_value, abs=0.1
    )
