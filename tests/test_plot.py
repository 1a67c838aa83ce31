import numpy as np
import pytest
from matplotlib import pyplot

import rankjax as rj
from tests.common import TRUTH, quick_test

LOC = {"loc": np.linspace(0, 2.5, 16)}
GRID = LOC | {"scale": np.geomspace(0.1, 10, 8)}


@pytest.mark.parametrize("draw", [rj.plot.rank, rj.plot.smoothed_rank, rj.plot.reference_variable])
def test_curves_and_maps_use_the_given_axes_and_the_names(draw):
    left, right = pyplot.subplots(1, 2)[1]
    assert draw(quick_test(), LOC, left, init=TRUTH) is left
    assert draw(quick_test(), GRID, right) is right
    assert (right.get_xlabel(), right.get_ylabel(), right.get_yscale()) == ("loc", "scale", "log")
    x, y = left.lines[0].get_data()
    assert x[np.argmin(y)] == pytest.approx(1.26, abs=0.1)


def test_regions_paths_and_histograms():
    test = quick_test()
    ax = rj.plot.regions(rj.region(test, GRID), [0.5, 0.95])
    assert [text.get_text() for text in ax.get_legend().texts] == ["95%", "50%"]
    fit = rj.fit(test, {"loc": 0.0, "scale": 2.0})
    assert rj.plot.path(fit, ["loc", "scale"], ax).lines[-1].get_xdata() == fit.theta["loc"]
    assert rj.plot.corner(rj.region(test, GRID)).shape == (1, 1)
    bars = rj.plot.rank_histogram([1, 1, 4], 4).patches[1].get_data().values
    np.testing.assert_array_equal(bars, [2, 0, 0, 1])
