"""Regions that are hard to search, and runs that are short of simulations."""

import contextlib
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import rankjax as rj
from benchmarks import costly
from benchmarks.awkward_problems import AWKWARD
from benchmarks.catalogue import named
from rankjax._core import terminal
from rankjax._search import budget, pieces
from tests.common import BOUNDS, DATA, NORMAL, bernoulli, normal_result


def assert_holds_what_is_accepted(result, name, grid):
    accepted = rj.region(result.test.aimed(name), grid).accepted_points()[name]
    low, high = interval = result.intervals[name]
    assert low - 0.03 * interval.width <= accepted.min()
    assert accepted.max() <= high + 0.03 * interval.width


def test_an_edge_between_two_parameters_is_followed():
    problem = AWKWARD["two-stages"]
    for seed in range(6):
        result = problem.infer(seed)
        # Both ends lie on the edge, where the two means are equal.
        along = np.linspace(1, 2.2, 25)
        test = result.test.aimed("fast")
        accepted = [x for x in along if test.accepts({"fast": x, "slow": 1.001 * x})]
        assert max(accepted) < result.intervals["fast"].high + 0.03
        assert problem.truth["slow"] in result.intervals["slow"]


def test_weights_that_sum_to_at_most_one():
    problem = AWKWARD["categories"]
    data = np.repeat(np.arange(4), [48, 30, 19, 3])
    result = rj.infer(problem.simulate, data, problem.bounds, key=0)
    assert tuple(result.intervals["w[2]"]) == pytest.approx((0.118, 0.281), abs=0.035)


def test_a_rare_category_leaves_the_test_its_power():
    """About one data set in twenty lacks the last category, and those must not set the cut."""
    problem = AWKWARD["categories"]
    data = np.repeat(np.arange(4), [48, 30, 19, 3])
    test = rj.RankTest(problem.simulate, data, problem.bounds, key=0)
    for last in np.linspace(0.02, 0.07, 11):
        z = test.reference_variables({"w": np.array([0.5 - last, 0.3, 0.2])})
        assert np.quantile(z[1:], 0.95) < 1.25 * stats.chi2.ppf(0.95, 3)


def wave_or_bumps(key, theta, n):
    """One compilation serves both."""
    waves, bumps = (AWKWARD[name].simulate for name in ("phase", "bumps"))
    x = theta["x"]
    return jnp.where(WAVES, waves(key, {"phase": x}, n), bumps(key, {"place": x}, n))


WAVES = np.array(True)


@pytest.mark.parametrize(("name", "low", "high"), [("phase", -49.9, 46.6), ("bumps", 36.85, 87.0)])
def test_every_piece_is_spanned(name, low, high, monkeypatch):
    monkeypatch.setitem(globals(), "WAVES", np.array(name == "phase"))
    problem = AWKWARD[name]
    (bound,) = problem.bounds.values()
    for seed in range(4):
        result = rj.infer(wave_or_bumps, problem.data(seed), {"x": bound}, key=seed)
        assert result.intervals["x"].low < low + 0.15 and result.intervals["x"].high > high - 0.15
        assert "separate place" in " ".join(result.notes)


@pytest.mark.slow
def test_too_many_pieces_for_the_budget_send_the_ends_to_the_bounds():
    for seed in range(1000, 1020):
        interval = AWKWARD["phase"].infer(seed, budget=1000).intervals["phase"]
        assert tuple(interval) == (-50, 50) and interval.approximate


@pytest.mark.parametrize("name", ["bumps", pytest.param("aliased", marks=pytest.mark.slow)])
def test_a_thin_screen_settles_no_end_where_pieces_may_hide(name, monkeypatch):
    problem = AWKWARD[name]
    *_, parameter = problem.truth

    def misses():
        results = (problem.infer(seed, budget=1500) for seed in range(1000, 1040))
        return sum(problem.truth[parameter] not in x.intervals[parameter] for x in results)

    assert misses() <= 5
    monkeypatch.setattr(pieces, "find_folds", lambda search, _: np.zeros(search.chart.size, bool))
    assert misses() > 5


def test_no_successes_leave_room_for_a_small_chance():
    for key in range(4):
        result = rj.infer(bernoulli, np.zeros(40), {"p": (0, 1)}, key=key)
        assert_holds_what_is_accepted(result, "p", {"p": np.linspace(0, 0.15, 16)})
        assert result.intervals["p"].high < 0.11


@pytest.mark.slow
def test_poor_optima_hide_no_piece():
    for seed in (16, 87, 1001):
        low, high = AWKWARD["aliased"].infer(seed).intervals["frequency"]
        assert low < 0.75 and high > 13.25


@pytest.mark.slow
def test_a_piece_that_the_sketch_scores_poorly_is_tried():
    problem = AWKWARD["seam"]
    data = problem.simulate(jax.random.key(0), {"direction": 0.0, "spread": 0.8}, 40)
    # Just past the seam, so that the piece on its other side is no optimum, and is accepted.
    data = np.mod(data - data.mean() + 0.15, 2 * np.pi) - np.pi
    for key in range(3):
        assert (
            3.1 in rj.infer(problem.simulate, data, problem.bounds, key=key).intervals["direction"]
        )


