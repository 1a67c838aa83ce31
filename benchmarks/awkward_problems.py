"""Problems whose regions are hard to search: with constraints, many pieces or rough edges."""

import jax
import jax.numpy as jnp
import numpy as np

from rankjax import models

from .problems import Problem

MOST_TRIALS = 60


def two_stages(key, t, n):
    fast, slow = jax.random.exponential(key, (2, n))
    return jnp.where(t["fast"] < t["slow"], t["fast"] * fast + t["slow"] * slow, jnp.nan)


def categories(key, t, n):
    edges = jnp.cumsum(t["w"])
    labels = jnp.sum(jax.random.uniform(key, (n, 1)) > edges, axis=1)
    return jnp.where(edges[-1] <= 1, labels, jnp.nan)


def phase(key, t, n):
    return jnp.sin(t["phase"]) + 0.3 * jax.random.normal(key, (n,))


def bumps(key, t, n):
    narrow, broad = (t["place"] - 37) / 0.3, (t["place"] - 80) / 10
    mean = 3 * jnp.exp(-(narrow**2) / 2) + 3 * jnp.exp(-(broad**2) / 2)
    return mean + jax.random.normal(key, (n,))


def change_point(key, t, n):
    return 2.0 * (jnp.arange(n) >= t["row"]) + jax.random.normal(key, (n,))


def logarithm(key, t, n):
    return jnp.log(t["mu"] + jax.random.normal(key, (n,)))


def aliased(key, t, n):
    """At whole times, the frequencies f, 2 pi - f, 2 pi + f and so on give the same wave."""
    return t["height"] * jnp.cos(t["frequency"] * jnp.arange(n)) + jax.random.normal(key, (n,))


def unknown_trials(key, t, n):
    """A binomial, whose region is a curved ridge across a lattice."""
    tries = jax.random.uniform(key, (n, MOST_TRIALS)) < t["p"]
    return jnp.sum(tries & (jnp.arange(MOST_TRIALS) < t["trials"]), axis=1)


def loadings(key, t, n):
    """Two correlations with a third column. They are possible only within the unit circle."""
    x, y, noise = jax.random.normal(key, (3, n))
    rest = jnp.sqrt(1 - t["a"] ** 2 - t["b"] ** 2)
    return jnp.column_stack([x, y, t["a"] * x + t["b"] * y + rest * noise])


def seam(key, t, n):
    """Angles, whose region is cut in two where the circle's ends meet."""
    angles = t["direction"] + t["spread"] * jax.random.normal(key, (n,))
    return jnp.mod(angles + jnp.pi, 2 * jnp.pi) - jnp.pi


def hinge(key, t, n):
    """A steeper slope makes up for a later knot, until the knot passes the last row."""
    bent = jnp.maximum(jnp.linspace(0, 10, n) - t["knot"], 0)
    return t["slope"] * bent + jax.random.normal(key, (n,))


def saturation(key, t, n):
    """The doses are too low to show the plateau, so the region is a ridge that meets a bound."""
    doses = jnp.linspace(0.1, 2, n)
    return t["top"] * doses / (t["half"] + doses) + 0.3 * jax.random.normal(key, (n,))


def _problem(simulate, n, **parameters):
    truth, bounds = ({name: x[i] for name, x in parameters.items()} for i in (0, 1))
    return Problem(simulate, truth, bounds, n)


AWKWARD = {
    "two-stages": _problem(two_stages, 80, fast=(1.45, (0.01, 10)), slow=(1.55, (0.01, 10))),
    "categories": _problem(categories, 100, w=(np.array([0.48, 0.3, 0.19]), (np.zeros(3), 1))),
    "phase": _problem(phase, 50, phase=(44.5, (-50, 50))),
    "bumps": _problem(bumps, 50, place=(37.2, (0, 100))),
    "change-point": _problem(change_point, 40, row=(12, range(10_000))),
    "logarithm": _problem(logarithm, 30, mu=(2.2, (-10, 10))),
    "SIR": _problem(models.SIR(763), 14, beta=(1.8, (0.1, 10)), gamma=(0.5, (0.05, 5))),
    "Ricker": _problem(
        models.Ricker(), 50, log_r=(3.8, (2, 5)), sigma=(0.3, (0.05, 1)), phi=(10.0, (4, 20))
    ),
    "MG1Queue": _problem(
        models.MG1Queue(),
        50,
        least=(1.0, (0, 10)),
        extra=(4.0, (0.01, 10)),
        rate=(0.2, (0.01, 1 / 3)),
    ),
    "aliased": _problem(aliased, 30, height=(1.5, (0.1, 10)), frequency=(13.3, (0, 15))),
    "seam": _problem(seam, 40, direction=(3.05, (-np.pi, np.pi)), spread=(0.8, (0.05, 3))),
    "loadings": _problem(loadings, 25, a=(0.8, (-1, 1)), b=(0.55, (-1, 1))),
    # Nothing was tuned on these three.
    "hinge": _problem(hinge, 30, knot=(7.5, (-5, 15)), slope=(1.0, (-10, 10))),
    "unknown-trials": _problem(
        unknown_trials, 80, trials=(15, range(1, MOST_TRIALS + 1)), p=(0.45, (0.01, 0.99))
    ),
    "saturation": _problem(saturation, 20, top=(10.0, (0.1, 200)), half=(5.0, (0.01, 100))),
}
