"""The default statistic: an estimate of the score, from simulations alone."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core import limits
from .._core.program import Program, trace_in_jax
from .._core.trees import replace
from .._data.data_set import Layout
from .._features.design import Design
from .._features.jacobian import in_blocks, jacobian
from .._features.plans import AbstractPlan, Adapted, RowPlan, SummaryPlan, unless_failed
from .._features.structured import StructuredPlan
from .._features.whitening import apply, pooled_whitening
from .._learning.learned import Learned, learn
from .._simulators.base import AbstractSimulator
from .._simulators.simulations import Simulations
from .._space.parameters import Parameters
from .base import AbstractStatistic, Aim, Assessment, Cost, Sizes
from .contest import Contest
from .guided import all_gradients, assess_split, own_variables
from .rivals import Rivals
from .split import Split

# Only a budget may make the pilot smaller, since its Jacobian is then largely noise.
_LEAST_STATED_PILOT = 16
# Those who deal the data sets from a pool want economy, and get a pilot of about this many rows,
# in so many data sets.
_DEALT_PILOT_ROWS = 2000
_DEALT_PILOT = (16, 400)


class Prepared(NamedTuple):
    theta: Parameters
    adapted: Adapted
    # Of the roughly whitened features.
    jacobian: Float[Array, "p k"]


class Pool(NamedTuple):
    """The ranked data sets and then those of the pilot, whitened together."""

    r: Float[Array, "sets k"]
    white: Array
    weights: Float[Array, " sets"]
    usable: Bool[Array, " sets"]


class Summary(NamedTuple):
    features: Float[Array, " k"]
    rivals: Rivals


class SimulatedScore(AbstractStatistic):
    """Distance from theta along the directions in which theta moves the data's features.

    With r the whitened features of a data set, K is the squared length of r's projection on their
    Jacobian, and J is the rest. The reference variable is K, corrected for skewness, plus a
    penalty on any J beyond the usual. The docs' page on the method has the details.

    Args:
        summary: `summary(data_set)` returns a vector, to use in place of the automatic features.
        lags: Treats the rows as one time series, and relates each to so many before it.
        pilot: The data sets behind the features and the Jacobian. By default fewer as n grows.

    >>> statistic = rj.SimulatedScore(lags=1)
    """

    summary: Callable[[Any], Array] | None
    lags: int = eqx.field(static=True)
    pilot: int | None = eqx.field(static=True)
    aim: Aim | None = eqx.field(repr=False)
    learned: Learned = eqx.field(repr=False)
    # The most simulations that learning may take.
    allowance: float = eqx.field(static=True, repr=False)

    def __init__(
        self,
        summary: Callable[[Any], Array] | None = None,
        lags: int = 0,
        *,
        pilot: int | None = None,
    ) -> None:
        if summary is not None and not callable(summary):
            raise TypeError(f"`summary` must be a function of a data set, not {summary!r}.")
        if summary is not None and lags:
            raise ValueError("`summary` replaces the features that `lags` shapes: give only one.")
        self.summary = summary
        self.aim = None
        self.learned = Learned()
        self.allowance = math.inf
        self.lags = limits.check_count("lags", lags, 0)
        if pilot is not None:
            pilot = limits.check_count("pilot", pilot, _LEAST_STATED_PILOT)
        self.pilot = pilot

    @property
    def default_m(self) -> int:
        return 1000

    @property
    def guided(self) -> bool:
        return True

    @property
    def sees_misfit(self) -> bool:
        return True

    @property
    def never_negative(self) -> bool:
        return True

    @property
    def separable(self) -> bool:
        return False

    @property
    def lags_seen(self) -> int:
        structure = self.learned.structure
        return self.lags if structure is None else min(len(structure.lags), 2)

    @property
    def knowledge(self) -> Learned:
        return self.learned

    def informed(self, simulator: AbstractSimulator, layout: Layout, theta: Parameters) -> Self:
        if self.summary is not None:
            return self
        return replace(self, learned=learn(simulator, layout, theta, self.lags, self.allowance))

    def with_allowance(self, simulations: float) -> Self:
        return replace(self, allowance=simulations)

    def traced(self, theta: Parameters, layout: Layout) -> Self:
        summary = aim = None
        if (fn := self.summary) is not None:
            summary = trace_in_jax(
                "the summary",
                lambda data_set: jnp.asarray(fn(layout.present(data_set))).ravel(),
                layout.example(),
            )
        if self.aim is not None:
            aim = Program.trace(self.aim, theta)
        return replace(self, summary=summary, aim=aim)

    def aimed(self, aim: Aim) -> Self:
        return replace(self, aim=aim)

    def without_parameters(self) -> AbstractStatistic:
        return Contest(self, []) if self.summary is None else self

    def with_pilot(self, pilot: int) -> Self:
        if self.pilot is not None:
            return self
        return replace(self, pilot=max(pilot, 1))

    @property
    def reduction(self) -> Callable[[Array], Float[Array, " k"]] | None:
        return self.summary

    def leaves_misfit(self, sizes: Sizes) -> bool:
        return self.learned.structure is not None or self.feature_count(sizes) > sizes.parameters

    @property
    def pivotal(self) -> bool:
        """Whether the features for one parameter hardly change with the others."""
        structure = self.learned.structure
        if structure is None or structure.lags:
            return False
        return not structure.discrete or self.learned.indices is not None

    def _design(self, sizes: Sizes) -> Design:
        rows = sizes.n - self.lags
        pilot = self._stated_pilot(sizes) or math.inf
        return Design(rows, sizes.columns, self.lags, sizes.context, sizes.missing, pilot)

    def _stated_pilot(self, sizes: Sizes) -> int | None:
        if self.pilot is None and sizes.dealt:
            return int(np.clip(_DEALT_PILOT_ROWS // sizes.n, *_DEALT_PILOT))
        return self.pilot

    def feature_count(self, sizes: Sizes) -> int:
        if self.summary is None:
            return self._design(sizes).size
        assert isinstance(self.summary, Program)
        return self.summary.shape[0]

    def suits(self, sizes: Sizes) -> bool:
        try:
            self.check(sizes)
        except ValueError:
            return False
        return True

    def check(self, sizes: Sizes) -> None:
        limits.check_limit(
            "For the default statistic, the number of parameters",
            sizes.parameters,
            limits.GUIDED_PARAMETERS,
            "For a network, use `statistic=rj.MMD()`.",
        )
        if self.lags >= sizes.n:
            raise ValueError(
                f"`lags={self.lags}` needs more rows than the data's {sizes.n}. "
                "Give a time series one row for each time."
            )
        limits.check_limit(
            "For the default statistic, the number of columns, lags or summaries",
            self.feature_count(sizes) if self.summary else self._design(sizes).width,
            limits.SCORE_COLUMNS,
            "Give it a shorter `summary`, or use `MMD`.",
        )

    def _plan(self, sizes: Sizes) -> AbstractPlan:
        if self.summary is not None:
            return SummaryPlan(self.summary, self.feature_count(sizes), sizes.n * sizes.columns)
        if self.learned.structure is not None:
            return StructuredPlan(self.learned.structure, self.learned.indices)
        return RowPlan(self._design(sizes))

    def cost(self, sizes: Sizes) -> Cost:
        plan = self._plan(sizes)
        pilot = in_blocks(max(self._stated_pilot(sizes) or plan.usual_pilot, plan.least_pilot))
        simulations = plan.simulations(pilot, sizes.parameters)
        return Cost(plan.seeds(pilot), simulations, plan.values, pilot)

    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> Prepared:
        cost = self.cost(sizes)
        adapted = self._plan(sizes).adapt(pilot[: cost.seeds], cost.pilot, theta)
        if not theta.size:
            return Prepared(theta, adapted, jnp.zeros((0, len(adapted.origin))))
        whitened = unless_failed(lambda data_set: adapted.whiten(adapted.features(data_set)), pilot)
        sets = pilot[: len(adapted.at_theta)]
        slopes = jacobian(whitened, sets, adapted.at_theta, theta, cost.values, adapted.stride)
        return Prepared(theta, adapted, slopes)

    def summarise(self, prepared: Prepared, key: PRNGKeyArray, data_set: Array) -> Summary:
        features = prepared.adapted.features
        if self.learned.structure is None:
            return Summary(features(data_set), Rivals(None, None))
        reading = features.read(data_set)
        return Summary(reading.features, Rivals.of(reading, self.learned))

    def whitened(self, adapted: Adapted, summaries: Summary, succeeded: Bool[Array, " m"]) -> Pool:
        pool = adapted.whiten(summaries.features)
        # A cell's centre is a mean over the pilot, whose own features are then too small to join.
        if self.learned.structure is None:
            pool = jnp.concatenate([pool, adapted.at_theta])
        succeeded = jnp.pad(succeeded, (0, len(pool) - len(succeeded)), constant_values=True)
        usable = jnp.isfinite(pool).all(1) & succeeded
        pool = jnp.where(usable[:, None], pool, 0)
        mean, white, weights = pooled_whitening(pool, usable, adapted.rows)
        return Pool(apply(white, pool - mean), white, weights, usable)

    def split(self, prepared: Prepared, pool: Pool, m: int) -> Split:
        slopes = apply(pool.white, prepared.jacobian)
        # The features of a data set's own fit are on the scale of a likelihood ratio already.
        own_fit = self.learned.structure is not None
        split = Split.of(
            pool.r,
            pool.weights,
            slopes,
            m,
            skewed=not own_fit,
            pivotal=self.pivotal,
            long_tailed=own_fit,
        )
        return split.without(~pool.usable[:m])

    def compare(
        self, prepared: Prepared, summaries: Summary, usable: Bool[Array, " m"]
    ) -> Float[Array, " m"]:
        return own_variables(self, prepared, summaries, usable)

    def assess(
        self,
        prepared: Prepared,
        summaries: Summary,
        usable: Bool[Array, " m"],
        gradients: Float[Array, "aims p"],
    ) -> Assessment:
        theta = prepared.theta
        m = len(usable)
        pool = self.whitened(prepared.adapted, summaries, usable)
        if not theta.size:
            misfit = jnp.where(pool.usable, jnp.sum(pool.r**2, axis=1), jnp.inf)[:m]
            return Assessment(misfit[None], misfit)
        split = self.split(prepared, pool, m)
        gradients = all_gradients(self.aim, theta, gradients)
        network = self.learned.network
        return assess_split(split, summaries.rivals, network, theta, usable, gradients)
