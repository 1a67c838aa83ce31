import sys

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rankjax as rj
from rankjax._core import blocks, compiled
from tests.common import BOUNDS, DATA, NORMAL, TRUTH, normal_result, quick_test, sum_of_two

GRID = {"scale": np.array([-1.0, 1.0, 2.0]), "loc": np.linspace(0, 2.5, 11)}
SCORE = rj.Score(NORMAL.log_likelihood)


def test_a_grid_holds_the_plain_ranks_in_its_own_order():
    test = quick_test()
    region = rj.region(test, GRID, level=0.9)
    expected = [[test.rank({"loc": x, "scale": s}) for x in GRID["loc"]] for s in GRID["scale"]]
    np.testing.assert_array_equal(region.ranks, expected)
    np.testing.assert_array_equal(region.accepted, region.ranks <= 180)
    assert region.to_xarray().ranks.dims == ("scale", "loc")
    assert region.plot().get_xlabel() == "scale"
    two_sided = rj.region(test, GRID, ranks=(21, 180))
    np.testing.assert_array_equal(two_sided.accepted, region.accepted & (region.ranks > 20))
    assert two_sided.level == 0.8


@pytest.mark.parametrize("values", [40, 700, 10**5])
def test_the_chunk_size_does_not_matter(values, monkeypatch):
    expected = rj.region(quick_test(m=23), GRID).ranks
    monkeypatch.setattr(blocks, "_CPU_BLOCK_VALUES", values)
    # An empty cache of its own, so that the new size is compiled in.
    monkeypatch.setattr(compiled, "_jitted", compiled._jitted.__wrapped__)
    np.testing.assert_array_equal(rj.region(quick_test(m=23), GRID).ranks, expected)


@given(st.integers(1, 40), st.integers(1, 12), st.booleans())
def test_blocks_are_a_plain_map(count, block, pad):
    items = np.arange(count)
    np.testing.assert_array_equal(
        blocks.map_blocks(lambda x: 2 * x, items, block, pad=pad), 2 * items
    )


def test_a_slice_holds_the_other_parameters_at_init():
    whole = rj.region(quick_test(), GRID)
    np.testing.assert_array_equal(
        rj.region(quick_test(), {"loc": GRID["loc"]}, init=TRUTH).ranks, whole.ranks[2]
    )


def test_with_no_grid_it_finds_and_resolves_the_region():
    region = rj.region(quick_test(statistic=SCORE, m=40))
    assert region.names == list(BOUNDS)
    assert 0.3 < region.accepted.mean() < 0.8
    assert not region.accepted[[0, -1]].any() and not region.accepted[:, [0, -1]].any()


def test_an_empty_region_and_an_empty_interval():
    test = quick_test(bounds={"loc": (5, 9), "scale": (0.1, 1)}, statistic=SCORE, m=40)
    assert rj.region(test).empty
    interval = rj.interval(test, "loc")
    assert interval.empty and np.isnan([interval.low, interval.high]).all()
    with pytest.raises(ValueError, match="accepts no parameter"):
        rj.rashomon_set(test, 3)


def three(key, theta, n):
    return theta["w"] + jax.random.normal(key, (n, 3))


def test_three_parameters_give_projections():
    data = np.random.default_rng(0).normal(size=(25, 3))
    statistic = rj.Statistic(lambda key, t, x: ((x.mean(0) - t["w"]) ** 2).sum(), nonnegative=True)
    test = rj.RankTest(three, data, {"w": ([-9] * 3, 9)}, key=0, statistic=statistic)
    region = rj.region(test)
    radius = np.sqrt(np.sort(test.reference_variables({"w": np.zeros(3)})[1:])[189])
    radius = float(radius)
    for j, values in enumerate(region.accepted_points().values()):
        expected = data[:, j].mean() + radius * np.array([-1, 1])
        assert [values.min(), values.max()] == pytest.approx(expected, abs=0.04 * radius)
    assert region.plot()[1, 1].get_xlabel() == "w[1]"
    assert region.to_xarray().ranks.dims == ("point",)


def test_a_rashomon_set_spans_a_ridge():
    statistic = rj.Statistic(lambda key, t, x: (x.mean() - t["a"] - t["b"]) ** 2, nonnegative=True)
    test = rj.RankTest(sum_of_two, DATA, {"a": (-5, 5), "b": (-5, 5)}, key=0, statistic=statistic)
    thetas = rj.rashomon_set(test, 5)
    assert jax.vmap(test.accepts)(thetas).all()
    assert np.diff(np.sort(thetas["a"])).min() > 1.5
    low, high = rj.prediction_range(thetas, lambda t: np.array([t["a"], t["a"] + t["b"]]))
    assert high[0] - low[0] > 8.5 and high[1] - low[1] < 0.7
    apart = rj.rashomon_set(test, 2, prediction=lambda t: t["a"] + t["b"])
    assert np.ptp(apart["a"] + apart["b"]) > 0.5


@pytest.mark.slow
def test_interval_ends_match_a_fine_grid():
    result = normal_result()
    low, high = interval = rj.interval(result.test, "loc")
    near = interval.width * np.linspace(-0.03, 0.03, 13)
    grid = {"loc": np.r_[low + near, high + near], "scale": np.linspace(1.4, 2.8, 29)}
    accepted = rj.region(result.test.aimed("loc"), grid).accepted_points()["loc"]
    assert low - 1e-9 <= accepted.min() <= low + 0.02 * interval.width
    assert high + 1e-9 >= accepted.max() >= high - 0.02 * interval.width


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"loc": range(10**6), "scale": range(10**6)}, "limit of 100,000,000"),
        ({"loc": [0]}, "no value for 'scale'"),
        ({"loc": [0], "scael": [1]}, "mean 'scale'"),
        ({"loc": np.zeros((2, 2)), "scale": [1]}, "1-D"),
        ({"loc": [np.nan], "scale": [1]}, "not finite"),
    ],
)
def test_bad_grids(grid, message):
    with pytest.raises(ValueError, match=message):
        rj.region(quick_test(), grid)


def test_progress_shows_only_on_a_long_run_that_someone_watches(capsys, monkeypatch):
    monkeypatch.setattr("rankjax._core.terminal._QUIET_SECONDS", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    rj.region(quick_test(), GRID)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    rj.region(quick_test(), GRID)
    assert "Ranking" in capsys.readouterr().err
