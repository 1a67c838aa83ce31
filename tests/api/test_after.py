"""P-values, profiles, predictions and comparisons."""

import dataclasses
import functools
import pickle

import jax
import numpy as np
import pytest
from scipy import stats

import rankjax as rj
from benchmarks import after
from benchmarks.awkward_problems import AWKWARD
from rankjax._core import compiled
from rankjax._search.hypothesis import Hypothesis
from rankjax._search.prediction import _Predictor
from rankjax._search.search import Search
from tests.common import (
    BOUNDS,
    DATA,
    FALSE_ALARM,
    NORMAL,
    TRUTH,
    normal_result,
    numpy_normal,
    uniformity,
)


@functools.cache
def with_ratio():
    return rj.infer(NORMAL, DATA, BOUNDS, key=0, derived={"ratio": lambda t: t["loc"] / t["scale"]})


@pytest.mark.parametrize("name", ["loc", "scale", "ratio"])
def test_a_p_value_agrees_with_the_interval(name):
    result = with_ratio()
    low, high = interval = result.intervals[name]
    for share in (-0.3, -0.02, 0.001, 0.1, 0.5, 0.9, 0.999, 1.02, 1.3):
        value = low + share * (high - low)
        assert (result.p_value({name: value}) > 0.05) == (value in interval)
    assert result.p_value({name: result.estimate[name]}) > 0.95


def test_a_p_value_is_near_the_t_test_and_compiles_nothing():
    result = normal_result()
    compilations = compiled._jitted.cache_info().misses
    for value in (0.6, 0.8, 1.6, 1.9):
        theirs = stats.ttest_1samp(DATA, value).pvalue
        assert 0.8 * theirs < result.p_value({"loc": value}) < 2.5 * theirs + 0.02
    assert result.p_value(TRUTH) == pytest.approx(float(result.test.p_value(TRUTH)), abs=0.003)
    assert result.p_value({"loc": 50}) == pytest.approx(1 / 1000)
    # The one new function is the test's own `p_value`.
    assert compiled._jitted.cache_info().misses <= compilations + 1


@pytest.mark.slow
def test_three_coefficients_at_once_are_near_the_f_test():
    for seed in range(4):
        data = after.regression_data(seed, np.array([1, 0.5, 0.2, -0.2, 0.1]))
        result = after.regress(data, 5, seed)
        theirs = after.f_test(data, (2, 3, 4))
        ours = result.p_value({"b[2]": 0, "b[3]": 0, "b[4]": 0})
        assert 0.6 * theirs - 0.003 < ours < 2 * theirs + 0.01
    assert result.p_value({"b": 0}) <= 0.001 < 0.05 < result.p_value({"b": result.theta["b"]})


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ("loc", TypeError, "dict of name to value"),
        ({}, TypeError, "dict of name to value"),
        ({"lok": 0}, ValueError, "loc"),
        ({"loc": "0"}, TypeError, "needs a number"),
        ({"loc": [0, 1]}, TypeError, "needs a number"),
        ({"loc": np.nan}, ValueError, "finite"),
        ({"scale": 0}, ValueError, "outside its bounds"),
        ({"ratio": 1e6}, ValueError, "No theta within the bounds"),
        ({"loc": 1, "scale": 1, "ratio": 2}, ValueError, "No theta within the bounds"),
    ],
)
def test_a_bad_hypothesis_is_named(values, error, message):
    with pytest.raises(error, match=message):
        with_ratio().p_value(values)


def test_answers_do_not_depend_on_earlier_questions_or_on_a_round_trip():
    result = with_ratio()
    first = result.p_value({"ratio": 0.4})
    result.profile("ratio")
    assert result.p_value({"ratio": 0.4}) == first
    assert pickle.loads(pickle.dumps(result)).p_value({"ratio": 0.4}) == first


def test_a_profile_crosses_the_level_at_the_ends():
    profile = normal_result().profile("scale")
    inside = [value in profile.interval for value in profile.values]
    np.testing.assert_array_equal(profile.p_values > 0.05, inside)
    assert not inside[0] and not inside[-1] and profile.p_values.max() > 0.95
    ax = profile.plot()
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), profile.p_values)
    assert ax.get_xlabel() == "scale" and "Searched for" in repr(profile)


