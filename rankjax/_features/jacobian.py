"""How the features' mean moves with theta, by central differences under common keys.

Autodiff would be silently zero through a count or `u < w`. No fixed step suits every model, so
each parameter's step is tuned until the whitened mean moves by about 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import positive_or, safe_sqrt
from .._simulators.simulations import Seed, Simulations
from .._space.parameters import Parameters

# The pilot is cut into blocks. Each tuning round uses one, and then all are used with that step.
BLOCKS = 8
_TUNING_ROUNDS = 4
_FIRST_STEP = 1e-3  # of the bounds' range
_MOST_GROWTH, _MOST_SHRINKAGE = 40.0, 2000.0  # in one round


class Stride(NamedTuple):
    """Where common keys leave much noise, as with counts, a step moves the mean by more than 1."""

    # It grows until the Jacobian's relative error is this, or the move is the longest.
    tolerated_noise: float = 0.12
    longest: float = 2.5


def simulations_needed(pilot: int, parameters: int) -> int:
    return 2 * parameters * pilot // BLOCKS * (BLOCKS + _TUNING_ROUNDS)


def _step_limits(theta: Parameters) -> tuple[Array, Array, Array]:
    """The first, the least and the greatest step."""
    x = theta.vector()
    least = 16 * jnp.finfo(x.dtype).eps * jnp.abs(x)
    unbounded = 10 * _FIRST_STEP * positive_or(jnp.abs(x), 1)
    if theta.bounds is None:
        return unbounded, least, jnp.full_like(x, jnp.inf)
    span = theta.bounds.high - theta.bounds.low
    first = jnp.where(jnp.isfinite(span), _FIRST_STEP * span, unbounded)
    # A positive parameter may be many orders of magnitude below its upper bound.
    first = jnp.where((theta.bounds.low >= 0) & (x > 0), jnp.minimum(first, 0.05 * x), first)
    return first, jnp.maximum(least, theta.bounds.step), jnp.asarray(span)


def jacobian(
    features: Callable[[Array], Array],
    pilot: Simulations,
    at_theta: Float[Array, "sets k"],
    theta: Parameters,
    values: int,
    stride: Stride = Stride(),  # noqa: B008
) -> Float[Array, "p k"]:
    """`features` is roughly whitened, NaN for a failed data set, and `at_theta` on the pilot."""
    x = theta.vector()
    size = len(pilot) // BLOCKS
    first, least, greatest = _step_limits(theta)

    def differences(block: Array, step: Array) -> tuple[Array, Array, Array]:
        points = x + jnp.stack([jnp.diag(step), -jnp.diag(step)])
        points = points if theta.bounds is None else theta.bounds.clip(points)
        offsets = jnp.diagonal(points - x, axis1=1, axis2=2)

        def one(seed: Seed, centre: Array) -> tuple[Array, Array, Array]:
            moved = jax.vmap(lambda point: features(pilot.draw(seed, theta.at(point))))(
                points.reshape(-1, len(x))
            ).reshape(2, len(x), -1)
            # Where one side fails, the difference is one-sided.
            finite = jnp.isfinite(moved).all(-1)
            moved = jnp.where(finite[..., None], moved, centre)
            usable = finite.all(0) | jnp.isfinite(centre).all()
            rise = jnp.where(usable[:, None], moved[0] - moved[1], 0)
            both = finite.all(0) & (offsets != 0).all(0)
            bend = jnp.where(both[:, None], jnp.nan_to_num(moved.mean(0) - centre), 0)
            return rise, bend, jnp.where(usable, jnp.abs(offsets * finite).sum(0), 0)

        members = block * size + jnp.arange(size)
        return pilot[members].map(one, at_theta[members], values=2 * len(x) * values)

    def run(step: Array, turn: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        block, tuning = turn
        rise, bend, span = differences(block, step)
        tuned = jnp.clip(
            step * _change(rise, bend, span, step, len(pilot), stride), least, greatest
        )
        return jnp.where(tuning, tuned, step), (rise.sum(0), span.sum(0))

    turns = jnp.arange(-_TUNING_ROUNDS, BLOCKS)
    _, (rises, spans) = jax.lax.scan(run, jnp.maximum(first, least), (turns % BLOCKS, turns < 0))
    return rises[_TUNING_ROUNDS:].sum(0) / positive_or(spans[_TUNING_ROUNDS:].sum(0), 1)[:, None]


def _mean_length(moves: Float[Array, "sets p k"]) -> tuple[Array, Array]:
    """The length of the mean, less what noise adds to it; and one set's squared noise."""
    noise = jnp.sum(moves.var(0), axis=-1) * len(moves) / max(len(moves) - 1, 1)
    squared = jnp.sum(moves.mean(0) ** 2, axis=-1)
    return safe_sqrt(jnp.maximum(squared - noise / len(moves), squared / 4)), noise


def _change(
    rise: Float[Array, "sets p k"],
    bend: Float[Array, "sets p k"],
    span: Float[Array, "sets p"],
    step: Array,
    pilot: int,
    stride: Stride,
) -> Float[Array, " p"]:
    """The factor that takes each step to its target."""
    distance, noise = _mean_length(rise * (step / positive_or(span.mean(0), 1))[:, None])
    # A step that clears a narrow peak on both sides shows no rise at all.
    distance = jnp.maximum(distance, _mean_length(bend)[0])
    target = jnp.clip(safe_sqrt(noise / pilot) / stride.tolerated_noise, 1, stride.longest)
    ratio = jnp.maximum(distance / target, 1 / _MOST_GROWTH)
    # Bounded features saturate, so a long move understates how much too long the step is.
    change = jnp.maximum(jax.lax.rsqrt(1 + (ratio / 4) ** 2) / ratio, 1 / _MOST_SHRINKAGE)
    return jnp.where(span.any(0), change, 1 / _MOST_GROWTH)
