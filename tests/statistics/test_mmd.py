import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rankjax as rj
from rankjax import kernels
from tests.common import BOUNDS, DATA, NORMAL, TRUTH, quick_test


def variables(data, *args, **options):
    test = quick_test(data, statistic=rj.MMD(*args), **{"m": 12} | options)
    return np.asarray(test.reference_variables(TRUTH))


@pytest.mark.parametrize("reference", ["shared", "independent", "all_pairs"])
def test_exact_variables_are_the_papers(reference):
    kernel = kernels.Gaussian(2.0)
    test = quick_test(statistic=rj.MMD(kernel, reference, "exact"), m=6)
    draws = test.ranker(test.parameters(TRUTH)).draws()
    keys = [*draws.seeds[0][1:], draws.pilot_seeds[0][0]]
    sets = [DATA] + [NORMAL(key, TRUTH, 50) for key in keys]
    others = {
        "shared": lambda i: [sets[6]],
        "independent": lambda i: [NORMAL(draws.statistic_keys[i], TRUTH, 50)],
        "all_pairs": lambda i: sets[:i] + sets[i + 1 : 6],
    }[reference]
    expected = [sum(rj.mmd2(sets[i], y, kernel) for y in others(i)) for i in range(6)]
    np.testing.assert_allclose(test.reference_variables(TRUTH), expected, atol=1e-5)


def test_counting_tokens_gives_the_sums_over_pairs():
    def tokens(key, theta, n):
        drawn = jax.random.randint(key, (n, 3), 50_000, 50_004)
        return {"tokens": jnp.where(drawn[0, 0] > 50_000, drawn, np.nan)}

    def by_pairs(x, y):
        return jnp.mean(x[:3] == y[:3]) * jnp.all(x[3:] == y[3:])

    rng = np.random.default_rng(0)
    data = {"prompt": rng.choice(["a", "b", "c"], 20), "tokens": rng.integers(4, size=(20, 3))}
    data["tokens"] += 50_000
    counted, paired = (
        rj.RankTest(
            tokens, data, key=0, statistic=rj.MMD(kernel, "all_pairs"), m=20
        ).reference_variables({"unused": 0.0})
        for kernel in (kernels.Hamming(), by_pairs)
    )
    assert 0 < np.isnan(counted).sum() < 10
    np.testing.assert_allclose(counted, paired, atol=1e-5)


@pytest.mark.parametrize(
    ("kernel", "reference", "error"),
    [
        (kernels.Gaussian(), "shared", 0.03),
        (kernels.Gaussian(2.0), "all_pairs", 0.03),
        (kernels.Polynomial(2, 2.0), "independent", 0.01),
        (kernels.Energy(1.0) + kernels.Laplace(2.0), "shared", 0.1),
    ],
)
def test_features_follow_the_exact_sum(kernel, reference, error):
    exact, features = (variables(DATA, kernel, reference, m) for m in ("exact", "features"))
    adaptive = getattr(kernel, "bandwidth", 1) is None  # then the two pilots differ
    assert np.std(features - exact) < (error + 0.1 * adaptive) * np.std(exact)


@pytest.mark.parametrize(
    "statistic",
    [
        rj.MMD(method="exact"),
        rj.MMD(None, "all_pairs", "features"),
        rj.Score(NORMAL.log_likelihood, whiten=False),
    ],
    ids=["exact", "all pairs", "score"],
)
def test_gradients_match_finite_differences(statistic):
    with jax.enable_x64():
        test = quick_test(statistic=statistic, m=12)
        both = jax.jit(
            jax.value_and_grad(lambda x: test.smoothed_rank(dict(zip(TRUTH, x, strict=True))))
        )
        for x in np.array([[1.0, 2.0], [DATA.mean(), 1.8], [4.0, 1.0]]):
            rises = [both(x + step)[0] - both(x - step)[0] for step in 1e-6 * np.eye(2)]
            np.testing.assert_allclose(both(x)[1], np.array(rises) / 2e-6, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("statistic", [rj.MMD(), rj.SimulatedScore()], ids=["mmd", "default"])
def test_the_columns_units_do_not_matter(statistic):
    data = np.random.default_rng(1).normal(size=(30, 2))

    def rank(a, units):
        model = jax.tree_util.Partial(with_units, jnp.array(units))
        return int(
            rj.RankTest(model, data * units, key=0, statistic=statistic, m=100).rank({"a": a})
        )

    for a in (0.0, 0.3):
        assert abs(rank(a, [1e-3, 1e3]) - rank(a, [1.0, 1.0])) <= 1
    assert rank(1.5, [1e-3, 1e3]) == 100


def with_units(units, key, theta, n):
    return (jax.random.normal(key, (n, 2)) + jnp.array([theta["a"], 0])) * units


def test_refusals():
    with pytest.raises(ValueError, match="at least two rows"):
        rj.infer(NORMAL, [1.0], BOUNDS, key=0, statistic=rj.MMD())
    with pytest.raises(ValueError, match="features"):
        quick_test(np.zeros(10**6), statistic=rj.MMD(method="exact")).rank(TRUTH)
    with pytest.raises(ValueError, match="all_pairs"):
        rj.MMD(reference="pairs")
