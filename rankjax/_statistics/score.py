"""The likelihood score."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from .._core import limits
from .._core.arrays import dot, positive_or, repeat_finite, whitener
from .._core.program import Program, trace_in_jax
from .._core.trees import replace
from .._data.data_set import Layout
from .._features.jacobian import jacobian, simulations_needed
from .._features.plans import unless_failed
from .._learning.learned import Learned
from .._simulators.base import AbstractSimulator
from .._simulators.simulations import Simulations
from .._space.parameters import Parameters
from . import simulated_score
from .base import AbstractStatistic, Aim, Assessment, Cost, Sizes
from .guided import all_gradients, assess_split, own_variables
from .simulated_score import SimulatedScore, Summary
from .split import Split

# Enough to know the information of a few parameters within about 10%.
_PILOT = 200
_PILOT_PER_PARAMETER = 10
# Of those, so many give the Jacobian, which is the information only if the likelihood is right;
# and they set up the default's features.
_SMALL_PILOT = 32
# Relative to the information's diagonal. It keeps an unidentified direction finite.
_INFORMATION_RIDGE = 1e-5
# A gradient holds about this many values for each cell.
_VALUES_PER_CELL = 4


class Prepared(NamedTuple):
    theta: Parameters
    white: Float[Array, "p p"] | None = None
    # Of the whitened score.
    jacobian: Float[Array, "p p"] | None = None
    default: simulated_score.Prepared | None = None


class Scored(NamedTuple):
    score: Float[Array, " p"]
    default: Summary


class Score(AbstractStatistic):
    """The squared norm of the gradient s of `log_likelihood(theta, data_set)`.

    With `whiten`, it is sᵀ I⁻¹ s, where the information I is the mean of s sᵀ over independent
    simulations at theta. It is then aimed as the default statistic is, and takes from that what
    rejects the score's far-off roots. `whiten=False` is the papers' |s|², whose regions are larger
    and depend on the parameters' units. The likelihood may be wrong: that costs width, never
    coverage.

    >>> statistic = rj.Score(rj.models.Normal().log_likelihood)
    """

    log_likelihood: Callable[[PyTree, Any], Array]
    whiten: bool = eqx.field(default=True, static=True)
    # Once traced, this takes the likelihood's place.
    _score: Program | None = eqx.field(default=None, repr=False, kw_only=True)
    # It holds the aim and all that is learned. Tracing drops it where it does not suit the problem.
    _default: SimulatedScore | None = eqx.field(
        default_factory=lambda: SimulatedScore(pilot=_SMALL_PILOT), repr=False, kw_only=True
    )

    @property
    def guided(self) -> bool:
        return self.whiten and self._default is not None

    @property
    def never_negative(self) -> bool:
        return True

    @property
    def separable(self) -> bool:
        return not self.guided

    @property
    def knowledge(self) -> Learned:
        return self._default.knowledge if self._default else Learned()

    @property
    def lags_seen(self) -> int:
        return self._default.lags_seen if self._default else 0

    def _with_default(self, change: Callable[[SimulatedScore], SimulatedScore]) -> Self:
        return replace(self, _default=self._default and change(self._default))

    def aimed(self, aim: Aim) -> Self:
        return self._with_default(lambda default: default.aimed(aim))

    def with_allowance(self, simulations: float) -> Self:
        return self._with_default(lambda default: default.with_allowance(simulations))

    def informed(self, simulator: AbstractSimulator, layout: Layout, theta: Parameters) -> Self:
        return self._with_default(lambda default: default.informed(simulator, layout, theta))

    def without_parameters(self) -> AbstractStatistic:
        raise ValueError("`Score` needs a free parameter. Use the default statistic.")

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
        default = self._default if self.whiten else None
        is_network = theta.size > limits.search_parameters(theta.bounds is not None)
        if default and not is_network and default.suits(Sizes.of(layout, theta.size, 0)):
            default = default.traced(theta, layout)
        else:
            default = None
        return replace(self, log_likelihood=None, _score=program, _default=default)

    def check(self, sizes: Sizes) -> None:
        if self.whiten:
            limits.check_limit(
                "The number of parameters",
                sizes.parameters,
                limits.WHITENED_SCORE_PARAMETERS,
                "Use `whiten=False`, or `MMD`.",
            )

    def cost(self, sizes: Sizes) -> Cost:
        least = _SMALL_PILOT if sizes.dealt else _PILOT
        pilot = max(least, _PILOT_PER_PARAMETER * sizes.parameters) * self.whiten
        values = _VALUES_PER_CELL * sizes.n * sizes.columns
        if not (self.guided and self._default):
            return Cost(pilot, pilot, values)
        default = self._default.cost(sizes)
        # The default's Jacobian is taken only where its own score is used. Ours costs as much.
        differences = simulations_needed(_SMALL_PILOT, sizes.parameters) * self._default.pivotal
        simulations = pilot + default.simulations + differences
        return Cost(max(pilot, default.seeds), simulations, values + default.values)

    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> Prepared:
        if not self.whiten:
            return Prepared(theta)
        scores = pilot.map(lambda seed, _: self.score(theta, pilot.draw(seed, theta)))
        usable = repeat_finite(scores)
        scale = positive_or(jnp.abs(usable).mean(0), 1)
        information = dot((usable / scale).T, usable / scale) / len(usable)
        ridge = _INFORMATION_RIDGE * positive_or(jnp.diag(information), 1)
        white = whitener(information + jnp.diag(ridge)) / scale
        if self._default is None:
            return Prepared(theta, white)
        whitened = unless_failed(lambda data_set: dot(white, self.score(theta, data_set)), pilot)
        at_theta = dot(scores[:_SMALL_PILOT], white.T)
        values = _VALUES_PER_CELL * sizes.n * sizes.columns
        slopes = jacobian(whitened, pilot[:_SMALL_PILOT], at_theta, theta, values)
        return Prepared(theta, white, slopes, self._default.prepare(pilot, theta, sizes))

    def score(self, theta: Parameters, data_set: Array) -> Float[Array, " p"]:
        assert self._score is not None
        return self._score(theta, data_set)

    def summarise(
        self, prepared: Prepared, key: PRNGKeyArray, data_set: Array
    ) -> Float[Array, ""] | Scored:
        score = self.score(prepared.theta, data_set)
        finite = jnp.isfinite(score).all()
        score = jnp.where(finite, score, 0)
        score = score if prepared.white is None else dot(prepared.white, score)
        if self._default is None or prepared.default is None:
            return jnp.where(finite, dot(score, score), jnp.inf)
        default = self._default.summarise(prepared.default, key, data_set)
        return Scored(jnp.where(finite, score, jnp.inf), default)

    def compare(
        self, prepared: Prepared, summaries: Any, usable: Bool[Array, " m"]
    ) -> Float[Array, " m"]:
        if self._default is None:
            return summaries
        return own_variables(self, prepared, summaries, usable)

    def assess(
        self,
        prepared: Prepared,
        summaries: Any,
        usable: Bool[Array, " m"],
        gradients: Float[Array, "aims p"],
    ) -> Assessment:
        default = self._default
        if default is None or prepared.default is None or prepared.jacobian is None:
            return super().assess(prepared, summaries, usable, gradients)
        m = len(usable)
        finite = usable & jnp.isfinite(summaries.score).all(1)
        scores = jnp.where(finite[:, None], summaries.score, 0)
        pool = default.whitened(prepared.default.adapted, summaries.default, usable)
        # All the features' distance, less what the score accounts for.
        misfit = jnp.maximum(jnp.sum(pool.r[:m] ** 2, axis=1) - jnp.sum(scores**2, axis=1), 0)
        weights = pool.weights[:m] * finite
        split = Split.of(
            scores,
            weights,
            prepared.jacobian,
            m,
            skewed=True,
            pivotal=False,
            long_tailed=True,
            misfit=misfit,
        )
        split = split.without(~(finite & pool.usable[:m]))
        gradients = all_gradients(default.aim, prepared.theta, gradients)
        network = default.knowledge.network
        rivals = summaries.default.rivals
        # A score is weak where theta's noise is larger than the data's. A t statistic is not.
        second = default.split(prepared.default, pool, m) if default.pivotal else None
        theta = prepared.theta
        return assess_split(split, rivals, network, theta, usable, gradients, second)
