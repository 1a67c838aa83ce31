"""The rank test: the one place where the m data sets are stacked and treated alike."""

import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from ._core import keys, limits
from ._core.arrays import sort, stop_gradient, tangent_only
from ._core.bounds import Bounds, BoundsLike
from ._core.captured import fingerprint
from ._core.data import as_data
from ._core.parameters import Parameters
from ._core.quantity import Of, Quantity
from ._core.ranks import Band, Ranking, merge_ties
from ._simulators.from_numpy import run_guarded
from ._simulators.program import Program, Simulator
from ._simulators.simulations import Seed, Simulations
from ._statistics.base import AbstractStatistic, Sizes
from ._statistics.simulated_score import SimulatedScore

# Noise is kept between thetas up to this many values.
_MOST_KEPT_NOISE = 2**25
# Compilation is most of a first answer. On JAX 0.10 these halve it for CPU, at no cost in run time.
_QUICK_COMPILE = (
    {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
    if jax.__version_info__ < (0, 11)
    else None
)


class Draws(NamedTuple):
    """Everything random in a test. None of it depends on theta."""

    seeds: Seed  # of the m data sets, and then of the pilot
    statistic_keys: PRNGKeyArray
    priority: Int[Array, " m"]


class RankTest(eqx.Module):
    """Ranks the observed data among m - 1 data sets simulated at theta with fixed keys.

    At the true theta the rank is uniform on 1, ..., m, over the data and the key, for any n. That
    assumes only that the simulator and the statistic were chosen without these data.

    Args:
        simulate: `simulate(key, theta, n)` returns one data set, shaped like `data`.
        data: Any array-like, rows first.
        bounds: A dict of name to `(low, high)`, or to a `range`. The rank is m outside them.
        key: An int or a JAX key.
        statistic: `SimulatedScore()` by default, with the simulator's `lags` if it has any.
        m: The number of data sets: by default 1,000 for `SimulatedScore`, and otherwise 200.

    Every method works under `jit` and `vmap`; `smoothed_rank` and `gap` also under `grad`.

    >>> test = rj.RankTest(rj.models.Exponential(), [0.3, 1.2, 0.4, 0.1, 0.7], key=0)
    >>> bool(test.accepts({"rate": 2.0})), bool(test.accepts({"rate": 20.0}))
    (True, False)
    """

    simulate: Simulator
    data: Float[Array, "n *row"]
    bounds: Bounds | None
    key: PRNGKeyArray
    statistic: AbstractStatistic
    m: int = eqx.field(static=True)
    _draws: Draws | None = eqx.field(repr=False)
    _captured: str = eqx.field(static=True, repr=False)

    def __init__(
        self,
        simulate: Simulator,
        data: Any,
        bounds: BoundsLike | None = None,
        *,
        key: keys.KeyLike,
        statistic: AbstractStatistic | None = None,
        m: int | None = None,
    ) -> None:
        if isinstance(simulate, type) or not callable(simulate):
            raise TypeError(
                f"`simulate` must be a function `simulate(key, theta, n)`, or a model such as "
                f"`rj.models.Normal()`, not {simulate!r}."
            )
        if statistic is None:
            statistic = SimulatedScore(lags=getattr(simulate, "lags", 0))
        if not isinstance(statistic, AbstractStatistic):
            raise TypeError(
                f"`statistic` must be one such as `rj.MMD()`, not {statistic!r}. "
                "Wrap your own function in `rj.Statistic`."
            )
        self._captured = fingerprint((simulate, statistic))
        if not isinstance(simulate, Hashable):  # such as a plain dataclass; `jit` needs a hash
            simulate = functools.partial(simulate)
        self.simulate, self.data, self.statistic = simulate, as_data(data), statistic
        self.bounds = bounds if bounds is None or isinstance(bounds, Bounds) else Bounds(bounds)
        self.key, self._draws = keys.as_key(key), None
        self.m = limits.check_count("m", statistic.default_m if m is None else m, 2)
        limits.check_limit("m", self.m, limits.DATA_SETS, "A few thousand is ample.")

    def reference_variables(self, theta: PyTree) -> Float[Array, " m"]:
        """The observed data set's first. NaN marks a data set that is not finite."""
        return self._ask("z", theta)

    def rank(self, theta: PyTree) -> Int[Array, ""]:
        """1 + the number of smaller reference variables, with ties broken at random."""
        return self._ask("rank", theta)

    def failures(self, theta: PyTree) -> Int[Array, ""]:
        """How many simulated data sets are not finite. The rank is among the others."""
        return self._ask("failures", theta)

    def p_value(self, theta: PyTree) -> Float[Array, ""]:
        """(m - rank + 1) / m, where m counts the finite data sets."""
        return self._ask("p_value", theta)

    def accepts(
        self, theta: PyTree, level: float = 0.95, *, ranks: tuple[int, int] | None = None
    ) -> Bool[Array, ""]:
        """Whether rank <= ceil(level m) or, given `ranks=(p, q)`, whether p <= rank <= q."""
        band = Band.of(self.m, level, ranks)
        return _accepts(ranking_at(self, theta), band)

    def smoothed_rank(self, theta: PyTree) -> Float[Array, ""]:
        """In [rank - 1, rank] below rank m and at least m - 1 there, and continuous in theta."""
        return run(self, objective, self.parameters(theta), "smoothed_rank")

    def gap(self, theta: PyTree) -> Float[Array, ""]:
        """The observed reference variable, minus the smallest simulated one."""
        return run(self, objective, self.parameters(theta), "gap")

    def aimed(self, of: Of) -> "RankTest":
        """The test that `interval` inverts for a parameter's name, or a function of theta."""
        quantity = Quantity(of)
        if self.bounds is not None:
            quantity.index(self.parameters(self.bounds.example()))
        if not isinstance(self.statistic, SimulatedScore):
            return self
        return replace(self, statistic=self.statistic.aimed(quantity))

    def parameters(self, theta: PyTree) -> Parameters:
        return Parameters.of(theta, self.bounds)

    def _ask(self, name: str, theta: PyTree) -> Any:
        return run(self, _answers, self.parameters(theta))[name]


def ranking_at(test: RankTest, theta: PyTree) -> Ranking:
    return test._ask("ranking", theta)


def replace(test: RankTest, **changes: Any) -> RankTest:
    """A copy with other fields, which are taken as already checked."""
    changed = copy.copy(test)
    for name, value in changes.items():
        object.__setattr__(changed, name, value)
    return changed


def run(test: RankTest, compiled: Callable, *args: Any) -> Any:
    """`compiled(test, *args)`, with a NumPy simulator's exceptions intact."""
    return run_guarded(test.simulate, compiled, test, *args)


def bind(fn: Callable, test: RankTest, *fixed: Any) -> Callable:
    """`fn(test, *fixed, *arrays)`, compiled, for a loop that passes and gets NumPy arrays.

    The fixed arguments are flattened and sent to the device once, not at every call.
    """
    arrays, static = eqx.partition((test, *fixed), eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)
    constants, skeleton = jax.tree.flatten(static)
    leaves, recipe = jax.device_put(leaves), (fn, structure, tuple(constants), skeleton)
    return lambda *args: jax.tree.map(
        np.asarray, run_guarded(test.simulate, _call_bound, recipe, leaves, args)
    )


@functools.partial(jax.jit, static_argnums=0, compiler_options=_QUICK_COMPILE)
def _call_bound(recipe: tuple, leaves: list[Array], args: tuple) -> Any:
    fn, structure, constants, skeleton = recipe
    return fn(*eqx.combine(structure.unflatten(leaves), skeleton.unflatten(constants)), *args)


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
        return Ranking(merge_ties(z, self.tolerance), self.draws.priority)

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


@eqx.filter_jit
def objective(test: RankTest, theta: Parameters, name: str) -> Float[Array, ""]:
    return objective_of(Evaluation(test, theta).differentiable(name), test.statistic, name)


@eqx.filter_jit
def _answers(test: RankTest, theta: Parameters) -> dict[str, Any]:
    """All at once, so that the methods share one compilation."""
    ranking = Evaluation(test, theta).ranking()
    return {
        "ranking": ranking,
        "z": ranking.z,
        "rank": ranking.rank(),
        "failures": ranking.failures(),
        "p_value": ranking.p_value(),
    }


_accepts = jax.jit(Ranking.accepts)