def test_a_small_region_in_huge_bounds():
    result = rj.infer(NORMAL, DATA, {"loc": (-1e30, 1e30), "scale": (0, 1e30)}, key=0)
    for name, interval in normal_result().intervals.items():
        assert tuple(result.intervals[name]) == pytest.approx(tuple(interval), abs=0.05)


@pytest.mark.slow
def test_a_change_point_in_a_long_range():
    interval = AWKWARD["change-point"].infer(0).intervals["row"]
    assert 12 in interval and interval.width < 20


def test_a_theta_that_nearly_always_fails_is_outside_the_space():
    result = AWKWARD["logarithm"].infer(0)
    assert 2.2 in result.intervals["mu"] and result.intervals["mu"].low > 1
    assert result.simulations < 100_000
    assert 980 < result.test.failures({"mu": 1.0}) < 999
    assert result.test.rank({"mu": 1.0}) == 1000


def test_the_default_cap_holds_and_marks_the_ends(monkeypatch):
    assert not any(interval.approximate for interval in normal_result().intervals.values())
    monkeypatch.setattr(budget, "_CAP", 6000)
    result = rj.infer(NORMAL, DATA, BOUNDS, key=0)
    assert result.simulations <= 18_000
    assert any(interval.approximate for interval in result.intervals.values())
    assert "~" in str(result)


def test_a_thousand_simulations_give_useful_intervals():
    ratios = []
    for key in range(8):
        result = rj.infer(NORMAL, DATA, BOUNDS, key=key, budget=1000)
        assert result.simulations <= 1000 and "screened only" in " ".join(result.notes)
        ratios += [
            x.width / normal_result().intervals[n].width for n, x in result.intervals.items()
        ]
    assert 0.9 < np.median(ratios) < 1.35


@pytest.mark.slow
def test_a_chaotic_model_at_the_least_budget_is_wide_and_covers():
    problem = AWKWARD["Ricker"]
    with pytest.raises(ValueError, match="too small") as error:
        problem.infer(0, budget=1)
    least = int(re.findall(r"[\d,]+", str(error.value))[-1].replace(",", ""))
    results = [problem.infer(seed, budget=least) for seed in range(10)]
    covered = [
        x in result.intervals[name] for result in results for name, x in problem.truth.items()
    ]
    assert np.mean(covered) > 0.85


@pytest.mark.slow
def test_a_slow_climb_from_a_bound_gives_no_empty_interval():
    """Here the starts put the groups' spread at its least, and scoring overshoots from there."""
    problem = named("groups")
    for seed in (14, 16, 48, 60):
        result = problem.infer(seed, budget=3000)
        assert problem.truth["between"] in result.intervals["between"]
        assert all(result.estimate[name] in x for name, x in result.intervals.items())


@pytest.mark.slow
def test_an_epidemic_in_numpy_gets_a_bounded_r0_from_two_thousand_simulations():
    results = [costly.analyse(rj.from_numpy(costly.gillespie), key) for key in range(5)]
    intervals = [result.intervals["R0"] for result in results]
    assert all(3.7 in interval for interval in intervals)
    assert sum(interval.low > 0.2 and interval.high < 20 for interval in intervals) >= 4


def test_forgiving_misfit_keeps_what_was_accepted():
    data = np.r_[DATA[:-2], 8, -6]
    result = rj.infer(NORMAL, data, BOUNDS, key=0)
    grid = {"loc": np.linspace(0, 2.5, 12), "scale": np.linspace(1.4, 3.5, 12)}
    assert_holds_what_is_accepted(result, "scale", grid)


@pytest.mark.parametrize(("seconds", "messages"), [(0.0001, 0), (0.01, 1)])
def test_a_long_run_says_so_once(seconds, messages, monkeypatch, capsys):
    clock = itertools.count(step=1000 * seconds)
    with contextlib.ExitStack() as stack, monkeypatch.context() as patch:
        patch.setattr(terminal.time, "monotonic", lambda: next(clock))
        patch.setattr(terminal, "_is_watched", lambda: False)
        stack.enter_context(terminal.metered(50_000))
        for _ in range(50):
            terminal.meter().count(1000)
    assert capsys.readouterr().err.count("`budget`") == messages


def test_a_search_reads_from_the_device_only_a_few_times(monkeypatch):
    normal_result()
    reads = []
    read = jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda x: reads.append(1) or read(x))
    rj.infer(NORMAL, DATA, BOUNDS, key=1)
    assert len(reads) < 100


@pytest.mark.slow
def test_starts_in_the_estimate_s_own_valley_do_not_widen_an_interval(monkeypatch):
    def area():
        results = [named("cauchy").infer(seed, budget=1000) for seed in range(8)]
        return np.mean([np.log(x.width) for result in results for x in result.intervals.values()])

    with_check = area()
    monkeypatch.setattr(pieces, "_AMPLE_PROBES", 0)
    assert with_check < area() - 0.1
