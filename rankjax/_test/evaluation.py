"""The work behind one rank: the one place where the m data sets are stacked and treated alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from .._core import keys
from .._core.arrays import sort, stop_gradient, tangent_only
from .._core.parameters import Parameters
from .._core.ranks import Ranking, merge_ties
from .._simulators.program import Program
from .._simulators.simulations import Seed, Simulations
from .._statistics.base import AbstractStatistic, Sizes
from .calls import replace

if TYPE_CHECKING:
    from .rank_test import RankTest

# Noise is kept between thetas up to this many values.
_MOST_KEPT_NOISE = 2**25


class Draws(NamedTuple):
    """Everything random in a test. None of it depends on theta."""

    seeds: Seed  # of the m data sets, and then of the pilot
    statistic_keys: PRNGKeyArray
    priority: Int[Array, " m"]


def trace_simulator(test: RankTest, theta: Parameters) -> Program:
    return Program(test.simulate, theta, test.data.shape, test.key)


@eqx.filter_jit
def sizes_of(test: RankTest, theta: Parameters) -> Sizes:
    """Under `jit` for its cache alone, so that a simulator is not traced again for new data."""
    return _sizes(test, theta, trace_simulator(test, theta))


def _sizes(test: RankTest, theta: Parameters, program: Program) -> Sizes:
    sizes = Sizes(program.shape, theta.size, test.m)
    test.statistic.check(sizes)
    return sizes


def _draw(test: RankTest, sizes: Sizes) -> Draws:
    m, pilot = test.m, test.statistic.cost(sizes).pilot
    # Four interleaved streams, so that a larger m or pilot only adds to what a smaller one drew.
    drawn = jax.random.split(keys.stream(test.key, keys.Stream.TEST), 4 * max(m, pilot))
    seeds, pilot_seeds, statistic_keys, priorities = drawn.reshape(-1, 4).T
    seeds = jnp.concatenate([seeds[:m], pilot_seeds[:pilot]])
    return Draws((seeds, None), statistic_keys[:m], jax.random.key_data(priorities[:m])[:, 0])


def keep_noise(test: RankTest, theta: Parameters) -> RankTest:
    """The same test with its noise drawn once, for a search over thetas shaped like this one."""
    return test if test._draws else replace(test, _draws=_draw_noise(test, theta))


@eqx.filter_jit
def _draw_noise(test: RankTest, theta: Parameters) -> Draws:
    program = trace_simulator(test, theta)
    draws = _draw(test, _sizes(test, theta, program))
    seeds = draws.seeds[0]
    if len(seeds) * program.noise_values > _MOST_KEPT_NOISE:
        return draws
    return draws._replace(seeds=(seeds, jax.vmap(program.noise)(seeds)))


class Evaluation:
    """The work behind one rank, under a trace. `spread` shares it among all the devices."""

    def __init__(self, test: RankTest, theta: Parameters, spread: bool = True) -> None:
        self.test, self.inside, self.theta = test, theta.inside(), theta.clipped()
        program = trace_simulator(test, self.theta)
        self.sizes = _sizes(test, theta, program)
        self.draws = test._draws or _draw(test, self.sizes)
        self.simulations = Simulations(program, self.draws.seeds)
        self.context = test.statistic.prepare(self.simulations[test.m :], self.theta, self.sizes)
        self.summaries, self.finite, largest = self._summarise(self.context, None, spread)
        # Discrete data tie, and rounding in a sum must not decide how. They also repeat values.
        discrete = jnp.mean(jnp.diff(sort(largest)) == 0) > 0.25
        self.tolerance = discrete * jnp.finfo(largest.dtype).eps ** 0.55

    def _summarise(
        self, context: PyTree, slots: Array | None, spread: bool = False
    ) -> tuple[PyTree, Array, Array]:
        """Applies one function to the observed data set, in slot 0, and to the simulated ones."""
        statistic, observed = self.test.statistic, self.test.data.reshape(self.sizes.shape)

        def one(seed: Seed, extra: tuple[Array, PRNGKeyArray]) -> tuple[PyTree, Array, Array]:
            slot, key = extra
            data_set = jnp.where(slot == 0, observed, self.simulations.draw(seed, self.theta))
            finite = jnp.isfinite(data_set).all()
            data_set = jnp.where(finite, data_set, 0)
            return statistic.summarise(context, key, data_set), finite, jnp.abs(data_set).max()

        chosen = slice(self.test.m) if slots is None else slots
        extras = (jnp.arange(self.test.m)[chosen], self.draws.statistic_keys[chosen])
        values = statistic.cost(self.sizes).values
        return self.simulations[chosen].map(one, extras, values=values, spread=spread)

    def ranking(self, z: Float[Array, " m"] | None = None) -> Ranking:
        """Of the test's own reference variables, or of others made from the same summaries."""
        if z is None:
            z = self.test.statistic.compare(self.context, self.summaries, self.finite)
        z = jnp.where(self.finite, jnp.where(jnp.isnan(z), jnp.inf, z), jnp.nan)
        z = z.at[0].set(jnp.where(self.inside, z[0], jnp.nan))
        # XLA may recompute z for each use and round each copy differently, which would split ties.
        merged = merge_ties(jax.lax.optimization_barrier(z), self.tolerance)
        return Ranking(jax.lax.optimization_barrier(merged), self.draws.priority)

    def differentiable(self, name: str, steady: bool = False) -> Ranking:
        """The ranking, with derivatives only for the two or three variables that `name` uses.

        `steady` keeps the observed one's alone and holds the kernel still. A network would
        otherwise learn to move the bandwidth and the yardstick, not to fit.
        """
        statistic, ranking = self.test.statistic, self.ranking()
        if not statistic.separable:
            moving = (jnp.arange(self.test.m) == 0) | (not steady)
            z = self.ranking(self._compare(None, steady)).z if steady else ranking.z
            return ranking._replace(z=jnp.where(moving, z, stop_gradient(z)))
        ranking = stop_gradient(ranking)
        others = ranking.lowest()[None] if name == "gap" else ranking.neighbours()
        slots = jnp.append(0, others[: 0 if steady else 2])
        first = jnp.argmax(slots[:, None] == slots, axis=1) == jnp.arange(len(slots))
        z = tangent_only(jnp.where(first, self._compare(slots, steady), 0))
        return ranking._replace(z=ranking.z.at[slots].add(z))

    def _compare(self, slots: Array | None, steady: bool) -> Array:
        statistic, context = self.test.statistic, self.context
        if steady:
            context = statistic.steadied(context)
        return statistic.compare(context, *self._summarise(context, slots)[:2])


def objective_of(ranking: Ranking, statistic: AbstractStatistic, name: str) -> Float[Array, ""]:
    return ranking.gap() if name == "gap" else ranking.smoothed_rank(statistic.never_negative)
