import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rankjax as rj
from tests.common import BOUNDS, DATA, NORMAL, TRUTH, quick_test

FAR = {"loc": -60.0, "scale": 0.1}
ADAM = optax.adam(0.05)
SCORE = rj.Score(NORMAL.log_likelihood)
MLE = {"loc": DATA.mean(), "scale": DATA.std()}


def assert_near(fit, expected=MLE, error=0.03):
    assert fit.status == "converged"
    assert {name: float(x) for name, x in fit.theta.items()} == pytest.approx(expected, abs=error)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init": FAR},
        {"starts": 3},
        {"init": FAR, "optimizer": ADAM},
        {"init": FAR, "optimizer": optax.sgd(0.05)},
        {"optimizer": ADAM, "starts": 2},
        {"init": FAR, "optimizer": optax.lbfgs()},
        {"init": FAR, "gradient": rj.SPSA()},
        {"init": FAR, "objective": "gap"},
    ],
    ids=lambda options: "-".join(options) or "default",
)
def test_every_way_finds_the_root_of_the_score(options):
    test = quick_test(statistic=SCORE, m=40)
    fit = rj.fit(test, **options)
    assert_near(fit, error=0.08 if "objective" in options else 0.03)
    assert fit.rank == test.rank(fit.theta) == 1
    assert len(fit.trace) == len(fit.path["loc"]) > 1
    assert fit.path["scale"].min() * 1.0001 >= 0.01


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_one_step_size_suits_any_units(unit):
    bounds = {name: (low * unit, high * unit) for name, (low, high) in BOUNDS.items()}
    test = quick_test(DATA * unit, bounds, statistic=SCORE, m=40)
    fit = rj.fit(test, {"loc": 5 * unit, "scale": 5 * unit}, optimizer=ADAM)
    assert_near(fit, {name: x * unit for name, x in MLE.items()}, 0.03 * unit)


def test_the_status_tells_the_truth():
    test = quick_test(statistic=SCORE, m=40)
    short = rj.fit(test, FAR, optimizer=ADAM, steps=3)
    assert (short.status, short.rank, len(short.trace)) == ("out_of_steps", 40, 3)
    assert "steps" in short.status.message
    narrow = quick_test(bounds={"loc": (5, 9), "scale": (0.1, 1)}, statistic=SCORE, m=40)
    assert rj.fit(narrow).status == rj.fit(narrow, optimizer=ADAM).status == "rejected"


def test_trainable_holds_the_rest():
    for options in ({}, {"optimizer": ADAM}):
        fit = rj.fit(quick_test(), {"loc": 9.0, "scale": 2.5}, trainable=["loc"], **options)
        assert_near(fit, MLE | {"scale": 2.5})
        assert fit.theta["scale"] == 2.5


def test_the_default_statistic_from_bounds_alone_or_a_start_alone():
    assert_near(rj.fit(rj.RankTest(NORMAL, DATA, BOUNDS, key=0)), error=0.1)
    infinite = {"loc": (-np.inf, np.inf), "scale": (0, np.inf)}
    assert_near(rj.fit(rj.RankTest(NORMAL, DATA, infinite, key=0), FAR), error=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"optimizer": ADAM}, {"gradient": rj.SPSA()}])
def test_optimisers_work_on_the_default_statistic(options):
    assert_near(rj.fit(rj.RankTest(NORMAL, DATA, BOUNDS, key=0, m=100), FAR, **options), error=0.15)


def two_normals(key, theta, n):
    means = jnp.stack([theta["left"], theta["right"]])
    return rj.models.GaussianMixture()(key, {"weight": theta["w"], "loc": means, "scale": 1.0}, n)


@pytest.mark.parametrize("options", [{"gradient": rj.SPSA()}, {"optimizer": ADAM}])
def test_a_mixture_weight_is_found_though_its_gradient_is_zero(options):
    truth = {"w": 0.3, "left": -2.0, "right": 3.0}
    bounds = {"w": (0, 1), "left": (-10, 0), "right": (0, 10)}
    data = two_normals(jax.random.key(5), truth, 400)
    test = rj.RankTest(two_normals, data, bounds, key=0, statistic=rj.MMD(), m=20)
    fit = rj.fit(test, {"w": 0.8, "left": -5.0, "right": 6.0}, **options)
    assert_near(fit, truth, 0.5)
    assert fit.theta["w"] == pytest.approx(0.3, abs=0.12)


def test_refusals():
    for options, message in [
        ({"objective": "rank"}, "smoothed_rank"),
        ({"optimizer": optax.adam}, r"optax\.adam\(0\.05\)"),
        ({"gradient": "spsa"}, "SPSA"),
        ({"steps": 0}, "at least 1"),
        ({"trainable": ["lco"]}, "mean 'loc'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            rj.fit(quick_test(), TRUTH, **options)
