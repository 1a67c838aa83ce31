"""The default statistic: an estimate of the score, from simulations alone."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core import limits
from .._core.blocks import block_size, map_blocks
from .._core.parameters import Parameters
from .._core.quantity import Quantity
from .._simulators.simulations import Simulations, replace_failures
from .base import AbstractStatistic, Cost, Sizes
from .features import Design, RowFeatures, SummaryFeatures, summarise
from .jacobian import BLOCKS, jacobian, simulations_needed
from .split import Split
from .whitening import RowWhitening, apply, pooled_whitening

# The Jacobian's noise falls with the pilot's rows; this many leave about 6%.
_PILOT_ROWS = 20_000
_LEAST_PILOT, _MOST_PILOT, _SUMMARY_PILOT, _SINGLE_ROW_PILOT = 32, 400, 200, 1000


class Context(NamedTuple):
    features: RowFeatures | SummaryFeatures
    rows: RowWhitening
    origin: Float[Array, " k"]
    pilot: Float[Array, "sets k"]
    jacobian: Float[Array, "p k"]
    theta: Parameters


class SimulatedScore(AbstractStatistic):
    """Distance from theta along the directions in which theta moves the data's features.

    With r the whitened features of a data set, K is the squared length of r's projection on their
    Jacobian, and J is the rest. The reference variable is K, corrected for skewness, plus a
    penalty on any J beyond the usual. The docs' page on the method has the details.

    Args:
        summary: `summary(data_set)` returns a vector, to use in place of the automatic features.
        lags: Treats the rows as one time series, and relates each to so many before it.
        pilot: The data sets behind the features and the Jacobian. By default fewer as n grows.
        aim: Set by `RankTest.aimed`.

    >>> statistic = rj.SimulatedScore(lags=1)
    """

    default_m: ClassVar[int] = 1000

    summary: Callable[[Array], Array] | None
    lags: int = eqx.field(static=True)
    pilot: int | None = eqx.field(static=True)
    aim: Quantity | None

    def __init__(
        self,
        summary: Callable[[Array], Array] | None = None,
        lags: int = 0,
        *,
        pilot: int | None = None,
        aim: Quantity | None = None,
    ) -> None:
        if summary is not None and not callable(summary):
            raise TypeError(f"`summary` must be a function of a data set, not {summary!r}.")
        if summary is not None and lags:
            raise ValueError("`summary` replaces the features that `lags` shapes: give only one.")
        self.summary, self.aim = summary, aim
        self.lags = limits.check_count("lags", lags, 0)
        self.pilot = None if pilot is None else limits.check_count("pilot", pilot, 2 * BLOCKS)

    @property
    def never_negative(self) -> bool:
        return True

    @property
    def separable(self) -> bool:
        return False

    def aimed(self, quantity: Quantity | None) -> "SimulatedScore":
        return SimulatedScore(self.summary, self.lags, pilot=self.pilot, aim=quantity)

    def feature_count(self, sizes: Sizes) -> int:
        if (summary := self.summary) is None:
            return Design.of(sizes, self.lags).size
        return jax.eval_shape(lambda: summarise(summary, jnp.zeros(sizes.shape))).size

    def check(self, sizes: Sizes) -> None:
        limits.check_limit(
            "For the default statistic, the number of parameters",
            sizes.parameters,
            limits.SEARCH_PARAMETERS,
            "For a network, use `statistic=rj.MMD()`.",
        )
        if self.lags >= sizes.n:
            raise ValueError(
                f"`lags={self.lags}` needs more rows than the data's {sizes.n}. "
                "Give a time series one row for each time."
            )
        limits.check_limit(
            "For the default statistic, the number of columns, lags or summaries",
            self.feature_count(sizes) if self.summary else Design.of(sizes, self.lags).width,
            limits.SCORE_COLUMNS,
            "Give it a shorter `summary`, or use `MMD`.",
        )

    def cost(self, sizes: Sizes) -> Cost:
        features = self.feature_count(sizes)
        if self.summary is not None:
            pilot, values = max(_SUMMARY_PILOT, 4 * features), sizes.n * sizes.columns
        else:
            design = Design.of(sizes, self.lags)
            pilot = min(max(_PILOT_ROWS // design.rows, _LEAST_PILOT), _MOST_PILOT)
            pilot = _SINGLE_ROW_PILOT if design.rows <= 2 else pilot
            pilot, values = max(pilot, 8 * features // design.rows), sizes.n * features
        pilot = BLOCKS * -(-(self.pilot or pilot) // BLOCKS)
        return Cost(pilot, pilot + simulations_needed(pilot, sizes.parameters), values)

    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> Context:
        drawn, values = pilot.stack(theta), self.cost(sizes).values
        stack = replace_failures(drawn)
        if self.summary is None:
            features = RowFeatures(Design.of(sizes, self.lags), stack)
            n = features.design.rows
        else:
            features, n = SummaryFeatures(self.summary, stack), 1
        stride = max(1, len(stack) * n // _PILOT_ROWS)
        terms = jax.vmap(lambda data_set: features.rows(data_set, stride))(stack)
        terms = terms if self.summary is None else replace_failures(terms)
        rows = RowWhitening.of(terms, n)
        origin = jnp.pad(terms.mean((0, 2)), (0, self.feature_count(sizes) - terms.shape[1]))

        def whitened(data_set: Array) -> Array:
            finite = jnp.isfinite(data_set).all()
            return jnp.where(
                finite, rows(features(jnp.where(finite, data_set, 0)) - origin), jnp.nan
            )

        at_theta = map_blocks(whitened, drawn, block_size(values))
        slopes = jacobian(whitened, pilot, at_theta, theta, values)
        return Context(features, rows, origin, at_theta, slopes, theta)

    def summarise(self, context: Context, key: PRNGKeyArray, data_set: Array) -> Float[Array, " k"]:
        return context.features(data_set)

    def split(
        self, context: Context, summaries: Float[Array, "m k"], finite: Bool[Array, " m"]
    ) -> Split:
        m = len(summaries)
        pool = jnp.concatenate([context.rows(summaries - context.origin), context.pilot])
        usable = jnp.isfinite(pool).all(1) & jnp.pad(finite, (0, len(pool) - m), constant_values=1)
        pool = jnp.where(usable[:, None], pool, 0)
        mean, white, weights = pooled_whitening(pool, usable, context.rows)
        split = Split.of(apply(white, pool - mean), weights, apply(white, context.jacobian), m)
        return split._replace(misfit=jnp.where(usable[:m], split.misfit, jnp.inf))

    def direction(self, theta: Parameters) -> Float[Array, " p"]:
        return jnp.zeros(theta.size) if self.aim is None else self.aim.gradient(theta)

    def compare(
        self, context: Context, summaries: Float[Array, "m k"], finite: Bool[Array, " m"]
    ) -> Float[Array, " m"]:
        split = self.split(context, summaries, finite)
        return split.distance(split.axis(self.direction(context.theta))) + split.penalty()
