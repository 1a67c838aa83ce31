"""A test of one model's fit that also looks where its rivals say that it may fail.

A model's own features may be blind to what a rival explains: those of independent rows ignore
their order, and those of a regression ignore a covariate that it lacks. So what each model has
learned over its bounds gives further features, none of which depends on theta. Each set of them is
regressed on the score, over all m data sets, and what is left is summed over its first 1, 2, 4 and
so on. The variable is the most unusual of these sums and the model's own misfit, plus a share of
the score's distance, which keeps theta near the data.

A model with no free parameter is tested in this way too, with no rival and no score.
"""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from .._core.arrays import dot, positive_or, shared_quantile, sort, whitener
from .._core.ranks import TIE
from .._core.trees import replace
from .._data.data_set import Layout
from .._features.scales import drawn_in
from .._features.series import MOST_SEPARATE_COLUMNS, own_fit, shape
from .._features.structure import Structure, filled, seen_mean
from .._simulators.base import AbstractSimulator
from .._simulators.simulations import Simulations
from .._space.parameters import Parameters
from .base import AbstractStatistic, Cost, Sizes

# A sum or a distance is usual up to this quantile.
_USUAL_SHARE = 0.95
# Enough for one far-out sum to pass the highest ranks of all the others.
_BEYOND_WEIGHT = 2.0
# The weight of a usual distance; and the multiple of that beyond which it counts in earnest.
_DISTANCE_WEIGHT = 0.5
_LEASH = 1.8
_STRAY_WEIGHT = 2.0
# On standardised features. It mutes what the score has all but explained.
_RIDGE = 0.03
# Keeps the logarithm of a constant data set's spread finite.
_TINY = 1e-30
# Intermediate values for each cell.
_VALUES_PER_CELL = 24


class Outlook(eqx.Module):
    """What one model has learned to look for."""

    structure: Structure
    # Orthonormal directions in which its theta moves the centred cells.
    directions: Float[Any, "k cells"] | None

    def __call__(self, data_set: Array) -> list[Float[Array, " k"]]:
        structure = self.structure
        cells = structure.arrange(data_set)
        aspects = [own_fit(cells, structure).pattern] if structure.lags else []
        mean = seen_mean(cells, 1)
        centred = filled(cells, mean) - mean
        if self.directions is not None:
            along = dot(self.directions, centred.ravel())
            centred -= dot(along, self.directions).reshape(centred.shape)
            aspects.append(along * jax.lax.rsqrt(jnp.mean(centred**2) + _TINY))
        for grouping in structure.groupings:
            between = jnp.mean(grouping.means(centred) ** 2) + _TINY
            aspects.append(jnp.log(between / (jnp.mean(centred**2) + _TINY))[None])
        return aspects


def _marginal(data_set: Array) -> list[Float[Array, " k"]]:
    """The first columns' means; and their spreads and shapes."""
    columns = data_set.reshape(len(data_set), -1).T[:MOST_SEPARATE_COLUMNS]
    means = seen_mean(columns, 1)
    centred = filled(columns, means) - means
    spreads = jnp.abs(centred).mean(1, keepdims=True) + _TINY
    shapes = jax.vmap(shape)(centred / spreads)
    return [means.ravel(), jnp.hstack([jnp.log(spreads), shapes]).T.ravel()]


def _surprise(z: Float[Array, " m"], usable: Bool[Array, " m"]) -> Float[Array, " m"]:
    """Minus the log of each one's p-value among the m. Sums with long tails then drown no other.

    That stops at log m, so the distance beyond the usual is added, which a small m needs.
    """
    usable &= ~jnp.isnan(z)
    ordered = sort(jnp.where(usable, z, -jnp.inf))
    at_least = len(z) - jnp.searchsorted(ordered, z * (1 - TIE * jnp.sign(z)))
    middle = shared_quantile(z, usable, 0.5)
    scaled = (z - middle) / positive_or(shared_quantile(z, usable, _USUAL_SHARE) - middle, 1)
    beyond = _BEYOND_WEIGHT * jnp.log(jnp.maximum(scaled, 1))
    return jnp.log(usable.sum() / jnp.maximum(at_least, 1)) + beyond


def _sums(
    features: Float[Array, "m k"], scores: Float[Array, "m p"], usable: Bool[Array, " m"]
) -> Float[Array, "sums m"]:
    """The squared lengths of the first few features, given the score."""
    weights = (usable / jnp.maximum(usable.sum(), 1))[:, None]
    x = jnp.where(usable[:, None], jnp.nan_to_num(jnp.hstack([scores, features])), 0)
    x -= jnp.sum(weights * x, axis=0)
    x = drawn_in(x / positive_or(jnp.sum(weights * jnp.abs(x), axis=0), 1))
    x -= jnp.sum(weights * x, axis=0)
    m, p = scores.shape
    k = features.shape[1]
    # With few data sets the correlations are mostly noise.
    ridges = np.where(np.arange(p + k) < p, _RIDGE**2, _RIDGE) + (p + k) / m / 2
    # The whitener is triangular, so each feature is taken given those before it.
    white = dot(x, whitener(dot((weights * x).T, x) + jnp.diag(ridges)).T)[:, p:]
    counts = np.unique(np.minimum(2 ** np.arange(k.bit_length() + 1), k))
    return dot((np.arange(k) < counts[:, None]).astype(x.dtype), (white**2).T)


class Contest(AbstractStatistic):
    own: AbstractStatistic
    outlooks: list[Outlook]

    def traced(self, theta: Parameters, layout: Layout) -> Self:
        return replace(self, own=self.own.traced(theta, layout))

    def informed(self, simulator: AbstractSimulator, layout: Layout, theta: Parameters) -> Self:
        own = self.own.informed(simulator, layout, theta)
        structure = own.knowledge.structure
        return type(self)(own, [] if structure is None else [Outlook(structure, None)])

    @property
    def separable(self) -> bool:
        return False

    def check(self, sizes: Sizes) -> None:
        self.own.check(sizes)

    def cost(self, sizes: Sizes) -> Cost:
        cost = self.own.cost(sizes)
        return cost._replace(values=cost.values + _VALUES_PER_CELL * sizes.n * sizes.columns)

    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> PyTree:
        return self.own.prepare(pilot, theta, sizes), jnp.zeros((0, theta.size))

    def summarise(self, prepared: Any, key: PRNGKeyArray, data_set: Array) -> PyTree:
        aspects = [aspect for outlook in self.outlooks for aspect in outlook(data_set)]
        return self.own.summarise(prepared[0], key, data_set), [*_marginal(data_set), *aspects]

    def compare(
        self, prepared: Any, summaries: Any, usable: Bool[Array, " m"]
    ) -> Float[Array, " m"]:
        (own, no_aims), (own_summaries, aspects) = prepared, summaries
        assessment = self.own.assess(own, own_summaries, usable, no_aims)
        scores = jnp.zeros((len(usable), 0))
        held = 0
        if assessment.scores is not None:
            scores, distances, _ = assessment.scores
            distances /= positive_or(shared_quantile(distances, usable, _USUAL_SHARE), 1)
            held = _DISTANCE_WEIGHT * distances + _STRAY_WEIGHT * jnp.maximum(distances - _LEASH, 0)
        sums = jnp.vstack([assessment.misfit, *(_sums(x, scores, usable) for x in aspects)])
        return jax.vmap(_surprise, (0, None))(sums, usable).max(0) + held
