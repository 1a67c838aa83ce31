"""What a result draws, and what it says of misfit."""

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib import path

import rankjax as rj
from benchmarks.catalogue import named
from rankjax._reports.text import as_text, listed
from tests.common import BOUNDS, DATA, NORMAL, normal_result


def labels(figure):
    return [(ax.get_xlabel(), ax.get_ylabel()) for ax in figure.axes]


def test_the_outline_is_that_of_the_exact_region():
    result = normal_result()
    (outline,) = result.plot().axes[0].collections[0].get_paths()
    grid = {"loc": np.linspace(0.4, 2.1, 18), "scale": np.linspace(1.3, 2.6, 18)}
    points = np.stack(np.meshgrid(*grid.values(), indexing="ij"), axis=-1).reshape(-1, 2)
    drawn = path.Path(outline.vertices).contains_points(points)
    exact = rj.region(result.test, grid).accepted.ravel()
    assert np.sum(drawn & exact) > 0.88 * np.sum(drawn | exact)


def test_misfit_names_its_rows_and_its_aspect():
    data = DATA.copy()
    data[[7, 31]] = 25, -19
    result = rj.infer(NORMAL, data, BOUNDS, key=0)
    text = " ".join(result.notes)
    assert "heavier tails" in text and "rows 7 and 31" in text
    ax = result.plot().axes[-1]
    assert [x.get_text() for x in ax.texts] == ["row 7", "row 31"]
    assert "Beside" not in str(normal_result())


@pytest.mark.slow
def test_a_regression_is_drawn_against_its_covariates_beside_a_forest():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(size=80), "arm": rng.choice(["drug", "none"], 80)})
    x = np.column_stack([np.ones(80), frame.age, frame.arm == "drug", frame.age**2])
    frame["y"] = x @ [1, 1, 2, 0] + rng.normal(size=80)

    def simulate(key, theta, n):
        return {"y": x @ theta["b"] + theta["noise"] * jax.random.normal(key, (n,))}

    result = rj.infer(simulate, frame, {"b": (np.full(4, -9), 9), "noise": (0.1, 9)}, key=0)
    figure = result.plot()
    assert {("age", "y"), ("arm", "y")} <= set(labels(figure))
    ticks = [tick.get_text() for ax in figure.axes[:-2] for tick in ax.get_yticklabels()]
    assert ticks == list(result.intervals)
    assert result.predict(lambda data: data["y"][0]).width < 5.5


@pytest.mark.slow
@pytest.mark.parametrize(("name", "label"), [("growth", "row"), ("groups", "group")])
def test_curves_and_groups_get_their_own_panels(name, label):
    assert label in [x for x, _ in labels(named(name).infer(0).plot())]


def test_a_table_lines_up_at_the_decimal_points_and_a_list_is_cut_short():
    rows = [["", "low"], ["a", "-10.5*"], ["bb", "0.125"], ["c", "3~"]]
    assert as_text(rows, []).splitlines()[1:4] == ["a    -10.5*", "bb     0.125", "c      3~"]
    assert listed(range(50)) == "0, 1, 2, 3, 4 and 45 more"


def test_an_interval_prints_its_ends_and_their_marks():
    assert str(rj.Interval(578.1134, 580.2041, 0.95)) == "95% interval: 578.1 to 580.2"
    marked = rj.Interval(0.0, 0.12345, 0.9, low_at_bound=True, high_approximate=True)
    assert str(marked) == "90% interval: 0 (at a bound) to 0.123 (not settled)"


@pytest.mark.slow
def test_a_distant_theta_that_sets_an_end_is_named():
    def leaking(key, theta, n):
        """Far out, the mean hardly moves the data."""
        return jax.numpy.minimum(theta["mean"], 0.15) + jax.random.normal(key, (n,))

    data = np.random.default_rng(0).normal(size=50)
    result = rj.infer(leaking, data - data.mean(), {"mean": (-50, 20)}, key=0)
    assert "for mean is far wider" in " ".join(result.notes)
    assert "far wider" not in str(normal_result())
