"""Columns matched by name, fixed context, and labels."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import rankjax as rj
from tests.common import BOUNDS, DATA, NORMAL, TRUTH, numpy_normal, quick_test

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"height": RNG.normal(170, 10, 40), "weight": RNG.normal(70, 10, 40)})
MEANS = {"height": (0, 300), "weight": (0, 300)}
FIRST_COLUMN = rj.Statistic(lambda key, theta, x: x[:, 0].mean())


def numpy_people(container):
    def simulate(rng, theta, n):
        return container({name: rng.normal(theta[name], 10, n) for name in ("weight", "height")})

    return rj.from_numpy(simulate)


def jax_people(key, theta, n):
    noise = 10 * jax.random.normal(key, (2, n))
    return {"weight": theta["weight"] + noise[0], "height": theta["height"] + noise[1]}


@pytest.mark.parametrize("simulate", [jax_people, numpy_people(dict)], ids=["jax", "numpy"])
def test_columns_are_matched_by_name(simulate):
    result = rj.infer(simulate, PEOPLE, MEANS, key=0, budget=30_000)
    assert result.estimate == pytest.approx(PEOPLE.mean().to_dict(), abs=1.5)


@pytest.mark.parametrize("returned", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("held", [pd.DataFrame, pl.DataFrame, dict])
def test_a_frame_reaches_your_functions_in_the_order_of_the_data(held, returned):
    data = held(PEOPLE.to_dict("list"))
    test = rj.RankTest(numpy_people(returned), data, MEANS, key=0, statistic=FIRST_COLUMN, m=20)
    z = test.reference_variables({"height": 150, "weight": 50})
    assert z[0] == pytest.approx(PEOPLE["height"].mean(), rel=1e-5)
    assert z[1:].mean() == pytest.approx(150, abs=2)


@pytest.mark.parametrize("wrap", [lambda fn: fn, rj.from_numpy], ids=["jax", "numpy"])
def test_a_dict_reaches_your_functions_with_its_context(wrap):
    data = {"note": ["a", "b"] * 25, "y": DATA, "x": np.arange(100.0).reshape(50, 2)}
    model = numpy_normal if wrap is rj.from_numpy else NORMAL
    statistic = rj.Statistic(lambda key, theta, d: d["y"].mean() + d["x"][-1, -1])
    test = quick_test(data, simulate=wrap(lambda *args: {"y": model(*args)}), statistic=statistic)
    assert test.reference_variables(TRUTH)[0] == pytest.approx(DATA.mean() + 99, rel=1e-5)


ARM = np.array(["placebo", "low", "high"])[np.arange(60) % 3]
DAYS = pd.date_range("2020-01-01", periods=60, freq="7D")
TRIAL = pd.DataFrame({"who": [f"p{i}" for i in range(60)], "arm": pd.Categorical(ARM), "day": DAYS})
TRIAL["stamp"] = 1.7e9 + RNG.normal(size=60)
TRIAL["remark"] = [None, 1.0] * 30
DESIGN = np.column_stack([np.ones(60), ARM == "low", np.arange(60) / 60])
TRIAL["y"] = DESIGN @ [1, 2, -3] + RNG.normal(size=60)
SLOPES = {"w": ([-20] * 3, 20)}


def test_columns_that_are_not_returned_are_context():
    def simulate(key, theta, n):
        return {"y": DESIGN @ theta["w"] + jax.random.normal(key, (n,))}

    result = rj.infer(simulate, TRIAL, SLOPES, key=0)
    centres = np.linalg.lstsq(DESIGN, TRIAL["y"])[0]
    arms = 1.96 * np.sqrt(np.diag(np.linalg.inv(DESIGN.T @ DESIGN)))
    for interval, centre, arm in zip(result.intervals.values(), centres, arms, strict=True):
        assert tuple(interval) == pytest.approx((centre - arm, centre + arm), abs=0.45 * arm)
    assert result.fit_p_value > 0.05
    mmd = rj.RankTest(simulate, TRIAL[["arm", "y"]], SLOPES, key=0, statistic=rj.MMD())
    # The same values of y, in the wrong arms.
    assert mmd.accepts({"w": centres}) and not mmd.accepts({"w": centres + np.array([1.3, -4, 0])})


def test_columns_that_are_handed_back_are_context_too():
    def variables(keep):
        def simulate(rng, theta, n):
            return TRIAL.assign(y=DESIGN @ theta["w"] + rng.normal(size=n))[keep]

        statistic = rj.Statistic(lambda key, theta, y: y.mean())
        test = rj.RankTest(rj.from_numpy(simulate), TRIAL, SLOPES, key=0, statistic=statistic, m=20)
        return test.reference_variables({"w": np.ones(3)}).tolist()

    assert variables(list(TRIAL)) == variables(["y"])


def colours(rng, theta, n):
    shares = [theta["red"], 0.95 * (1 - theta["red"]), 0.05 * (1 - theta["red"])]
    return rng.choice(["red", "blue", "green"], n, p=shares)


@pytest.mark.parametrize("named", [True, False])
def test_labels_are_matched_by_their_text(named):
    seen = ["red"] * 12 + ["blue"] * 28  # and never green
    data = pd.DataFrame({"colour": pd.Categorical(seen, ["red", "blue"])}) if named else seen
    simulate = (lambda *args: {"colour": colours(*args)}) if named else colours
    result = rj.infer(rj.from_numpy(simulate), data, {"red": (0, 1)}, key=0, budget=30_000)
    exact = stats.binomtest(12, 40).proportion_ci()
    assert tuple(result.intervals["red"]) == pytest.approx(exact, abs=0.05)
    assert "spelling" not in str(result)


def test_how_labels_are_coded_does_not_depend_on_the_data():
    def simulated(data):
        test = rj.RankTest(
            rj.from_numpy(colours), data, {"red": (0, 1)}, key=0, statistic=FIRST_COLUMN, m=20
        )
        return test.reference_variables({"red": 0.3})[1:].tolist()

    assert simulated(["red"] * 40) == simulated(["green", "blue", "pink", "red"] * 10)


def test_a_label_that_is_never_simulated_is_named():
    data = ["red"] * 12 + ["Blue"] * 3 + ["blue"] * 25
    result = rj.infer(rj.from_numpy(colours), data, {"red": (0, 1)}, key=0, budget=30_000)
    assert "3 of the labels (first in row 12)" in " ".join(result.notes)
    with pytest.raises(ValueError, match="Spell them alike"):
        rj.RankTest(rj.from_numpy(colours), ["Red", "Blue"], {"red": (0, 1)}, key=0)


@pytest.mark.parametrize("wrap", [lambda fn: fn, rj.from_numpy], ids=["jax", "numpy"])
@pytest.mark.parametrize(
    ("data", "returns", "error", "message"),
    [
        ({"height": DATA}, lambda y: {"hieght": y}, ValueError, "Did you mean 'height'"),
        (DATA, lambda y: {"y": y}, ValueError, "no column names"),
        ({"x": DATA, "y": DATA}, lambda y: y, ValueError, "return a dict of them"),
        ({"y": DATA}, lambda y: {"y": y[1:]}, ValueError, r"\(49,\).*'y'"),
        ({"y": ["1.5", "n/a"] * 25}, lambda y: {"y": y}, TypeError, "row 1 holds 'n/a'"),
        ({"x": DATA, "y": ["1"] * 50}, lambda y: y, TypeError, "Column 'y'"),
    ],
)
def test_what_cannot_be_matched_is_named(wrap, data, returns, error, message):
    model = numpy_normal if wrap is rj.from_numpy else NORMAL
    with pytest.raises(error, match=message):
        rj.RankTest(wrap(lambda *args: returns(model(*args))), data, BOUNDS, key=0).rank(TRUTH)
