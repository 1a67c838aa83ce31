"""Models of one series, whose n rows are its times. The default statistic reads their `lags`."""

# Equinox copies a method's annotations into the bound method, and JAX's types cannot be pickled.
from __future__ import annotations

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy import stats
from jaxtyping import Array, PRNGKeyArray

from .._simulators.from_noise import open_uniform
from ._counts import binomial_quantile, noise, sample_poisson
from ._independent import Theta


class ARIMA(eqx.Module):
    """ARIMA(p, d, q). Parameters: `ar` (p,), `ma` (q,), `scale` and, if you like, `mean`.

    The d-th difference w follows w - mean = Σ ar (earlier w - mean) + e + Σ ma (earlier e). It
    starts from rest, `burn_in` steps before the first row. `ar` and `ma` may be scalars, and are
    left out at order 0. With `length`, each row is a whole trajectory of that length.
    """

    p: int = 1
    d: int = 0
    q: int = 0
    length: int | None = None
    burn_in: int = 50

    @property
    def lags(self) -> int:
        # A moving average shows in a few more lags than its order.
        return 0 if self.length else self.p + self.d + self.q + 2 * (self.q > 0)

    def _filter(self, theta: Theta, series: Array, invert: bool) -> Array:
        """Innovations to a centred ARMA series along the first axis, or back."""
        ar, ma = (
            jnp.reshape(jnp.asarray(theta[name], float), order) if order else jnp.zeros(0)
            for name, order in [("ar", self.p), ("ma", self.q)]
        )

        def step(past: tuple[list, list], given: Array) -> tuple[tuple[list, list], Array]:
            values, shocks = past
            forecast = sum(c * x for c, x in zip([*ar, *ma], values + shocks, strict=True))
            value, shock = (given, given - forecast) if invert else (forecast + given, given)
            return ([value, *values][: self.p], [shock, *shocks][: self.q]), (
                shock if invert else value
            )

        rest = jnp.zeros_like(series[0])
        return jax.lax.scan(step, ([rest] * self.p, [rest] * self.q), series, unroll=5)[1]

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        shape = (n + self.burn_in,) if self.length is None else (self.length + self.burn_in, n)
        shocks = theta["scale"] * jax.random.normal(key, shape)
        series = self._filter(theta, shocks, invert=False)[self.burn_in :] + theta.get("mean", 0)
        for _ in range(self.d):
            series = jnp.cumsum(series, axis=0)
        return series.T

    def log_likelihood(self, theta: Theta, data: Array) -> Array:
        """Conditional on the first p differences, and on no shocks before the first row."""
        series = jnp.diff(data.T, self.d, axis=0, prepend=jnp.zeros_like(data.T[: self.d]))
        shocks = self._filter(theta, series - theta.get("mean", 0), invert=True)
        return stats.norm.logpdf(shocks[self.p :], 0, theta["scale"]).sum()


class SIR(eqx.Module):
    """A chain-binomial epidemic. Parameters: the rates `beta` and `gamma`; R0 is their ratio.

    Row t is the number infected after t + 1 days. In each of a day's `steps`, a susceptible is
    infected at the rate beta I / population, and an infected recovers at the rate gamma.
    With `reported`, each row is a Poisson count of that share of the infected.
    """

    population: int
    infected: int = 1
    steps: int = 4
    reported: float | None = None
    lags: int = 1

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        def step(state: Array, draws: tuple[Array, Array]) -> tuple[Array, Array]:
            rates = jnp.stack([theta["beta"] * state[1] / self.population, theta["gamma"]])
            caught, recovered = binomial_quantile(*draws, state, -jnp.expm1(-rates / self.steps))
            state = state + jnp.stack([-caught, caught - recovered])
            return state, state[1]

        start = jnp.array([self.population - self.infected, self.infected], float)
        first, second = jax.random.split(key)
        infected = jax.lax.scan(step, start, noise(first, (n * self.steps, 2)))[1]
        daily = infected[self.steps - 1 :: self.steps]
        return daily if self.reported is None else sample_poisson(second, self.reported * daily)


class MG1Queue(eqx.Module):
    """The times between departures from a queue with one server, which starts empty.

    Parameters: service takes from `least` to `least + extra`, uniformly; arrivals come at `rate`.
    """

    lags: int = 1

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        u = open_uniform(key, (2, n))
        services = theta["least"] + theta["extra"] * u[0]
        gaps = -jnp.log(u[1]) / theta["rate"]

        def step(stay: Array, customer: tuple[Array, Array]) -> tuple[Array, Array]:
            service, gap = customer
            return service + jnp.maximum(stay - gap, 0), service + jnp.maximum(gap - stay, 0)

        return jax.lax.scan(step, jnp.zeros(()), (services, gaps), unroll=5)[1]


class Ricker(eqx.Module):
    """Poisson(`phi` N) counts of a population N' = N exp(`log_r` - N + `sigma` e), from N = 1."""

    burn_in: int = 0
    lags: int = 1

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        first, second = jax.random.split(key)

        def step(log_size: Array, shock: Array) -> tuple[Array, Array]:
            log_size = log_size + theta["log_r"] - jnp.exp(log_size) + theta["sigma"] * shock
            return log_size, log_size

        shocks = jax.random.normal(first, (n + self.burn_in,))
        log_sizes = jax.lax.scan(step, jnp.zeros(()), shocks)[1][self.burn_in :]
        return sample_poisson(second, theta["phi"] * jnp.exp(log_sizes))
