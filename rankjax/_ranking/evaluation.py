"""The work behind one rank: the one place where the m data sets are stacked and treated alike."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.arrays import sort, stop_gradient, tangent_only
from .._core.ranks import Ranking, merge_ties
from .._simulators.simulations import Seed
from .._space.parameters import Parameters
from .._statistics.base import AbstractStatistic, Assessment
from .dealing import Pool
from .ranker import Ranker

# The data count as discrete if more than this share of the data sets repeat a largest value.
_DISCRETE_SHARE = 0.25
# Variables then tie within the machine's epsilon to this power: about half of their digits.
_TIE_EXPONENT = 0.55


class Evaluation:
    """The work behind one rank, under a trace. `spread` shares it among the devices."""

    def __init__(self, ranker: Ranker, theta: Parameters, spread: bool = True) -> None:
        self.ranker = ranker
        self.statistic = ranker.statistic
        self.inside = theta.inside()
        self.theta = theta.clipped()
        self.draws = ranker.draws()
        self.simulations = ranker.simulations(self.draws.seeds)
        pilot = ranker.simulations(self.draws.pilot_seeds)
        self.prepared = self.statistic.prepare(pilot, self.theta, ranker.sizes)
        self.observed = ranker.data.values
        self.pool = None
        if ranker.pool:
            simulated = self.simulations[: ranker.pool].stack(self.theta)
            self.pool = Pool.of(ranker.key, self.observed, simulated, ranker.data.layout)
            self.observed = self.pool.sets[0]
        self.summaries, self.usable, largest = self._summarise(self.prepared, None, spread)
        # Discrete data tie, and rounding in a sum must not decide how.
        discrete = jnp.mean(jnp.diff(sort(largest)) == 0) > _DISCRETE_SHARE
        self.tolerance = discrete * jnp.finfo(largest.dtype).eps ** _TIE_EXPONENT

    def _summarise(
        self, prepared: PyTree, slots: Array | None, spread: bool = False
    ) -> tuple[PyTree, Array, Array]:
        """Applies one function to the observed data set, in slot 0, and to the simulated ones."""
        ranker = self.ranker
        layout = ranker.data.layout

        def one(seed: Seed, extra: tuple[Array, PRNGKeyArray]) -> tuple[PyTree, Array, Array]:
            slot, key = extra
            pool = self.pool
            simulated = pool.deal(key) if pool else self.simulations.draw(seed, self.theta)
            data_set = jnp.where(slot == 0, self.observed, simulated)
            usable = layout.usable(data_set)
            data_set = jnp.where(usable, data_set, 0)
            largest = jnp.abs(layout.filled(data_set, 0)).max()
            return self.statistic.summarise(prepared, key, data_set), usable, largest

        chosen = slice(ranker.m) if slots is None else slots
        extras = (jnp.arange(ranker.m)[chosen], self.draws.statistic_keys[chosen])
        values = self.statistic.cost(ranker.sizes).values
        return self.simulations[chosen].map(one, extras, values=values, spread=spread)

    def assess(self, gradients: Float[Array, "aims p"]) -> Assessment:
        return self.statistic.assess(self.prepared, self.summaries, self.usable, gradients)

    def ranking(self, z: Float[Array, " m"] | None = None) -> Ranking:
        """Of the test's own reference variables, or of others made from the same summaries."""
        if z is None:
            z = self.statistic.compare(self.prepared, self.summaries, self.usable)
        z = jnp.where(self.usable, jnp.where(jnp.isnan(z), jnp.inf, z), jnp.nan)
        z = z.at[0].set(jnp.where(self.inside, z[0], jnp.nan))
        # XLA may recompute z for each use and round each copy differently, which would split ties.
        merged = merge_ties(jax.lax.optimization_barrier(z), self.tolerance)
        return Ranking(jax.lax.optimization_barrier(merged), self.draws.priority)

    def differentiable(self, name: str, steady: bool = False) -> Ranking:
        """The ranking, with derivatives only for the two or three variables that `name` uses.

        `steady` keeps the observed one's alone and holds the kernel still. A network would
        otherwise learn to move the bandwidth and the yardstick, not to fit.
        """
        ranking = self.ranking()
        if not self.statistic.separable:
            moving = (jnp.arange(self.ranker.m) == 0) | (not steady)
            z = self.ranking(self._compare(None, steady)).z if steady else ranking.z
            return ranking._replace(z=jnp.where(moving, z, stop_gradient(z)))
        ranking = stop_gradient(ranking)
        others = ranking.lowest()[None] if name == "gap" else ranking.neighbours()
        slots = jnp.append(0, others[: 0 if steady else 2])
        first = jnp.argmax(slots[:, None] == slots, axis=1) == jnp.arange(len(slots))
        z = tangent_only(jnp.where(first, self._compare(slots, steady), 0))
        return ranking._replace(z=ranking.z.at[slots].add(z))

    def _compare(self, slots: Array | None, steady: bool) -> Array:
        prepared = self.statistic.steadied(self.prepared) if steady else self.prepared
        return self.statistic.compare(prepared, *self._summarise(prepared, slots)[:2])


def objective_of(ranking: Ranking, statistic: AbstractStatistic, name: str) -> Float[Array, ""]:
    return ranking.gap() if name == "gap" else ranking.smoothed_rank(statistic.never_negative)
