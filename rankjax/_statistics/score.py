"""The likelihood score."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core import limits
from .._core.arrays import dot, positive_or, whitener
from .._core.parameters import Parameters
from .._simulators.simulations import Simulations, replace_failures
from .base import AbstractStatistic, Cost, Sizes
from .custom import call_traced

# Enough to know the information of a few parameters within about 10%.
_PILOT, _PILOT_PER_PARAMETER = 200, 10
_RIDGE = 1e-5

Context = tuple[Parameters, Float[Array, "p p"] | None]


class Score(AbstractStatistic):
    """The squared norm of the gradient s of `log_likelihood(theta, data_set)`.

    With `whiten`, it is sᵀ I⁻¹ s, where the information I is the mean of s sᵀ over independent
    simulations at theta. `whiten=False` is the papers' |s|², whose regions are larger and depend
    on the parameters' units. The likelihood may be wrong: that costs width, never coverage.

    >>> statistic = rj.Score(rj.models.Normal().log_likelihood)
    """

    log_likelihood: Callable[[PyTree, Array], Array]
    whiten: bool = eqx.field(default=True, static=True)

    @property
    def never_negative(self) -> bool:
        return True

    def check(self, sizes: Sizes) -> None:
        if self.whiten:
            limit, cure = limits.WHITENED_SCORE_PARAMETERS, "Use `whiten=False`, or `MMD`."
            limits.check_limit("The number of parameters", sizes.parameters, limit, cure)

    def cost(self, sizes: Sizes) -> Cost:
        pilot = max(_PILOT, _PILOT_PER_PARAMETER * sizes.parameters) * self.whiten
        return Cost(pilot, pilot, 4 * sizes.n * sizes.columns)

    def _score(self, theta: Parameters, data_set: Array) -> Float[Array, " p"]:
        def total(x: Array) -> Array:
            unpacked = theta.at(x).unpack()
            return call_traced("the log-likelihood", self.log_likelihood, unpacked, data_set).sum()

        value, score = jax.value_and_grad(total)(theta.vector())
        # Outside the support the gradient is often 0, which would look like a perfect fit.
        return jnp.where(jnp.isfinite(value), score, jnp.inf)

    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> Context:
        if theta.bounds is not None and theta.bounds.integers:
            raise ValueError(
                f"`Score` has no gradient in the integer parameter {min(theta.bounds.integers)!r}. "
                "Use the default statistic."
            )
        if not self.whiten:
            return theta, None
        scores = pilot.map(lambda seed, _: self._score(theta, pilot.draw(seed, theta)))
        scores = replace_failures(scores)
        scale = positive_or(jnp.abs(scores).mean(0), 1)
        information = dot((scores / scale).T, scores / scale) / len(scores)
        ridge = _RIDGE * positive_or(jnp.diag(information), 1)
        return theta, whitener(information + jnp.diag(ridge)) / scale

    def summarise(self, context: Context, key: PRNGKeyArray, data_set: Array) -> Float[Array, ""]:
        theta, white = context
        score = self._score(theta, data_set)
        finite = jnp.isfinite(score).all()
        score = jnp.where(finite, score, 0)
        score = score if white is None else dot(white, score)
        return jnp.where(finite, dot(score, score), jnp.inf)
