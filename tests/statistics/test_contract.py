"""The one test that every statistic and fast path passes: at the truth, ranks are uniform.

Each family has a broken control, which the same test catches with the same number of repeats.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rankjax as rj
from rankjax._core.ranks import Band
from rankjax._core.trees import replace
from rankjax._features.whitening import apply, pooled_whitening
from rankjax._ranking.ranker import draw_noise
from rankjax._search.probe import evaluate
from rankjax._space.quantity import Quantity
from rankjax._statistics.contest import Contest, Outlook
from rankjax._statistics.simulated_score import Pool
from tests.common import FALSE_ALARM, NORMAL, learned, uniformity

REPEATS, SCORE_REPEATS = 32768, 4096
M, N = 10, 5


def rounded(key, theta, n):
    """Continuous at `step` 0 and discrete at 1, with failures, so one compilation serves all."""
    first, second = jax.random.split(key)
    x = NORMAL(first, theta, n)
    x = jnp.where(theta["step"] > 0, jnp.round(x), x)
    return jnp.where(jax.random.uniform(second) < theta["failing"], jnp.nan, x)


STATISTICS = {
    "simulated score": rj.SimulatedScore(pilot=32),
    "simulated score, aimed": rj.SimulatedScore(pilot=32).aimed(Quantity("loc").gradient),
    "simulated score, summary": rj.SimulatedScore(
        lambda x: jnp.array([x.mean(), x.max()]), pilot=32
    ),
    "score": rj.Score(NORMAL.log_likelihood),
    "score, plain": rj.Score(NORMAL.log_likelihood, whiten=False),
    "own": rj.Statistic(lambda key, theta, x: x.max() + jax.random.bernoulli(key)),
    "own, sometimes NaN": rj.Statistic(lambda key, theta, x: jnp.log(x[0] + 0.5)),
} | {
    f"mmd, {reference}, {method}": rj.MMD(None, reference, method)
    for reference, method in itertools.product(
        ["shared", "independent", "all_pairs"], ["exact", "features"]
    )
}


@pytest.mark.parametrize("name", STATISTICS)
def test_ranks_are_uniform(name):
    repeats = SCORE_REPEATS if name.startswith("simulated") or name == "score" else REPEATS
    for scale, step in [(1.0, 0.0), (0.4, 1.0)]:
        theta = {"loc": 0.2, "scale": scale, "step": step, "failing": 0.0}
        options = {"repeats": repeats, "statistic": STATISTICS[name], "m": M, "level": 0.9}
        assert uniformity(rj.audit(rounded, theta, N, key=1, **options).ranks, M) > FALSE_ALARM


@pytest.mark.slow
@pytest.mark.parametrize("reference", ["shared", "all_pairs"])
@pytest.mark.parametrize("kernel", ["Gaussian", "Laplace", "Energy", "Hamming"])
def test_ranks_are_uniform_through_shortcuts(kernel, reference):
    statistic = rj.MMD(getattr(rj.kernels, kernel)(), reference, "exact")
    for scale, step in [(1.0, 0.0), (0.15, 1.0)]:
        theta = {"loc": 0.2, "scale": scale, "step": step, "failing": 0.0}
        options = {"repeats": SCORE_REPEATS, "statistic": statistic, "m": M, "level": 0.9}
        assert uniformity(rj.audit(rounded, theta, 300, key=1, **options).ranks, M) > FALSE_ALARM


@pytest.mark.parametrize("name", ["simulated score, summary", "mmd, independent, exact"])
def test_coverage_holds_when_half_the_simulations_fail(name):
    theta = {"loc": 0.2, "scale": 1.0, "step": 0.0, "failing": 0.5}
    options = {"repeats": 4096, "statistic": STATISTICS[name], "m": M, "level": 0.5}
    audit = rj.audit(rounded, theta, N, key=1, **options)
    # Among m' = 1 + Binomial(9, 1/2) data sets, ceil(m' / 2) ranks are accepted: 55% on average.
    assert audit.coverage == pytest.approx(0.548, abs=4 * audit.standard_error)
    assert 1900 < audit.dropped < 2200


@pytest.mark.slow
def test_the_test_that_compares_models_is_uniform():
    structure = learned(rj.RankTest(series, {"y": X}, BOUNDS, key=0)).structure
    statistic = Contest(rj.SimulatedScore(pilot=32), [Outlook(structure, X[None] / (X @ X) ** 0.5)])
    for scale, step in [(1.0, 0.0), (0.4, 1.0)]:
        theta = {"loc": 0.2, "scale": scale, "step": step, "failing": 0.0}
        options = {"repeats": SCORE_REPEATS, "statistic": statistic, "m": M, "level": 0.9}
        assert uniformity(rj.audit(rounded, theta, ROWS, key=1, **options).ranks, M) > FALSE_ALARM


def test_the_contract_catches_a_bandwidth_from_the_observed_data():
    def rank(key):
        data = NORMAL(key, {"loc": 0.0, "scale": 1.0}, N)
        bandwidth = jnp.median(jnp.abs(data[:, None] - data)[jnp.triu_indices(N, 1)])
        statistic = rj.MMD(rj.kernels.Gaussian(bandwidth))
        test = rj.RankTest(NORMAL, data, key=key, statistic=statistic, m=M)
        return test.rank({"loc": 0.0, "scale": 1.0})

    ranks = jax.jit(jax.vmap(rank))(jax.random.split(jax.random.key(0), REPEATS))
    assert uniformity(ranks, M) < FALSE_ALARM


ROWS = 8
X = np.linspace(-1, 1, ROWS)
CONTEXT = {"x": X, "group": ["a", "b"] * (ROWS // 2)}
GAPS = {"y": np.arange(ROWS) % 3 == 0, "count": np.arange(ROWS) == 4}
THETA = {"loc": 0.3, "slope": 0.5}
BOUNDS = {"loc": (-5, 5), "slope": (-5, 5), "scale": 1.0}


def two_columns(key, theta, n):
    y, noise = jax.random.normal(key, (2, n)) * theta["scale"]
    y += theta["loc"] + theta["slope"] * X
    return {"y": y, "count": jnp.round(y + noise)}


def censored(key, theta, n):
    return {name: jnp.where(x < 1, x, jnp.nan) for name, x in two_columns(key, theta, n).items()}


def series(key, theta, n):
    def step(last, shock):
        return (theta["slope"] / 6 * last + shock,) * 2

    return {"y": theta["loc"] + jax.lax.scan(step, 0.0, jax.random.normal(key, (n,)))[1]}


def panel(key, theta, n):
    """A short series in each group."""
    first, second, third = jax.random.split(key, 3)
    paths = jnp.column_stack([series(key, theta, n // 2)["y"] for key in (first, second)])
    return {"y": (paths + jax.random.normal(third, (2,))).ravel()}


def trending(key, theta, n):
    return {"y": series(key, theta, n)["y"] + theta["slope"] * X}


def grouped(key, theta, n):
    effects, noise = jax.random.normal(key, (2, n))
    return {"y": theta["loc"] + theta["slope"] * X + effects[np.arange(n) % 2] + noise}


def binary(key, theta, n):
    return {"y": jax.random.logistic(key, (n,)) < theta["loc"] + theta["slope"] * X}


def ranks_as_infer_sees_them(statistic, missing, context, repeats, simulate=None):
    """The test's own rank, and those of the tests aimed at each parameter.

    They come from the evaluation that the searches compile, with the noise kept.
    """
    simulate = simulate or (censored if missing == "simulated" else two_columns)
    bands = jax.tree.map(lambda *x: np.stack(x), *(Band.of(M, q / M) for q in range(1, M)))

    def ranks(key):
        data_key, test_key = jax.random.split(key)
        data = simulate(data_key, BOUNDS | THETA, ROWS)
        if missing == "ignore":
            data = {name: jnp.where(GAPS[name], jnp.nan, x) for name, x in data.items()}
        options = {"key": test_key, "statistic": statistic, "m": M, "missing": missing}
        test = rj.RankTest(simulate, context | data, BOUNDS, **options)
        theta = test.parameters(THETA)
        ranker = test.ranker(theta)
        ranker = replace(ranker, kept=draw_noise(ranker))

        def accepted(band):
            x = theta.vector()
            return evaluate(ranker, theta, band, x, jnp.eye(2))[0].accepted

        return M - jax.vmap(accepted)(bands).sum(0)

    keys = jax.random.split(jax.random.key(2), repeats)
    return np.asarray(jax.jit(lambda keys: jax.lax.map(ranks, keys, batch_size=32))(keys)).T


@pytest.mark.parametrize(
    ("missing", "context"),
    [(None, {}), ("ignore", CONTEXT), ("simulated", CONTEXT)],
    ids=["curves", "ignore", "simulated"],
)
def test_what_infer_evaluates_is_uniform(missing, context):
    rows = ranks_as_infer_sees_them(rj.SimulatedScore(pilot=16), missing, context, SCORE_REPEATS)
    assert len(rows) == 3 and (rows[1] != rows[2]).any()
    assert all(uniformity(ranks, M) > FALSE_ALARM for ranks in rows)


@pytest.mark.parametrize(
    ("simulate", "part"),
    [
        (series, lambda learned: learned.network),
        (grouped, lambda learned: learned.structure.groupings),
        (binary, lambda learned: learned.indices is not None),
    ],
    ids=["series", "groups", "binary"],
)
def test_what_is_learned_keeps_ranks_uniform(simulate, part):
    statistic = rj.SimulatedScore(pilot=16).with_allowance(4096)
    data = CONTEXT | simulate(jax.random.key(0), THETA, ROWS)
    assert part(learned(rj.RankTest(simulate, data, BOUNDS, key=0, statistic=statistic)))
    rows = ranks_as_infer_sees_them(statistic, None, CONTEXT, SCORE_REPEATS, simulate)
    assert all(uniformity(ranks, M) > FALSE_ALARM for ranks in rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulate", "part"),
    [(trending, lambda structure: structure.trend), (panel, lambda structure: structure.groupings)],
    ids=["trending", "panel"],
)
def test_series_with_no_network_keep_ranks_uniform(simulate, part):
    statistic = rj.SimulatedScore(lags=1, pilot=16).with_allowance(1000)
    data = CONTEXT | simulate(jax.random.key(0), THETA, ROWS)
    found = learned(rj.RankTest(simulate, data, BOUNDS, key=0, statistic=statistic))
    assert part(found.structure) and found.structure.lags and found.network is None
    rows = ranks_as_infer_sees_them(statistic, None, CONTEXT, SCORE_REPEATS, simulate)
    assert all(uniformity(ranks, M) > FALSE_ALARM for ranks in rows)


@pytest.mark.slow
@pytest.mark.parametrize("simulate", [series, grouped])
def test_a_score_with_structure_keeps_ranks_uniform(simulate):
    def log_likelihood(theta, data):
        """It is wrong for both, which costs only width."""
        return -jnp.sum((data["y"] - theta["loc"] - theta["slope"] * X) ** 2) / 2

    statistic = rj.Score(log_likelihood).with_allowance(4096)
    data = CONTEXT | simulate(jax.random.key(0), THETA, ROWS)
    assert learned(rj.RankTest(simulate, data, BOUNDS, key=0, statistic=statistic)).structure
    rows = ranks_as_infer_sees_them(statistic, None, CONTEXT, SCORE_REPEATS, simulate)
    assert all(uniformity(ranks, M) > FALSE_ALARM for ranks in rows)


@pytest.mark.parametrize("missing", ["ignore", "simulated"])
def test_mmd_is_uniform_with_holes_and_context(missing):
    (ranks,) = ranks_as_infer_sees_them(rj.MMD(), missing, CONTEXT, REPEATS)
    assert uniformity(ranks, M) > FALSE_ALARM


class WhitenedWithoutTheData(rj.SimulatedScore):
    """A natural mistake: the observed data set alone is left out of the mean and covariance."""

    def whitened(self, adapted, summaries, succeeded):
        pool = adapted.whiten(summaries.features)
        mean, white, weights = pooled_whitening(pool, jnp.arange(M) > 0, adapted.rows)
        return Pool(apply(white, pool - mean), white, weights, succeeded)


def test_the_contract_catches_whitening_that_singles_out_the_data():
    rows = ranks_as_infer_sees_them(WhitenedWithoutTheData(pilot=16), None, {}, SCORE_REPEATS)
    assert all(uniformity(ranks, M) < FALSE_ALARM for ranks in rows)
