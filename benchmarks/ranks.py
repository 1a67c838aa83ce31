"""The coverage of the rank at the truth: every model, every statistic, every MMD path."""

import itertools

import jax.numpy as jnp
import numpy as np
from scipy import stats

import rankjax as rj
from rankjax import models

from .report import table
from .structured_problems import STRUCTURED

M, REPEATS = 20, 2000
MODELS = {
    "Normal": (models.Normal(), {"loc": 1.0, "scale": 2.0}, 20),
    "Exponential": (models.Exponential(), {"rate": 2.0}, 5),
    "Gamma": (models.Gamma(), {"shape": 2.0, "scale": 1.5}, 10),
    "Poisson": (models.Poisson(), {"rate": 0.7}, 10),
    "NegativeBinomial": (models.NegativeBinomial(), {"size": 0.4, "mean": 8.0}, 30),
    "GEV": (models.GEV(), {"loc": 4.0, "scale": 0.2, "shape": 0.1}, 30),
    "GAndK": (models.GAndK(), {"A": 3.0, "B": 1.0, "g": 2.0, "k": 0.5}, 50),
    "GaussianMixture": (
        models.GaussianMixture(),
        {"weight": 0.3, "loc": np.array([-2.0, 2.0]), "scale": 1.0},
        50,
    ),
    "ARIMA(1, 1, 1)": (models.ARIMA(1, 1, 1), {"ar": 0.5, "ma": 0.3, "scale": 1.0}, 50),
    "ARIMA, 8 trajectories": (models.ARIMA(length=6), {"ar": 0.5, "scale": 1.0}, 8),
    "SIR": (models.SIR(763), {"beta": 1.8, "gamma": 0.5}, 14),
    "MG1Queue": (models.MG1Queue(), {"least": 1.0, "extra": 4.0, "rate": 0.2}, 30),
    "Ricker": (models.Ricker(), {"log_r": 3.8, "sigma": 0.3, "phi": 10.0}, 30),
}


def statistics(model):
    yield "SimulatedScore(summary)", rj.SimulatedScore(lambda x: jnp.array([x.mean(), x.max()]))
    yield "Score", rj.Score(model.log_likelihood)
    yield "Score(whiten=False)", rj.Score(model.log_likelihood, whiten=False)
    yield "Statistic", rj.Statistic(lambda key, theta, x: x.max())
    for path in itertools.product(["shared", "independent", "all_pairs"], ["exact", "features"]):
        yield f"MMD, {', '.join(path)}", rj.MMD(None, *path)


def main():
    cells = [(name, "default", None) for name in MODELS]
    cells += [(name, *s) for name in ("Gamma", "Poisson") for s in statistics(MODELS[name][0])]
    # With bounds, so that the curves, the covariates and the network are learned.
    cells += [(name, "default", None) for name in ("growth", "birthwt", "groups", "ma2")]
    cells.append(("growth", "Score", rj.Score(STRUCTURED["growth"][0]().log_likelihood)))
    cells += [(name, "iid=True", None) for name in ("Gamma", "Poisson", "GAndK")]
    cells.append(("Gamma", "MMD, iid=True", rj.MMD()))
    # Bonferroni: a correct library leaves the band somewhere in under 5% of runs.
    low, high = (
        stats.binom.ppf([0.025 / len(cells), 1 - 0.025 / len(cells)], REPEATS, 0.95) / REPEATS
    )

    def row(key, name, label, statistic):
        options = {"key": key, "repeats": REPEATS, "statistic": statistic, "m": M}
        options["iid"] = "iid" in label
        if name in MODELS:
            model, theta, n = MODELS[name]
            audit = rj.audit(model, theta, n, **options)
        else:
            problem = STRUCTURED[name][0]()
            n, data = problem.n, problem.table(0)
            audit = rj.audit(
                problem.simulate, problem.truth, n, problem.bounds, data=data, **options
            )
        uniform = stats.chisquare(np.bincount(audit.ranks, minlength=M + 1)[1:]).pvalue
        inside = "yes" if low <= audit.coverage <= high else "NO"
        return name, n, label, f"{100 * audit.coverage:.2f}", inside, f"{uniform:.2f}"

    header = ["Model", "n", "Statistic", "Coverage, %", "In band", "Uniformity p"]
    title = f"Rank at the truth: band {100 * low:.2f} to {100 * high:.2f}%"
    table(title, header, (row(key, *cell) for key, cell in enumerate(cells)))


if __name__ == "__main__":
    main()
