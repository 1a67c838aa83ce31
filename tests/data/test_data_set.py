"""Empty cells, ignored or simulated."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rankjax as rj
from benchmarks import likelihood, missing
from tests.common import BOUNDS, DATA, NORMAL, TRUTH, numpy_normal, quick_test

HOLES = np.arange(50) % 5 == 1
HOLED = np.where(HOLES, np.nan, DATA)
COUNT = rj.Statistic(lambda key, theta, x: jnp.isnan(x).sum())


def test_empty_cells_need_an_option():
    for simulate in (NORMAL, rj.from_numpy(numpy_normal)):
        for bounds in (BOUNDS, None):
            with pytest.raises(ValueError, match=r'rows 1, 6, 11.*"ignore".*"simulated"'):
                rj.RankTest(simulate, HOLED, bounds, key=0)
    with pytest.raises(ValueError, match="'drop'"):
        quick_test(missing="drop")
    with pytest.raises(ValueError, match="Every cell"):
        quick_test(DATA * np.nan, missing="ignore")
    with pytest.raises(ValueError, match="infinite values in row 1,"):
        quick_test([1, np.inf], missing="simulated")


def test_ignored_cells_are_hidden_in_every_simulation():
    def failing(key, theta, n):
        return NORMAL(key, theta, n).at[theta["row"]].set(jnp.nan)

    bounds = BOUNDS | {"row": range(50)}
    test = quick_test(HOLED, bounds, failing, statistic=COUNT, missing="ignore")
    # NaN in a hidden cell is not seen. Anywhere else it is a failure.
    assert set(test.reference_variables(TRUTH | {"row": 1}).tolist()) == {10}
    assert test.failures(TRUTH | {"row": 2}) == 199


def test_ignoring_cells_is_like_dropping_their_rows():
    result = rj.infer(NORMAL, pd.Series(HOLED, dtype="Float64"), BOUNDS, key=0, missing="ignore")
    for name, interval in rj.infer(NORMAL, DATA[~HOLES], BOUNDS, key=0).intervals.items():
        assert tuple(result.intervals[name]) == pytest.approx(
            tuple(interval), abs=0.12 * interval.width
        )
    assert "did not decide whether it is missing" in " ".join(result.notes)
    assert result.plot().axes[-1].lines[-1].get_xdata().size == 41


@pytest.mark.parametrize("statistic", [rj.MMD(), rj.Score(NORMAL.log_likelihood)], ids=type)
def test_other_statistics_keep_their_power_with_holes(statistic):
    test = quick_test(HOLED, statistic=statistic, missing="ignore")
    assert test.accepts(TRUTH)
    assert test.rank({"loc": 4.0, "scale": 2.0}) == 200


def test_a_function_that_chokes_on_holes_is_told_so():
    with pytest.raises(ValueError, match="must skip them"):
        rj.infer(NORMAL, HOLED, BOUNDS, key=0, missing="ignore", statistic=quick_test().statistic)


def test_simulated_holes_are_data_and_only_infinity_or_none_fails():
    def simulate(rng, theta, n):
        x = numpy_normal(rng, theta, n)
        if x[0] > 1:
            return None if x[1] > 1 else np.r_[np.inf, x[1:]]
        return np.where(x > 1, np.nan, x)

    test = quick_test(HOLED, simulate=rj.from_numpy(simulate), statistic=COUNT, missing="simulated")
    assert test.failures(TRUTH) == pytest.approx(100, abs=28)
    assert np.nanmean(test.reference_variables(TRUTH)[1:]) == pytest.approx(24.5, abs=1.5)


@pytest.mark.parametrize("count", [0, 4, 30, 120])
def test_event_times_give_nearly_the_exact_poisson_interval(count):
    data = np.full(missing.SLOTS, np.nan)
    data[:count] = np.sort(np.random.default_rng(count).uniform(0, missing.WINDOW, count))
    result = rj.infer(missing.events, data, {"rate": (0.001, 100)}, key=0, missing="simulated")
    low, high = np.nan_to_num(stats.gamma.ppf([0.025, 0.975], [count, count + 1])) / missing.WINDOW
    assert result.intervals["rate"].width < 1.3 * (high - low)
    # With no events most data sets tie, and the key's order among them sets the end.
    if count:
        assert tuple(result.intervals["rate"]) == pytest.approx((low, high), abs=0.3 * (high - low))
    else:
        grid = {"rate": np.linspace(0.001, 1, 128)}
        accepted = rj.region(result.test, grid).accepted_points()["rate"]
        assert result.intervals["rate"].low == 0.001
        assert result.intervals["rate"].high == pytest.approx(accepted.max(), abs=0.04)


@pytest.mark.slow
def test_airquality_is_near_its_likelihood():
    problem, columns = missing.pair("log_ozone", "Temp")
    estimate, ends = likelihood.intervals(problem, missing.AIR[columns].to_numpy(float))
    ratios = []
    for key in range(3):
        data = missing.AIR[columns]
        result = rj.infer(problem.simulate, data, problem.bounds, key=key, missing="ignore")
        intervals = result.intervals.values()
        assert all(x in interval for x, interval in zip(estimate, intervals, strict=True))
        ratios.append([interval.width for interval in intervals] / np.ptp(ends, axis=1))
    assert stats.gmean(ratios, axis=None) < 1.3


def test_an_audit_of_censored_data():
    def censored(key, theta, n):
        x = jax.random.normal(key, (n,)) + theta["loc"]
        return jnp.where(x > 0, x, jnp.nan)

    options = {"key": 0, "repeats": 400, "statistic": COUNT, "m": 20}
    audit = rj.audit(censored, {"loc": 0.0}, 40, missing="simulated", **options)
    assert audit.dropped == 0 and audit.coverage == pytest.approx(0.95, abs=0.045)
    with pytest.raises(ValueError, match='missing="simulated"'):
        rj.audit(censored, {"loc": 0.0}, 40, **options)