@pytest.mark.slow
def test_gaps_between_pieces_and_broken_constraints_have_small_p_values():
    result = AWKWARD["bumps"].infer(0)
    assert result.p_value({"place": 55}) < 0.01 and 55 in result.intervals["place"]
    assert result.profile("place").p_values.min() < 0.01
    result = AWKWARD["two-stages"].infer(0)
    assert result.p_value({"fast": 1.45}) > 0.05 > result.p_value({"fast": 4})
    assert result.p_value({"fast": 2, "slow": 1}) < 0.01


def test_a_new_row_is_predicted_nearly_as_by_student():
    arm = stats.t.ppf(0.975, 49) * DATA.std(ddof=1) * np.sqrt(1 + 1 / 50)
    interval = normal_result().predict(lambda data: data[0])
    assert tuple(interval) == pytest.approx(DATA.mean() + np.array([-arm, arm]), abs=0.15 * arm)
    assert interval.level == 0.95 and not (interval.approximate or interval.at_bound)
    # Half of a new mean's variance is the doubt about theta.
    arm = stats.t.ppf(0.9, 49) * DATA.std(ddof=1) * np.sqrt(2 / 50)
    assert 0.95 < normal_result().predict(np.mean, level=0.8).width / (2 * arm) < 1.2


def test_a_predicted_count_has_whole_ends_that_it_can_reach():
    low, high = normal_result().predict(lambda data: np.sum(data > 5))
    assert low == 0 and high in (3, 4, 5)
    assert tuple(normal_result().predict(len)) == (50, 50)


@pytest.mark.parametrize(
    ("fn", "error", "message"),
    [
        ("max", TypeError, "function of a data set"),
        (lambda data: data[:2], ValueError, "one number"),
        (lambda data: np.inf, ValueError, "finite"),
    ],
)
def test_a_bad_function_to_predict_is_named(fn, error, message):
    with pytest.raises(error, match=message):
        normal_result().predict(fn)


@pytest.mark.slow
def test_a_function_to_predict_gets_labels_as_text():
    def votes(rng, theta, n):
        return {"vote": np.where(rng.random(n) < theta["p"], "yes", "no")}

    data = {"vote": ["yes"] * 30 + ["no"] * 10}
    result = rj.infer(rj.from_numpy(votes), data, {"p": (0, 1)}, key=0, m=200)
    low, high = result.predict(lambda new: np.sum(new["vote"] == "yes"))
    assert 17 <= low <= 24 and 35 <= high <= 40


@pytest.mark.slow
def test_a_profile_follows_a_ridge_that_curves():
    profile = AWKWARD["unknown-trials"].infer(0, m=200).profile("trials")
    assert profile.p_values[profile.values > 20].min() > 0.3


def searches_at_the_truth(repeats):
    """With other data and keys, and the compiled code of `with_ratio`."""
    trail = with_ratio().trail
    ranker = trail.ranker
    for seed in range(repeats):
        data = np.random.default_rng(seed).normal(1, 2, 50).astype(ranker.data.values.dtype)
        other = ranker.with_values(data).varied(key=jax.random.key(seed))
        given = trail.chart, trail.band, list(trail.quantities.values())
        yield (
            Search(other, *given, budget=20_000, keeps_ranked=True),
            trail.chart.to_u(np.array([1, 2])),
        )


@pytest.mark.slow
def test_at_the_truth_a_prediction_covers_at_its_level():
    chances = []
    for search, u in searches_at_the_truth(400):
        low, high = _Predictor(search, np.mean, 0.8).look(u).reaches * [-1, 1]
        chances.append(max(np.diff(stats.norm(1, 2 / 50**0.5).cdf([low, high]))[0], 0))
    assert np.mean(chances) == pytest.approx(0.8, abs=4 * np.std(chances) / 20)


