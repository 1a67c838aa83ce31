"""Structured models that no constant was tuned on. They were written once the design was fixed."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.stats import norm

from rankjax import models

from .structured_problems import design_and_truth, lognormal_curve, problem


def ornstein_uhlenbeck():
    """Seen at irregular times, from 0."""
    gaps = np.random.default_rng(0).exponential(0.5, 200) + 0.02

    def transition(t, last, gap):
        kept = jnp.exp(-t["rate"] * gap)
        spread = t["scale"] * jnp.sqrt(-jnp.expm1(-2 * t["rate"] * gap) / (2 * t["rate"]))
        return t["mean"] + kept * (last - t["mean"]), spread

    def simulate(key, t, n):
        def step(last, row):
            mean, spread = transition(t, last, row[0])
            return (mean + spread * row[1],) * 2

        return jax.lax.scan(step, 0.0, (gaps, jax.random.normal(key, (n,))))[1]

    def log_likelihood(t, y):
        return norm.logpdf(y, *transition(t, jnp.pad(y, (1, 0))[:-1], gaps)).sum()

    parameters = {"mean": (2.0, (-10, 10)), "rate": (0.8, (0.05, 10)), "scale": (1.0, (0.05, 10))}
    return problem(simulate, log_likelihood, len(gaps), parameters)


def threshold_autoregression():
    def forecast(t, last):
        return jnp.where(last > 0, t["above"], t["below"]) * last

    def simulate(key, t, n):
        shocks = t["scale"] * jax.random.normal(key, (n,))
        return jax.lax.scan(lambda last, shock: (forecast(t, last) + shock,) * 2, 0.0, shocks)[1]

    def log_likelihood(t, y):
        return norm.logpdf(y, forecast(t, jnp.pad(y, (1, 0))[:-1]), t["scale"]).sum()

    slope = (-0.95, 0.95)
    parameters = {"above": (0.7, slope), "below": (-0.4, slope), "scale": (1.0, (0.1, 10))}
    return problem(simulate, log_likelihood, 300, parameters)


def absorption():
    """A drug's concentration after one dose by mouth."""
    hours = np.geomspace(0.25, 24, 24)

    def log_curve(t):
        taken_up = -jnp.expm1(-(t["uptake"] - t["clearance"]) * hours)
        size = t["dose"] * t["uptake"] / (t["uptake"] - t["clearance"])
        return jnp.log(size * taken_up) - t["clearance"] * hours

    parameters = {
        "dose": (10.0, (0.5, 100)),
        "uptake": (1.5, (0.5, 10)),
        "clearance": (0.1, (0.01, 0.45)),
        "noise": (0.15, (0.01, 1)),
    }
    return lognormal_curve(log_curve, len(hours), parameters)


def overdispersed_regression():
    design, (w, _) = design_and_truth(200, 4)

    def simulate(key, t, n):
        return models.sample_negative_binomial(key, t["size"], jnp.exp(1 + design @ t["w"]))

    def log_likelihood(t, y):
        mean = jnp.exp(1 + design @ t["w"])
        return stats.nbinom.logpmf(y, t["size"], t["size"] / (t["size"] + mean)).sum()

    parameters = {"w": (w, (np.full(len(w), -2), 2)), "size": (2.0, (0.1, 50))}
    return problem(simulate, log_likelihood, len(design), parameters)


def crossed_effects():
    """Each of 20 subjects sees each of 12 items."""
    subject, item = np.divmod(np.arange(240), 12)

    def simulate(key, t, n):
        z = jax.random.normal(key, (3, n))
        effects = t["subjects"] * z[0, subject] + t["items"] * z[1, item]
        return {"y": t["mean"] + effects + t["noise"] * z[2]}

    def log_likelihood(t, y):
        covariance = t["noise"] ** 2 * np.eye(len(y))
        for name, codes in [("subjects", subject), ("items", item)]:
            covariance += t[name] ** 2 * (codes[:, None] == codes)
        return stats.multivariate_normal.logpdf(y, jnp.full(len(y), t["mean"]), covariance)

    spread = (0.01, 10)
    parameters = {
        "mean": (1.0, (-10, 10)),
        "subjects": (0.8, spread),
        "items": (0.6, spread),
        "noise": (1.0, spread),
    }
    context = {"subject": subject, "item": item}
    return problem(simulate, log_likelihood, len(item), parameters, context=context)


def robust_regression():
    """With Student's t noise of 3 degrees of freedom."""
    design, w = design_and_truth(150, 6)
    return problem(
        lambda key, t, n: design @ t["w"] + t["scale"] * jax.random.t(key, 3, (n,)),
        lambda t, y: stats.t.logpdf(y, 3, design @ t["w"], t["scale"]).sum(),
        len(design),
        {"w": w, "scale": (1.0, (0.01, 100))},
    )


UNTUNED = {
    "ornstein-uhlenbeck": ornstein_uhlenbeck,
    "threshold-ar": threshold_autoregression,
    "absorption": absorption,
    "overdispersed": overdispersed_regression,
    "crossed": crossed_effects,
    "robust": robust_regression,
}
UNTUNED_TARGET = 1.4
