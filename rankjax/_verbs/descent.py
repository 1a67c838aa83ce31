"""One step of any optax optimiser on the smoothed rank or the gap."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.arrays import dot, positive_or, stop_gradient, tangent_only
from .._core.parameters import Parameters
from .._statistics.simulated_score import SimulatedScore
from .._test.calls import replace
from .._test.evaluation import Evaluation, objective_of
from .._test.rank_test import RankTest
from .spsa import SPSA

Vector = Array | np.ndarray


class Frame(NamedTuple):
    """Unconstrained, well-scaled coordinates v around a point. Steps reflect off the bounds."""

    x: Vector
    v: Vector
    scale: Vector  # 0 for a parameter that is held
    below: Vector  # the room on the chart, as a negative step
    above: Vector
    log: Vector
    slope: Vector

    def position(self, v: Float[Array, " p"]) -> Float[Array, " p"]:
        d = self.scale * (v - self.v)
        d = jnp.where(d > self.above, jnp.maximum(2 * self.above - d, self.below), d)
        d = jnp.where(d < self.below, jnp.minimum(2 * self.below - d, self.above), d)
        return jnp.where(self.log, self.slope * jnp.expm1(jnp.where(self.log, d, 0)), d) + self.x


class Problem(eqx.Module):
    test: RankTest
    theta: Parameters
    objective: str
    spsa: SPSA | None
    network: bool
    fresh_keys: bool
    key: PRNGKeyArray

    def _value(self, test: RankTest, x: Float[Array, " p"]) -> Float[Array, ""]:
        statistic, theta = test.statistic, self.theta.at(x).clipped()
        if isinstance(statistic, SimulatedScore):
            # Its own Jacobian gives a gradient that is cheaper than autodiff, and sees counts.
            work = Evaluation(test, stop_gradient(theta))
            split = statistic.split(work.context, work.summaries, work.finite)
            slope = -2 * dot(split.scores[0], split.factor)
            ranking = work.ranking()
            ranking = ranking._replace(z=ranking.z.at[0].add(tangent_only(dot(slope, x))))
        elif self.spsa is None:
            ranking = Evaluation(test, theta).differentiable(self.objective, self.network)
        else:
            ranking = Evaluation(test, theta).ranking()
        value = objective_of(ranking, statistic, self.objective)
        # Else a theta where most simulations fail would look good.
        return value if self.objective == "gap" else value * test.m / ranking.size()

    def loss(self, frame: Frame, step: Array, free: PyTree) -> Float[Array, ""]:
        """asinh of the objective, which tames its growth far from the data."""
        test, v, key = self.test, Parameters.ravel(free), jax.random.fold_in(self.key, step)
        if self.fresh_keys:
            test = replace(test, key=key, _draws=None)

        def value(v: Array) -> Array:
            return jnp.arcsinh(jnp.minimum(self._value(test, frame.position(v)), 1e30))

        if self.spsa is None:
            return value(v)
        here, gradient = self.spsa.value_and_gradient(value, stop_gradient(v), key)
        return here + tangent_only(dot(gradient, v))


@eqx.filter_jit
def evaluate(
    problem: Problem, frame: Frame, step: Array, free: PyTree
) -> tuple[Float[Array, ""], PyTree, Float[Array, " p"]]:
    """The loss, its gradient and the position. No optimiser enters, so a new one reuses this."""
    value, gradient = jax.value_and_grad(functools.partial(problem.loss, frame, step))(free)
    gradient = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), gradient)
    return value, gradient, frame.position(Parameters.ravel(free))


@eqx.filter_jit
def update(
    optimizer: optax.GradientTransformationExtraArgs,
    problem: Problem,
    frame: Frame,
    step: Array,
    free: PyTree,
    state: Any,
    value: Array,
    gradient: PyTree,
) -> tuple[PyTree, Any]:
    # Only a line search keeps a value. For the others the gradient's length means nothing, as it
    # is set by how close the two neighbouring reference variables happen to be.
    if not optax.tree.get_all_with_path(state, "value"):
        largest = positive_or(jnp.abs(Parameters.ravel(gradient)).max(), 1)
        gradient = optax.tree.scale(1 / largest, gradient)
        gradient = optax.tree.scale(1 / positive_or(optax.tree.norm(gradient), 1), gradient)
    value_fn = functools.partial(problem.loss, frame, step)
    updates, state = optimizer.update(
        gradient, state, free, value=value, grad=gradient, value_fn=value_fn
    )
    return optax.apply_updates(free, updates), state
