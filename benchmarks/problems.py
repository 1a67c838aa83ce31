"""The benchmark problems: a simulator, its truth, wide bounds, and a likelihood to compare."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import rankjax as rj
from rankjax import models

# The constants were tuned on other data sets than these.
FIRST_DATA_KEY = 500_000


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    simulate: Callable
    truth: dict
    bounds: dict
    n: int
    log_likelihood: Callable | None = None  # (theta, data) -> float
    # A parameter at the edge of the support gives the likelihood ratio a second degree of freedom.
    edge: bool = False

    # Whether the likelihood is written in JAX, and so has a gradient.
    in_jax: bool = False
    # Fixed columns. The simulator then returns the column "y".
    context: dict | None = None
    # Real data, to use in place of simulated ones.
    observed: np.ndarray | None = None
    # From a data set to the likelihood's widths, where they have a closed form.
    widths: Callable | None = None

    def data(self, seed):
        if self.observed is not None:
            return np.asarray(self.observed, float)
        # JAX would go on using the float32 copy of a compiled constant in a float64 likelihood.
        draw = self.simulate if self.in_jax else functools.partial(_simulate, self.simulate)
        drawn = draw(jax.random.key(FIRST_DATA_KEY + seed), self.truth, self.n)
        return np.asarray(drawn if self.context is None else drawn["y"], float)

    def table(self, seed):
        return self.data(seed) if self.context is None else self.context | {"y": self.data(seed)}

    def test(self, seed, key=None, **options):
        key = seed if key is None else key
        return rj.RankTest(self.simulate, self.table(seed), self.bounds, key=key, **options)

    def infer(self, seed, key=None, **options):
        key = seed if key is None else key
        return rj.infer(self.simulate, self.table(seed), self.bounds, key=key, **options)


_simulate = jax.jit(lambda simulate, key, theta, n: simulate(key, theta, n), static_argnums=(0, 3))

COVARIATE = np.linspace(0, 10, 100)
_Z = np.linspace(-8, 8, 4001)


def bernoulli(key, t, n):
    return jax.random.uniform(key, (n,)) < t["p"]


def cauchy(key, t, n):
    return t["loc"] + t["scale"] * jax.random.cauchy(key, (n,))


def uniform(key, t, n):
    return t["top"] * jax.random.uniform(key, (n,))


def regression(key, t, n):
    y = t["a"] + t["b"] * COVARIATE + t["sigma"] * jax.random.normal(key, (n,))
    return jnp.column_stack([COVARIATE, y])


def bivariate(key, t, n):
    a, b = jax.random.normal(key, (2, n))
    b = t["rho"] * a + jnp.sqrt(1 - t["rho"] ** 2) * b
    return jnp.column_stack([t["mx"] + t["sx"] * a, t["my"] + t["sy"] * b])


def mixture(key, t, n):
    theta = {"weight": t["w"], "loc": [t["m1"], t["m2"]], "scale": [t["s1"], t["s2"]]}
    return models.GaussianMixture()(key, theta, n)


def privatised(key, t, n):
    """Awan and Wang's example: the noisy mean and variance of 100 clamped normal draws."""
    z = jax.random.normal(key, (102,))
    x = jnp.clip(t["mu"] + t["sigma"] * z[:100], 0, 3)
    return jnp.array([[x.mean() + 0.03 * z[100], x.var(ddof=1) + 0.09 * z[101]]])


def beta(key, t, n):
    return models.sample_beta(key, t["a"], t["b"], n)


def logistic(key, t, n):
    y = jax.random.logistic(key, (n,)) < t["a"] + t["b"] * (COVARIATE - 5)
    return jnp.column_stack([y, COVARIATE])


def zero_inflated(key, t, n):
    first, second = jax.random.split(key)
    return models.sample_poisson(first, t["rate"], n) * (jax.random.uniform(second, (n,)) > t["p"])


def g_and_k_log_likelihood(t, x):
    quantile = (1 + 0.8 * np.tanh(t["g"] * _Z / 2)) * _Z * (1 + _Z**2) ** t["k"]
    z = np.interp((x - t["A"]) / t["B"], quantile, _Z)
    tanh = np.tanh(t["g"] * z / 2)
    slope = (1 + 0.8 * tanh) * (1 + (2 * t["k"] + 1) * z**2) / (1 + z**2)
    slope = t["B"] * (1 + z**2) ** t["k"] * (slope + 0.4 * t["g"] * z * (1 - tanh**2))
    return np.sum(-(z**2) / 2 - np.log(slope))


def _normal(x, loc, scale):
    return -(((x - loc) / scale) ** 2) / 2 - np.log(scale)


def _bivariate_log_likelihood(t, x):
    mean = t["my"] + t["rho"] * t["sy"] / t["sx"] * (x[:, 0] - t["mx"])
    given = _normal(x[:, 1], mean, t["sy"] * np.sqrt(1 - t["rho"] ** 2))
    return np.sum(_normal(x[:, 0], t["mx"], t["sx"]) + given)


def _mixture_log_likelihood(t, x):
    first = np.log(t["w"]) + _normal(x, t["m1"], t["s1"])
    return np.logaddexp(first, np.log1p(-t["w"]) + _normal(x, t["m2"], t["s2"])).sum()


def _ar_log_likelihood(t, x):
    x = x - t["mean"]
    first = _normal(x[0], 0, t["scale"] / np.sqrt(1 - t["ar"] ** 2))
    return first + _normal(x[1:], t["ar"] * x[:-1], t["scale"]).sum()


