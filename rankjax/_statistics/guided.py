"""The reference variables of a statistic that has a score, for any number of aims.

Each is the score's distance, plus penalties on misfit and on a curve that fits better. Where there
is a network, the variable is the greater of that and the network's likelihood ratio, so that a
theta must satisfy both.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._learning.network import Network
from .._space.parameters import Parameters
from .base import AbstractStatistic, Aim, Assessment, Guide, Opinion, Scores
from .rivals import Rivals, exchange_rate
from .split import Split


def all_gradients(
    aim: Aim | None, theta: Parameters, others: Float[Array, "aims p"]
) -> Float[Array, "tests p"]:
    """The test's own first. A row of zeros means no aim."""
    gradients = jnp.vstack([jnp.zeros(theta.size) if aim is None else aim(theta), others])
    return jnp.where(jnp.isfinite(gradients).all(1, keepdims=True), gradients, 0)


def own_variables(
    statistic: AbstractStatistic, prepared: Any, summaries: Any, usable: Bool[Array, " m"]
) -> Float[Array, " m"]:
    """Those of the test itself, with no other aims."""
    no_aims = jnp.zeros((0, prepared.theta.size))
    return statistic.assess(prepared, summaries, usable, no_aims).reference_variables[0]


def assess_split(
    split: Split,
    rivals: Rivals,
    network: Network | None,
    theta: Parameters,
    usable: Bool[Array, " m"],
    gradients: Float[Array, "tests p"],
    second: Split | None = None,
) -> Assessment:
    """A `second` score must be satisfied too."""
    axes = jax.vmap(split.axis)(gradients)
    own = theirs = jax.vmap(split.distance)(axes)
    if second is not None:
        theirs = jax.vmap(lambda gradient: second.distance(second.axis(gradient)))(gradients)
        theirs *= jax.vmap(exchange_rate, (0, 0, None))(own, theirs, usable)[:, None]
    outdone = rivals.excess(usable)
    z = jnp.maximum(own, theirs) + split.penalty() + jnp.maximum(outdone, 0)
    opinion = None
    if network is not None:
        x = theta.vector()
        directions = gradients * network.cube.slope(x)
        deviances = jax.vmap(lambda aim: rivals.deviances(network.cube.place(x), aim))(directions)
        rates = jax.vmap(exchange_rate, (0, 0, None))(z, deviances, usable)
        z = jnp.maximum(z, rates[:, None] * deviances)
        belief = jax.tree.map(lambda x: x[0], rivals.belief)
        opinion = Opinion(belief, network.cube, directions, rates)
    guide = Guide(
        score=split.scores[0],
        factor=split.factor,
        axes=axes,
        weights=jax.vmap(split.observed_weights)(axes),
        leash=split.leash,
        misfit=split.misfit[0],
        allowance=split.allowance,
        outdone=outdone[0],
        distances=jnp.stack([own[:, 0], theirs[:, 0]]),
    )
    scores = Scores(split.scores, own[0], split.nuisance_weight)
    return Assessment(z, split.left_over(), guide, opinion, scores)
