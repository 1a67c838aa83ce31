"""Columns matched by name, fixed context, and labels."""

import jax
import jax.numpy as jnp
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
    frame = TRIAL.drop(columns="stamp").assign(site="A", unused=np.nan)

    def variables(keep):
        def simulate(rng, theta, n):
            return frame.assign(y=DESIGN @ theta["w"] + rng.normal(size=n))[keep]

        statistic = rj.Statistic(lambda key, theta, y: y.mean())
        test = rj.RankTest(rj.from_numpy(simulate), frame, SLOPES, key=0, statistic=statistic, m=20)
        return test.reference_variables({"w": np.ones(3)}).tolist()

    assert variables(list(frame)) == variables(["y"])


def colours(rng, theta, n):
    shares = [theta["red"], 0.95 * (1 - theta["red"]), 0.05 * (1 - theta["red"])]
    return rng.choice(["red", "blue", "green"], n, p=shares)


@pytest.mark.parametrize("named", [True, pytest.param(False, marks=pytest.mark.slow)])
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


@pytest.mark.slow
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


def test_a_returned_covariate_keeps_its_place():
    frame = pd.DataFrame({"x": np.arange(50.0), "y": DATA})
    simulate = rj.from_numpy(lambda *args: frame.assign(y=numpy_normal(*args))[["y", "x"]])
    z = quick_test(frame, simulate=simulate, statistic=FIRST_COLUMN).reference_variables(TRUTH)
    assert set(z.tolist()) == {24.5}


@pytest.mark.parametrize("coding", [(0, 1), ("alive", "dead")], ids=["numbers", "text"])
def test_a_response_that_has_not_yet_varied_is_never_ignored(coding):
    dose = np.repeat([-1.0, 1.0], 25)

    def simulate(rng, theta, n):
        dead = rng.logistic(size=n) < theta["slope"] * dose
        return {"dead": np.take(coding, dead), "weight": rng.normal(size=n)}

    data = {"dead": np.take(coding, dose > 0), "weight": DATA}
    statistic = rj.Statistic(
        lambda key, theta, d: d["weight"].mean() * 0 + d.get("dead", dose) @ dose
    )
    test = quick_test(data, {"slope": (0, 1e4)}, rj.from_numpy(simulate), statistic=statistic)
    if coding == (0, 1):
        assert test.rank({"slope": 0.0}) == 200
    else:
        with pytest.raises(ValueError, match="now it differs"):
            test.rank({"slope": 0.0})


def test_context_reaches_your_functions_unrounded():
    data = {"y": DATA, "time": 1.7e9 + np.arange(50), "group": np.arange(50) % 2}

    def statistic(key, theta, d):
        return jnp.array([0, 100])[d["group"]].max() + (d["time"][-1] - d["time"][0])

    simulate = rj.from_numpy(lambda *args: {"y": numpy_normal(*args)})
    test = quick_test(data, simulate=simulate, statistic=rj.Statistic(statistic))
    assert test.reference_variables(TRUTH)[0] == 149
    options = {"key": 0, "repeats": 50, "statistic": test.statistic, "m": 20}
    assert rj.audit(simulate, TRUTH, 50, data=data, **options).dropped == 0


def test_odd_context_columns_do_no_harm():
    odd = {
        "month": np.arange("2020-01", "2024-03", dtype="datetime64[M]"),
        "zoned": pd.Series(pd.date_range("2020", periods=50, tz="UTC")),
        "lists": pl.Series([[1], [1, 2]] * 25),
        "struct": pl.Series([{"a": 1, "b": 2}] * 50),
    }
    statistic = rj.Statistic(lambda key, theta, d: jnp.abs(d["y"].mean() - theta["loc"]))
    test = quick_test(odd | {"y": DATA}, BOUNDS, lambda *a: {"y": NORMAL(*a)}, statistic=statistic)
    assert test.rank(TRUTH) == quick_test().rank(TRUTH)


def test_labels_among_numbers_and_no_labels_at_all():
    def capped(rng, theta, n):
        return [x if x < 2 else "2+" for x in rng.poisson(theta["rate"], n).tolist()]

    def ones(data, **options):
        simulate, bounds = rj.from_numpy(capped), {"rate": (0, 3)}
        test = quick_test(data, bounds, simulate, statistic=FIRST_COLUMN, **options)
        return test.reference_variables({"rate": 0.1})

    z = ones([0, 1, 1, "2+"])
    assert z[0] == 0.5
    assert z[1:].mean() == pytest.approx(0.09, abs=0.04)
    np.testing.assert_array_equal(ones({"count": [None] * 4}, missing="simulated")[1:], z[1:])


@pytest.mark.parametrize("high", [np.inf, 1e9])
def test_a_simulator_that_works_only_near_the_theta_that_it_is_given(high):
    def simulate(rng, theta, n):
        return {"y": numpy_normal(rng, theta, n)} if 0.9 < theta["loc"] < 1.1 else None

    statistic = rj.Statistic(lambda key, theta, d: d["y"].mean())
    data, bounds = {"x": DATA, "y": DATA}, {"loc": (-5, high), "scale": 2.0}
    assert quick_test(data, bounds, rj.from_numpy(simulate), statistic=statistic).accepts(TRUTH)
