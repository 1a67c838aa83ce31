"""The reference variables of a statistic that has a score, for any number of aims.

Each is the score's distance, plus penalties on misfit and on a curve that fits better. Where there
is a network, the variable is the greater of that and the network's likelihood ratio, so that a
theta must satisfy both.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._learning.network import Network
from .._space.parameters import Parameters
from .base import Aim, Assessment, Forgiven, Guide, Opinion
from .rivals import Rivals, exchange_rate
from .split import Split


def all_gradients(
    aim: Aim | None, theta: Parameters, others: Float[Array, "aims p"]
) -> Float[Array, "tests p"]:
    """The test's own first. A row of zeros means no aim."""
    gradients = jnp.vstack([jnp.zeros(theta.size) if aim is None else aim(theta), others])
    return jnp.where(jnp.isfinite(gradients).all(1, keepdims=True), gradients, 0)


def assess_split(
    split: Split,
    rivals: Rivals,
    network: Network | None,
    theta: Parameters,
    usable: Bool[Array, " m"],
    gradients: Float[Array, "tests p"],
    forgiven: Forgiven,
    second: Split | None = None,
) -> Assessment:
    """A `second` score must be satisfied too, unless there is misfit that could part the two."""
    axes = jax.vmap(split.axis)(gradients)
    distances = jax.vmap(split.distance)(axes)
    is_observed = jnp.arange(len(usable)) == 0
    if second is not None:
        theirs = jax.vmap(lambda gradient: second.distance(second.axis(gradient)))(gradients)
        rates = jax.vmap(exchange_rate, (0, 0, None))(distances, theirs, usable)
        excused = is_observed & (forgiven.misfit > 0)
        distances = jnp.maximum(distances, jnp.where(excused, 0, rates[:, None] * theirs))
    outdone = rivals.excess(usable)
    penalties = split.penalty() + outdone
    # Forgiving lowers the observed variable alone, so that it can only add to the region.
    lowered = split.penalty(forgiven.misfit) + jnp.maximum(outdone - forgiven.outdone, 0)
    z = distances + jnp.where(is_observed, lowered, penalties)
    opinion = None
    if network is not None:
        x = theta.vector()
        directions = gradients * network.cube.slope(x)
        deviances = jax.vmap(lambda aim: rivals.deviances(network.cube.place(x), aim))(directions)
        rates = jax.vmap(exchange_rate, (0, 0, None))(distances + penalties, deviances, usable)
        z = jnp.maximum(z, rates[:, None] * (deviances - is_observed * forgiven.deviance))
        belief = jax.tree.map(lambda x: x[0], rivals.belief)
        opinion = Opinion(belief, network.cube, directions, rates, forgiven.deviance)
    guide = Guide(
        score=split.scores[0],
        factor=split.factor,
        axes=axes,
        weights=jax.vmap(split.observed_weights)(axes),
        leash=split.leash,
        misfit=split.misfit[0],
        allowance=split.allowance,
        outdone=outdone[0],
        penalty=lowered[0],
    )
    return Assessment(z, split.left_over(), guide, opinion)
