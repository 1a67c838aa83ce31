"""How the features' mean moves with theta, by central differences under common keys.

Autodiff would be silently zero through a count or `u < w`. No fixed step suits every model, so
each parameter's step is tuned until the whitened mean moves by 1 or so. The pilot's data sets go
in pairs, of which one steps up and the other down. Each has its value at theta already, so that
gives two differences for the price of one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import dot, positive_or, safe_sqrt
from .._simulators.simulations import Seed, Simulations
from .._space.parameters import Parameters

# The pilot is cut into blocks, one for each round: so many, or more once they pass this size.
_BLOCKS = 8
_LARGE_BLOCK = 12
_MOST_BLOCKS = 24
# It takes two pairs to tell a move from noise.
LEAST_PILOT = 4
_LEAST_ROUNDS = 3
# The first rounds also tune the steps.
_MOST_TUNING_ROUNDS = 4
# Those count in full if their step was right to within the first factor, and not beyond the second.
_APT = (1.7, 3.0)
# The first step is this share of the bounds' range, unless that is so many times theta's size.
_FIRST_STEP = 1e-3
_LONGEST_FIRST_STEP = 100.0
# A positive parameter may be many orders of magnitude below its upper bound, so its first step is
# at most this share of its value.
_POSITIVE_FIRST_STEP = 0.05
# A step of fewer roundings than this would be mostly error.
_LEAST_ROUNDINGS = 16
# It is longer by this for each round that is left out, since in noise a step grows only slowly.
_HEAD_START = 3.0
# A difference that lasts this well is taken off whole, since a smooth simulator then has no noise.
_WHOLLY_LASTING = 0.8
# However long that makes it, a move must be so many times the noise in one block's mean. Noise
# would otherwise pass for a move, and keep the step short.
_CLEAR_OF_NOISE = 2.5
# In one round.
_MOST_GROWTH = 40.0
_MOST_SHRINKAGE = 2000.0


class Stride(NamedTuple):
    """How far a step moves the whitened mean: further where common keys leave much noise."""

    # The move grows until the Jacobian's relative error is this, or it is the longest.
    tolerated_noise: float = 0.12
    longest: float = 2.5
    shortest: float = 1.0
    # How many ways each data set steps. With 2 it is its own pair, which suits noisy differences.
    ways: int = 1


def _block_size(pilot: int) -> int:
    size = min(pilot // _BLOCKS, max(pilot // _MOST_BLOCKS, _LARGE_BLOCK))
    return max(size - size % 2, LEAST_PILOT)


def in_blocks(pilot: int) -> int:
    """The nearest size of pilot that is a whole number of blocks."""
    return _block_size(pilot) * max(round(pilot / _block_size(pilot)), 1)


def _rounds(pilot: int) -> int:
    """More than the blocks, since the first steps are seldom right."""
    blocks = pilot // _block_size(pilot)
    return max(blocks + max(blocks // _BLOCKS, 1), _LEAST_ROUNDS)


def simulations_needed(pilot: int, parameters: int, ways: int = 1) -> int:
    return ways * parameters * _block_size(pilot) * _rounds(pilot)


def _step_limits(theta: Parameters) -> tuple[Array, Array, Array]:
    """The first, the least and the greatest step."""
    x = theta.vector()
    least = _LEAST_ROUNDINGS * jnp.finfo(x.dtype).eps * jnp.abs(x)
    unbounded = 10 * _FIRST_STEP * positive_or(jnp.abs(x), 1)
    if theta.bounds is None:
        return unbounded, least, jnp.full_like(x, jnp.inf)
    span = theta.bounds.high - theta.bounds.low
    first = jnp.where(jnp.isfinite(span), _FIRST_STEP * span, unbounded)
    first = jnp.minimum(first, _LONGEST_FIRST_STEP * jnp.maximum(jnp.abs(x), 1))
    first = jnp.where(
        (theta.bounds.low >= 0) & (x > 0), jnp.minimum(first, _POSITIVE_FIRST_STEP * x), first
    )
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
    size = _block_size(len(pilot))
    first, least, greatest = _step_limits(theta)

    # Those that failed at theta go last, so that they do not spoil the others' pairs.
    order = jnp.argsort(~jnp.isfinite(at_theta).all(1), stable=True)

    def differences(block: Array, step: Array) -> tuple[Array, Array, Array]:
        points = x + jnp.stack([jnp.diag(step), -jnp.diag(step)])
        points = points if theta.bounds is None else theta.bounds.clip(points)

        def one(seed: Seed, points: Float[Array, "p p"]) -> Float[Array, "p k"]:
            return jax.vmap(lambda point: features(pilot.draw(seed, theta.at(point))))(points)

        members = jnp.repeat(order[block * size + jnp.arange(size)], stride.ways)
        pairs = len(members) // 2
        moved = pilot[members].map(one, jnp.tile(points, (pairs, 1, 1)), values=len(x) * values)
        offsets = jnp.diagonal(points - x, axis1=1, axis2=2)
        centres = at_theta[members].reshape(pairs, 2, 1, -1)
        return _differences(moved.reshape(pairs, 2, len(x), -1), centres, offsets)

    def run(step: Array, turn: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        block, tuning = turn
        rise, bend, span = differences(block, step)
        change = _change(rise, bend, span, step, len(pilot) * stride.ways // 2, stride)
        tuned = jnp.clip(step * change, least, greatest)
        # One weight serves all the parameters, so that nearly equal columns share their noise.
        error = jnp.abs(jnp.log(tuned / step)).max()
        aptness = jnp.clip((math.log(_APT[1]) - error) / math.log(_APT[1] / _APT[0]), 0, 1)
        weight = jnp.where(tuning, aptness, 1)
        return jnp.where(tuning, tuned, step), (weight * rise.sum(0), weight * span.sum(0))

    rounds = jnp.arange(_rounds(len(pilot)))
    tuning = min(len(rounds) - 1, _MOST_TUNING_ROUNDS)
    first = jnp.clip(first * _HEAD_START ** (_MOST_TUNING_ROUNDS - tuning), least, greatest)
    # If few data sets succeed at theta, they are in the first block, which comes again at the end.
    blocks = len(pilot) // size
    _, (rises, spans) = jax.lax.scan(run, first, (rounds % blocks, rounds < tuning))
    # Each block counts once, so that the result hardly depends on how good the first step was.
    return rises[-blocks:].sum(0) / positive_or(spans[-blocks:].sum(0), 1)[:, None]


def _differences(
    moved: Float[Array, "pairs 2 p k"],
    centres: Float[Array, "pairs 2 1 k"],
    offsets: Float[Array, "2 p"],
) -> tuple[Array, Array, Array]:
    """For each pair and parameter: the rise, the bend, and the distance that they are over."""
    usable = jnp.isfinite(centres).all((1, 3))[:, None]
    centres = jnp.where(usable[..., None], centres, 0)
    # Where one side fails, the difference is one-sided.
    finite = jnp.isfinite(moved).all(-1) & usable
    moved = jnp.where(finite[..., None], moved, centres)
    # A pair's own difference is taken off as far as it lasts. In a chaotic simulator it does not,
    # and taking it off would only add noise.
    before = centres[:, 0] - centres[:, 1]
    after = moved[:, 0] - moved[:, 1]
    centred = before - before.mean(0)
    lost = dot(before - after, centred.mT).sum((0, 2)) / positive_or(jnp.sum(centred**2), 1)
    lasting = jnp.clip((1 - lost) / _WHOLLY_LASTING, 0, 1)[:, None]
    both = finite.all(1) & (offsets != 0).all(0)
    bend = jnp.where(both[..., None], (moved - lasting * centres).mean(1), 0)
    return after - lasting * before, bend, jnp.abs(offsets * finite).sum(1)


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
    pairs: int,
    stride: Stride,
) -> Float[Array, " p"]:
    """The factor that takes each step to its target."""
    distance, noise = _mean_length(rise * (step / positive_or(span.mean(0), 1))[:, None])
    # A step that clears a narrow peak on both sides shows no rise at all.
    distance = jnp.maximum(distance, _mean_length(bend)[0])
    target = jnp.clip(
        safe_sqrt(noise / pairs) / stride.tolerated_noise, stride.shortest, stride.longest
    )
    target = jnp.maximum(target, _CLEAR_OF_NOISE * safe_sqrt(noise / len(rise)))
    ratio = jnp.maximum(distance / target, 1 / _MOST_GROWTH)
    # Bounded features saturate, so a long move understates how much too long the step is.
    change = jnp.maximum(jax.lax.rsqrt(1 + (ratio / 4) ** 2) / ratio, 1 / _MOST_SHRINKAGE)
    return jnp.where(span.any(0), change, 1 / _MOST_GROWTH)