def _gamma(shape, scale, n, top=100):
    return Problem(
        models.Gamma(),
        {"shape": shape, "scale": scale},
        {"shape": (0.05, top), "scale": (0.01, top)},
        n,
        lambda t, x: np.sum(
            (t["shape"] - 1) * np.log(x / t["scale"])
            - x / t["scale"]
            - np.log(t["scale"])
            - special.gammaln(t["shape"])
        ),
    )


def _g_and_k(g):
    return Problem(
        models.GAndK(),
        {"A": 3.0, "B": 1.0, "g": g, "k": 0.5},
        {"A": (0, 10), "B": (0, 10), "g": (0, 10), "k": (0, 3)},
        250,
        g_and_k_log_likelihood,
    )


LOC, SCALE = (-100, 100), (0.01, 100)
PROBLEMS = {
    "poisson": Problem(
        models.Poisson(),
        {"rate": 4.0},
        {"rate": SCALE},
        30,
        lambda t, x: np.sum(x * np.log(t["rate"]) - t["rate"]),
    ),
    "negative-binomial": Problem(
        models.NegativeBinomial(),
        {"size": 2.0, "mean": 6.0},
        {"size": SCALE, "mean": SCALE},
        100,
        lambda t, x: stats.nbinom.logpmf(x, t["size"], t["size"] / (t["size"] + t["mean"])).sum(),
    ),
    "bernoulli": Problem(
        bernoulli,
        {"p": 0.05},
        {"p": (0, 1)},
        40,
        lambda t, x: special.xlogy(x.sum(), t["p"]) + special.xlog1py((1 - x).sum(), -t["p"]),
    ),
    "normal": Problem(
        models.Normal(),
        {"loc": 1.0, "scale": 2.0},
        {"loc": LOC, "scale": SCALE},
        100,
        lambda t, x: _normal(x, t["loc"], t["scale"]).sum(),
    ),
    "cauchy": Problem(
        cauchy,
        {"loc": 1.0, "scale": 2.0},
        {"loc": LOC, "scale": SCALE},
        50,
        lambda t, x: -np.log(t["scale"] + (x - t["loc"]) ** 2 / t["scale"]).sum(),
    ),
    "gamma-50": _gamma(2.0, 1.5, 50),
    "gamma-10": _gamma(2.0, 1.5, 10),
    "gamma-edge": _gamma(2.0, 9.8, 50, top=10),
    "uniform": Problem(
        uniform,
        {"top": 2.0},
        {"top": SCALE},
        30,
        lambda t, x: -len(x) * np.log(t["top"]) if t["top"] >= x.max() else -np.inf,
        edge=True,
    ),
    "regression": Problem(
        regression,
        {"a": 1.0, "b": 0.5, "sigma": 1.0},
        {"a": LOC, "b": LOC, "sigma": SCALE},
        100,
        lambda t, x: _normal(x[:, 1], t["a"] + t["b"] * x[:, 0], t["sigma"]).sum(),
    ),
    "bivariate": Problem(
        bivariate,
        {"mx": 0.0, "my": 1.0, "sx": 1.0, "sy": 2.0, "rho": 0.6},
        {"mx": LOC, "my": LOC, "sx": SCALE, "sy": SCALE, "rho": (-0.99, 0.99)},
        200,
        _bivariate_log_likelihood,
    ),
    # The bounds keep the labels apart, as the likelihood's intervals assume.
    "mixture": Problem(
        mixture,
        {"w": 0.35, "m1": -2.0, "m2": 2.0, "s1": 0.7, "s2": 1.0},
        {"w": (0.01, 0.99), "m1": (-20, 0), "m2": (0, 20), "s1": (0.1, 10), "s2": (0.1, 10)},
        300,
        _mixture_log_likelihood,
    ),
    "g-and-k": _g_and_k(2.0),
    "g-and-k-edge": _g_and_k(9.8),
    "ar1": Problem(
        models.ARIMA(),
        {"mean": 1.0, "ar": 0.6, "scale": 1.0},
        {"mean": LOC, "ar": (-0.99, 0.99), "scale": SCALE},
        200,
        _ar_log_likelihood,
    ),
    "privatised": Problem(
        privatised, {"mu": 1.0, "sigma": 1.0}, {"mu": (-10, 10), "sigma": (0.01, 10)}, 1
    ),
    # No constant of the statistic or the search was chosen on these three.
    "beta": Problem(
        beta,
        {"a": 2.0, "b": 5.0},
        {"a": SCALE, "b": SCALE},
        80,
        lambda t, x: stats.beta.logpdf(x, t["a"], t["b"]).sum(),
    ),
    "logistic": Problem(
        logistic,
        {"a": 0.5, "b": 0.4},
        {"a": (-20, 20), "b": (-20, 20)},
        100,
        lambda t, x: special.log_expit((2 * x[:, 0] - 1) * (t["a"] + t["b"] * (x[:, 1] - 5))).sum(),
    ),
    "zero-inflated": Problem(
        zero_inflated,
        {"p": 0.3, "rate": 3.0},
        {"p": (0.001, 0.999), "rate": SCALE},
        150,
        lambda t, x: np.log(
            (x == 0) * t["p"] + (1 - t["p"]) * stats.poisson.pmf(x, t["rate"])
        ).sum(),
    ),
}
