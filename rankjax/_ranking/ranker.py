"""A test made ready for one shape of theta: all that compiled code and the searches need."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from .._core import compiled, devices, keys
from .._core.trees import Uncompared, replace, take_apart
from .._data.data_set import DataSet
from .._learning.independence import Checked
from .._simulators.base import AbstractSimulator
from .._simulators.simulations import Seed, Simulations
from .._space.parameters import Parameters
from .._statistics.base import AbstractStatistic, Sizes

# Noise is kept between thetas up to this many values.
_MOST_KEPT_NOISE = 2**25


class Draws(NamedTuple):
    """Everything random in a test. None of it depends on theta."""

    seeds: Seed
    # Apart from those of the m data sets, since XLA would copy a slice of the noise at each theta.
    pilot_seeds: Seed
    statistic_keys: PRNGKeyArray
    priority: Int[Array, " m"]


class Ranker(eqx.Module):
    """It holds none of the user's Python objects, only their `Program`s and arrays."""

    simulator: AbstractSimulator
    data: DataSet
    statistic: AbstractStatistic
    key: PRNGKeyArray
    m: int = eqx.field(static=True)
    # The shapes of the thetas that it takes.
    example: Parameters = eqx.field(static=True)
    # With `iid`, the simulations that the m are dealt from; and those that checked the claim.
    pool: int = eqx.field(static=True, default=0)
    checks: Uncompared[Checked] = eqx.field(static=True, default=Uncompared(Checked()))
    kept: Draws | None = None

    def takes(self, theta: Parameters) -> bool:
        ours, theirs = (take_apart((x.free, x.frozen))[1] for x in (self.example, theta))
        return ours == theirs

    @property
    def sizes(self) -> Sizes:
        return Sizes.of(self.data.layout, self.example.size, self.m, bool(self.pool))

    @property
    def simulations_per_rank(self) -> int:
        return (self.pool or self.m) + self.statistic.cost(self.sizes).simulations

    @property
    def spent(self) -> int:
        """The data sets that were simulated before any rank."""
        checks = self.checks.value.simulations
        return self.simulator.spent + checks + self.statistic.knowledge.simulations

    def place(self, theta: Parameters) -> devices.Devices:
        """Where the user put theta, the data or the simulator's arrays, if anywhere."""
        return devices.chosen((theta, self.data, self.simulator, self.key))

    def draws(self) -> Draws:
        if self.kept is not None:
            return self.kept
        m = self.m
        pilot = self.statistic.cost(self.sizes).seeds
        # Four interleaved streams, so that a larger m or pilot only adds to a smaller one's draws.
        drawn = jax.random.split(keys.stream(self.key, keys.Stream.TEST), 4 * max(m, pilot))
        seeds, pilot_seeds, statistic_keys, priorities = drawn.reshape(-1, 4).T
        priority = jax.random.key_data(priorities[:m])[:, 0]
        return Draws((seeds[:m], None), (pilot_seeds[:pilot], None), statistic_keys[:m], priority)

    def simulations(self, seeds: Seed) -> Simulations:
        return Simulations(self.simulator, self.data.layout, seeds)

    def varied(self, **changes: Any) -> "Ranker":
        """With another key, m or statistic, and so with other draws."""
        return replace(self, kept=None, **changes)

    def informed(self, theta: Parameters) -> "Ranker":
        """With what its statistic learns over the bounds of `theta`."""
        if self.pool:  # the user has said what there is to learn
            return self
        layout = self.data.layout
        return self.varied(statistic=self.statistic.informed(self.simulator, layout, theta))

    def with_values(self, values: Array) -> "Ranker":
        """With other observed values in the same layout."""
        return replace(self, data=replace(self.data, values=values))

    def with_kept_noise(self) -> "Ranker":
        """With its noise drawn once, for a search over many thetas."""
        return self if self.kept else replace(self, kept=compiled.bind(draw_noise, self)())

    def run(self, fn: Callable, *args: PyTree) -> PyTree:
        """`fn(ranker, *args)`, compiled."""
        return self.simulator.run(lambda: compiled.run(fn, self, *args))

    def launcher(self, fn: Callable, *fixed: PyTree) -> Callable:
        """`fn(ranker, *fixed, *arrays)`, compiled, for a loop that reads many answers at once."""
        bound = compiled.bind(fn, self, *fixed)
        return lambda *args: self.simulator.run(lambda: bound(*args))

    def bind(self, fn: Callable, *fixed: PyTree) -> Callable:
        """The same, for a loop that passes and gets NumPy arrays."""
        launch = self.launcher(fn, *fixed)
        return lambda *args: jax.device_get(launch(*args))


def draw_noise(ranker: Ranker) -> Draws:
    draws = ranker.draws()
    seeds = draws.seeds[0]
    pilot = draws.pilot_seeds[0]
    both = jnp.concatenate([seeds, pilot])
    if len(both) * ranker.simulator.noise_values > _MOST_KEPT_NOISE:
        return draws
    noise = jax.vmap(ranker.simulator.noise)(both)
    return draws._replace(
        seeds=(seeds, [x[: len(seeds)] for x in noise]),
        pilot_seeds=(pilot, [x[len(seeds) :] for x in noise]),
    )