@pytest.mark.slow
def test_at_the_truth_a_test_of_several_names_is_uniform():
    p_values = []
    for search, u in searches_at_the_truth(600):
        # Twice the same name, so that a nuisance is left.
        p_values.append(Hypothesis(search, [0, 0], [1, 1])._p_value(search.probe(u)))
    bins = np.ceil(10 * np.array(p_values) - 1e-6).astype(int)
    assert uniformity(bins, 10) > FALSE_ALARM > uniformity(np.ceil(bins**2 / 10).astype(int), 10)


@pytest.mark.slow
def test_each_question_keeps_to_the_budget():
    calls = []

    def counted(rng, theta, n):
        calls.append(1)
        return numpy_normal(rng, theta, n)

    result = rj.infer(rj.from_numpy(counted), DATA, BOUNDS, key=0, budget=1000)
    other = rj.infer(NORMAL, DATA, BOUNDS | {"loc": 3.0}, key=0, budget=1000)
    answers = []
    for ask in [
        lambda: result.p_value({"loc": 0}),
        lambda: result.profile("loc").p_values.max(),
        lambda: result.predict(lambda data: data[0]),
        lambda: rj.compare({"free": result, "fixed": other}).kept,
    ]:
        calls.clear()
        answers.append(ask())
        assert 0 < len(calls) <= 1000
    p_value, peak, interval, kept = answers
    assert p_value <= 0.05 < 0.5 < peak and 6 < interval.width < 14
    assert kept == ["free"]


def test_a_search_that_was_cut_short_rules_nothing_out():
    result = normal_result()
    cut = dataclasses.replace(result, trail=dataclasses.replace(result.trail, is_trusted=False))
    far = {"loc": 50, "scale": 0.1}
    assert result.p_value(far) < 0.05 < min(cut.p_value(far), cut.p_value({"loc": 50}))
    prediction = cut.predict(np.mean)
    assert prediction.width == np.inf and prediction.approximate


@pytest.mark.slow
def test_a_search_that_was_cut_short_is_finished_before_its_model_is_dropped():
    wrong = rj.infer(NORMAL, DATA, BOUNDS | {"loc": 5.0}, key=0)

    def cut_short(result, budget):
        trail = dataclasses.replace(result.trail, is_trusted=False, budget=budget)
        return dataclasses.replace(result, trail=trail)

    models = {"finished": cut_short(wrong, None), "no time": cut_short(wrong, 2000)}
    comparison = rj.compare(models | {"right": cut_short(normal_result(), None)})
    assert comparison.kept == ["no time", "right"]
    assert comparison.undecided == ["no time"] and "kept~" in str(comparison)


@pytest.mark.slow
def test_a_statistic_with_no_score_answers_too():
    result = rj.infer(NORMAL, DATA, BOUNDS, key=0, statistic=rj.MMD())
    low, high = result.intervals["loc"]
    assert result.p_value({"loc": (3 * low + high) / 4}) > 0.15
    assert result.p_value({"loc": high + 0.2}) <= 0.05
    assert 7 < result.predict(lambda data: data[0]).width < 13
    assert result.plot().axes[0].collections


@pytest.mark.slow
def test_a_rival_shows_what_a_model_cannot_see_of_itself():
    results = after.returns(1)
    p_values = rj.compare(results).p_values
    assert (
        p_values["independent t"]
        < 0.02
        < min(p_values["GARCH"], results["independent t"].fit_p_value)
    )
    data = after.regression_data(0, np.array([1, 0.5, 0.8, 0, 0]))
    comparison = rj.compare({k: after.regress(data, k, 0) for k in (2, 3, 4)})
    assert comparison.kept == [3, 4] and comparison.p_values[2] < 0.01
    assert "dropped" in str(comparison) and "<table>" in comparison._repr_html_()


def test_only_results_on_the_same_data_are_compared():
    result = normal_result()
    with pytest.raises(TypeError, match="dict of name"):
        rj.compare([result, result])
    with pytest.raises(ValueError, match="two results"):
        rj.compare({"a": result})
    with pytest.raises(ValueError, match="same data"):
        rj.compare({"a": result, "b": rj.infer(NORMAL, DATA + 1, BOUNDS, key=0)})
    with pytest.raises(ValueError, match="different levels"):
        rj.compare({"a": result, "b": rj.infer(NORMAL, DATA, BOUNDS, key=0, level=0.9)})
