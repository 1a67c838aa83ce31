"""The likelihood score."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core import limits
from .._core.arrays import dot, positive_or, repeat_finite, whitener
from .._core.program import Program, trace_in_jax
from .._core.trees import replace
from .._data.data_set import Layout
from .._simulators.simulations import Simulations
from .._space.parameters import Parameters
from .base import AbstractStatistic, Cost, Sizes

# Enough to know the information of a few parameters within about 10%.
_PILOT = 200
_PILOT_PER_PARAMETER = 10
# Relative to the information's diagonal. It keeps an unidentified direction finite.
_INFORMATION_RIDGE = 1e-5
# A gradient holds about this many values for each cell.
_VALUES_PER_CELL = 4


class Prepared(NamedTuple):
    theta: Parameters
    white: Float[Array, "p p"] | None


class Score(AbstractStatistic):
    """The squared norm of the gradient s of `log_likelihood(theta, data_set)`.

    With `whiten`, it is sᵀ I⁻¹ s, where the information I is the mean of s sᵀ over independent
    simulations at theta. `whiten=False` is the papers' |s|², whose regions are larger and depend
    on the parameters' units. The likelihood may be wrong: that costs width, never coverage.

    >>> statistic = rj.Score(rj.models.Normal().log_likelihood)
    """

    log_likelihood: Callable[[PyTree, Any], Array]
    whiten: bool = eqx.field(default=True, static=True)
    # Once traced, this takes the likelihood's place.
    _score: Program | None = eqx.field(default=None, repr=False, kw_only=True)

    @property
    def never_negative(self) -> bool:
        return True

    def traced(self, theta: Parameters, layout: Layout) -> Self:
        if theta.bounds is not None and theta.bounds.integers:
            raise ValueError(
                f"`Score` has no gradient in the integer parameter {min(theta.bounds.integers)!r}. "
                "Use the default statistic."
            )

        def score(theta: Parameters, data_set: Array) -> Float[Array, " p"]:
            def total(x: Array) -> tuple[Array, Array]:
                terms = self.log_likelihood(theta.at(x).unpack(), layout.present(data_set))
                value = jnp.asarray(terms, float).sum()
                return value, value

            # In reverse mode, a hole's NaN would get through `jnp.nansum` into the gradient.
            differentiate = jax.grad if layout.missing is None else jax.jacfwd
            gradient, value = differentiate(total, has_aux=True)(theta.vector())
            # Outside the support the gradient is often 0, which would look like a perfect fit.
            return jnp.where(jnp.isfinite(value), gradient, jnp.inf)

        program = trace_in_jax("the log-likelihood", score, theta, layout.example())
        return replace(self, log_likelihood=None, _score=program)

    def check(self, sizes: Sizes) -> None:
        if self.whiten:
            limits.check_limit(
                "The number of parameters",
                sizes.parameters,
                limits.WHITENED_SCORE_PARAMETERS,
                "Use `whiten=False`, or `MMD`.",
            )

    def cost(self, sizes: Sizes) -> Cost:
        pilot = max(_PILOT, _PILOT_PER_PARAMETER * sizes.parameters) * self.whiten
        return Cost(pilot, pilot, _VALUES_PER_CELL * sizes.n * sizes.columns)

    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> Prepared:
        if not self.whiten:
            return Prepared(theta, None)
        scores = repeat_finite(
            pilot.map(lambda seed, _: self.score(theta, pilot.draw(seed, theta)))
        )
        scale = positive_or(jnp.abs(scores).mean(0), 1)
        information = dot((scores / scale).T, scores / scale) / len(scores)
        ridge = _INFORMATION_RIDGE * positive_or(jnp.diag(information), 1)
        return Prepared(theta, whitener(information + jnp.diag(ridge)) / scale)

    def score(self, theta: Parameters, data_set: Array) -> Float[Array, " p"]:
        assert self._score is not None
        return self._score(theta, data_set)

    def summarise(self, prepared: Prepared, key: PRNGKeyArray, data_set: Array) -> Float[Array, ""]:
        score = self.score(prepared.theta, data_set)
        finite = jnp.isfinite(score).all()
        score = jnp.where(finite, score, 0)
        score = score if prepared.white is None else dot(prepared.white, score)
        return jnp.where(finite, dot(score, score), jnp.inf)
