"""Models of one series, whose n rows are its times."""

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

_LEAST_FORGETTING = 0.01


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


class GARCH(eqx.Module):
    """GARCH(1, 1) returns. Parameters: `omega`, `alpha`, `beta` and, if you like, `mean`.

    A return is mean + e, where e is normal with variance v' = omega + alpha e² + beta v. The first
    variance is `start`. By default it is the long-run one, omega / (1 - alpha - beta), held to at
    most 100 omega so that it exists for any theta.
    """

    start: float | None = None

    def _first_variance(self, theta: Theta) -> Array:
        forgetting = jnp.maximum(1 - theta["alpha"] - theta["beta"], _LEAST_FORGETTING)
        return jnp.asarray(theta["omega"] / forgetting if self.start is None else self.start, float)

    def _next_variance(self, theta: Theta, variance: Array, error: Array) -> Array:
        return theta["omega"] + theta["alpha"] * error**2 + theta["beta"] * variance

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        def step(variance: Array, shock: Array) -> tuple[Array, Array]:
            error = jnp.sqrt(variance) * shock
            return self._next_variance(theta, variance, error), error

        errors = jax.lax.scan(step, self._first_variance(theta), jax.random.normal(key, (n,)))[1]
        return theta.get("mean", 0) + errors

    def log_likelihood(self, theta: Theta, data: Array) -> Array:
        def step(variance: Array, error: Array) -> tuple[Array, Array]:
            return self._next_variance(theta, variance, error), variance

        errors = data - theta.get("mean", 0)
        variances = jax.lax.scan(step, self._first_variance(theta), errors)[1]
        return stats.norm.logpdf(errors, 0, jnp.sqrt(variances)).sum()


class StochasticVolatility(eqx.Module):
    """Returns `scale` exp(h / 2) e, where h' = `persistence` h + `sigma` u, from h = 0.

    e and u are standard normal. With a `mean` in theta, it is added.
    """

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        def step(h: Array, shock: Array) -> tuple[Array, Array]:
            h = theta["persistence"] * h + theta["sigma"] * shock
            return h, h

        shocks, errors = jax.random.normal(key, (2, n))
        h = jax.lax.scan(step, jnp.zeros(()), shocks)[1]
        return theta.get("mean", 0) + theta["scale"] * jnp.exp(h / 2) * errors


class LotkaVolterra(eqx.Module):
    """Prey and predators, as two columns, each seen with lognormal noise of log spread `noise`.

    prey' = prey (`a` - `b` predators), and predators' = predators (`d` prey - `c`). Row 0 is the
    start, `prey` and `predators`. Rows are `spacing` apart in time, or so many Runge-Kutta `steps`.
    """

    spacing: float = 1.0
    steps: int = 10

    def _log_curve(self, theta: Theta, n: int) -> Array:
        """Solved in logarithms, which keeps both populations positive."""

        def rise(logs: Array) -> Array:
            prey, predators = jnp.exp(logs)
            rates = jnp.stack([theta["a"] - theta["b"] * predators, theta["d"] * prey - theta["c"]])
            return rates * (self.spacing / self.steps)

        def step(logs: Array, _: None) -> tuple[Array, Array]:
            first = rise(logs)
            second = rise(logs + first / 2)
            third = rise(logs + second / 2)
            return logs + (first + 2 * second + 2 * third + rise(logs + third)) / 6, logs

        start = jnp.log(jnp.array([theta["prey"], theta["predators"]], float))
        return jax.lax.scan(step, start, length=n * self.steps)[1][:: self.steps]

    def __call__(self, key: PRNGKeyArray, theta: Theta, n: int) -> Array:
        return jnp.exp(self._log_curve(theta, n) + theta["noise"] * jax.random.normal(key, (n, 2)))

    def log_likelihood(self, theta: Theta, data: Array) -> Array:
        logs = jnp.log(data)
        densities = stats.norm.logpdf(logs, self._log_curve(theta, len(data)), theta["noise"])
        return jnp.sum(densities - logs)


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
