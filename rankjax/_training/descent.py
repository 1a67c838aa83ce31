"""One step of any optax optimiser on the smoothed rank or the gap."""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from .._core import keys
from .._core.arrays import dot, positive_or, stop_gradient, tangent_only
from .._ranking.evaluation import Evaluation, objective_of
from .._ranking.ranker import Ranker
from .._space.parameters import Parameters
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
    ranker: Ranker
    theta: Parameters
    objective: str
    spsa: SPSA | None
    network: bool
    fresh_keys: bool
    rules: Hashable  # see `derivative_rules`

    def _value(self, ranker: Ranker, x: Float[Array, " p"]) -> Float[Array, ""]:
        statistic = ranker.statistic
        theta = self.theta.at(x).clipped()
        if statistic.guided:
            # Its own Jacobian gives a gradient that is cheaper than autodiff, and sees counts.
            work = Evaluation(ranker, stop_gradient(theta))
            z, _, guide, *_ = work.assess(jnp.zeros((0, len(x))))
            assert guide is not None
            slope = -2 * dot(guide.score, guide.factor)
            ranking = work.ranking(z[0])
            ranking = ranking._replace(z=ranking.z.at[0].add(tangent_only(dot(slope, x))))
        elif self.spsa is None:
            ranking = Evaluation(ranker, theta).differentiable(self.objective, self.network)
        else:
            ranking = Evaluation(ranker, theta).ranking()
        value = objective_of(ranking, statistic, self.objective)
        # Else a theta where most simulations fail would look good.
        return value if self.objective == "gap" else value * ranker.m / ranking.size()

    def loss(self, frame: Frame, step: Array, free: PyTree) -> Float[Array, ""]:
        """asinh of the objective, which tames its growth far from the data."""
        v = Parameters.ravel(free)
        key = jax.random.fold_in(keys.stream(self.ranker.key, keys.Stream.OPTIMISER), step)
        ranker = self.ranker.varied(key=key) if self.fresh_keys else self.ranker

        def value(v: Array) -> Array:
            return jnp.arcsinh(jnp.minimum(self._value(ranker, frame.position(v)), 1e30))

        if self.spsa is None:
            return value(v)
        here, gradient = self.spsa.value_and_gradient(value, stop_gradient(v), key)
        return here + tangent_only(dot(gradient, v))


def evaluate(
    problem: Problem, frame: Frame, step: Array, free: PyTree
) -> tuple[Float[Array, ""], PyTree, Float[Array, " p"]]:
    """The loss, its gradient and the position. No optimiser enters, so a new one reuses this."""
    value, gradient = jax.value_and_grad(functools.partial(problem.loss, frame, step))(free)
    gradient = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), gradient)
    return value, gradient, frame.position(Parameters.ravel(free))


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
