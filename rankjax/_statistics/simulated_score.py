"""The default statistic: an estimate of the score, from simulations alone."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core import limits
from .._core.arrays import repeat_finite
from .._core.blocks import block_size, map_blocks
from .._core.program import Program, trace_in_jax
from .._core.trees import replace
from .._data.data_set import Layout
from .._features.design import Design
from .._features.jacobian import BLOCKS, jacobian, simulations_needed
from .._features.rows import RowFeatures
from .._features.summary import SummaryFeatures
from .._features.whitening import RowWhitening, apply, pooled_whitening
from .._simulators.simulations import Simulations
from .._space.parameters import Parameters
from .base import AbstractStatistic, Aim, Assessment, Cost, Guide, Sizes
from .split import Split

# The Jacobian's noise falls with the pilot's rows; this many leave about 6%.
_PILOT_ROWS = 20_000
_LEAST_PILOT = 32
_MOST_PILOT = 400
_SUMMARY_PILOT = 200
_SINGLE_ROW_PILOT = 1000
# Under a budget. A smaller pilot gives a Jacobian that is mostly noise.
_CHEAPEST_PILOT = 2 * BLOCKS


class Prepared(NamedTuple):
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

    >>> statistic = rj.SimulatedScore(lags=1)
    """

    default_m: ClassVar[int] = 1000
    guided: ClassVar[bool] = True
    sees_misfit: ClassVar[bool] = True

    summary: Callable[[Any], Array] | None
    lags: int = eqx.field(static=True)
    pilot: int | None = eqx.field(static=True)
    aim: Aim | None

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
        self.lags = limits.check_count("lags", lags, 0)
        self.pilot = None if pilot is None else limits.check_count("pilot", pilot, _CHEAPEST_PILOT)

    @property
    def never_negative(self) -> bool:
        return True

    @property
    def separable(self) -> bool:
        return False

    @property
    def lags_seen(self) -> int:
        return self.lags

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

    def with_pilot(self, pilot: int) -> Self:
        if self.pilot is not None:
            return self
        return replace(self, pilot=max(_CHEAPEST_PILOT, pilot))

    def reduced(self, data_set: Array) -> Float[Array, " k"] | None:
        return None if self.summary is None else self.summary(data_set)

    def leaves_misfit(self, sizes: Sizes) -> bool:
        return self.feature_count(sizes) > sizes.parameters

    def _design(self, sizes: Sizes) -> Design:
        return Design(sizes.n - self.lags, sizes.columns, self.lags, sizes.context, sizes.missing)

    def feature_count(self, sizes: Sizes) -> int:
        if self.summary is None:
            return self._design(sizes).size
        assert isinstance(self.summary, Program)
        return self.summary.shape[0]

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
            self.feature_count(sizes) if self.summary else self._design(sizes).width,
            limits.SCORE_COLUMNS,
            "Give it a shorter `summary`, or use `MMD`.",
        )

    def cost(self, sizes: Sizes) -> Cost:
        features = self.feature_count(sizes)
        if self.summary is not None:
            pilot = max(_SUMMARY_PILOT, 4 * features)
            values = sizes.n * sizes.columns
        else:
            design = self._design(sizes)
            pilot = min(max(_PILOT_ROWS // design.rows, _LEAST_PILOT), _MOST_PILOT)
            pilot = _SINGLE_ROW_PILOT if design.rows <= 2 else pilot
            pilot = max(pilot, 8 * features // design.rows)
            values = sizes.n * features
        pilot = BLOCKS * -(-(self.pilot or pilot) // BLOCKS)
        return Cost(pilot, pilot + simulations_needed(pilot, sizes.parameters), values)

    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> Prepared:
        drawn = pilot.stack(theta)
        values = self.cost(sizes).values
        stack = pilot.without_failures(drawn)
        if self.summary is None:
            features = RowFeatures(self._design(sizes), stack, pilot.layout.context)
            n = features.design.rows
        else:
            features = SummaryFeatures(self.summary, stack)
            n = 1
        stride = max(1, len(stack) * n // _PILOT_ROWS)
        terms = jax.vmap(lambda data_set: features.rows(data_set, stride))(stack)
        terms = terms if self.summary is None else repeat_finite(terms)
        rows = RowWhitening.of(terms, n, aligned=sizes.missing != "simulated" or sizes.context > 0)
        origin = jnp.pad(terms.mean((0, 2)), (0, self.feature_count(sizes) - terms.shape[1]))

        def whitened(data_set: Array) -> Array:
            usable = pilot.layout.usable(data_set)
            return jnp.where(
                usable, rows(features(jnp.where(usable, data_set, 0)) - origin), jnp.nan
            )

        at_theta = map_blocks(whitened, drawn, block_size(values))
        slopes = jacobian(whitened, pilot, at_theta, theta, values)
        return Prepared(features, rows, origin, at_theta, slopes, theta)

    def summarise(
        self, prepared: Prepared, key: PRNGKeyArray, data_set: Array
    ) -> Float[Array, " k"]:
        return prepared.features(data_set)

    def _split(
        self, prepared: Prepared, summaries: Float[Array, "m k"], succeeded: Bool[Array, " m"]
    ) -> Split:
        m = len(summaries)
        pool = jnp.concatenate([prepared.rows(summaries - prepared.origin), prepared.pilot])
        usable = jnp.isfinite(pool).all(1) & jnp.pad(
            succeeded, (0, len(pool) - m), constant_values=1
        )
        pool = jnp.where(usable[:, None], pool, 0)
        mean, white, weights = pooled_whitening(pool, usable, prepared.rows)
        split = Split.of(apply(white, pool - mean), weights, apply(white, prepared.jacobian), m)
        return split._replace(misfit=jnp.where(usable[:m], split.misfit, jnp.inf))

    def _direction(self, theta: Parameters) -> Float[Array, " p"]:
        return jnp.zeros(theta.size) if self.aim is None else self.aim(theta)

    def compare(
        self, prepared: Prepared, summaries: Float[Array, "m k"], usable: Bool[Array, " m"]
    ) -> Float[Array, " m"]:
        split = self._split(prepared, summaries, usable)
        return split.reference_variables(split.axis(self._direction(prepared.theta)))

    def assess(
        self,
        prepared: Prepared,
        summaries: Float[Array, "m k"],
        usable: Bool[Array, " m"],
        gradients: Float[Array, "aims p"],
        forgiven: Float[Array, ""] | float,
    ) -> Assessment:
        split = self._split(prepared, summaries, usable)
        axes = jax.vmap(split.axis)(jnp.vstack([self._direction(prepared.theta), gradients]))
        guide = Guide(
            score=split.scores[0],
            factor=split.factor,
            axes=axes,
            weights=jax.vmap(split.observed_weights)(axes),
            misfit=split.misfit[0],
            allowance=split.allowance,
            penalty=split.penalty(forgiven)[0],
        )
        z = jax.vmap(lambda axis: split.reference_variables(axis, forgiven))(axes)
        return Assessment(z, split.left_over(), guide)
