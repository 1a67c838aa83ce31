"""Reference variables from the maximum mean discrepancy."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Self, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core import limits
from .._core.arrays import dot, stop_gradient
from .._core.trees import replace
from .._data.data_set import Layout
from .._simulators.simulations import Simulations
from .._space.parameters import Parameters
from ..kernels._base import Kernel, Points, as_kernel
from ..kernels._exact import check_two_rows, cross_mean, cross_totals, within_mean
from ..kernels._landmarks import Landmarks
from ..kernels._standard import Gaussian
from .base import AbstractStatistic, Cost, Sizes

Reference = Literal["shared", "independent", "all_pairs"]
Method = Literal["auto", "exact", "features"]

# Simulated rows behind the bandwidth, besides the landmarks.
_PILOT_ROWS = 256
# Some spare data sets, so that a failed simulation rarely leaves the test without a reference.
_LEAST_PILOT = 4
# Landmarks for rows of up to so many columns; more columns get the last number.
_LANDMARKS = ((1, 16), (4, 32), (8, 48), (16, 64))
_MOST_LANDMARKS = 256
# "auto" takes features once there are this many rows for each landmark.
_ROWS_PER_LANDMARK = 4
# On up to so many columns, a Gaussian's exact sum is taken on a grid, with few values for each row.
_GRID_COLUMNS = 2
_GRID_VALUES = 48


class Embedding(NamedTuple):
    """A data set, ready to be compared.

    Exact: its points, and the mean kernel within it. Features: its mean feature μ, and the
    correction that makes |μ|² unbiased.
    """

    value: Points
    within: Float[Array, ""]


class Prepared(NamedTuple):
    kernel: Kernel
    landmarks: Landmarks | None
    reference: Array
    shared: Embedding
    theta: Parameters
    pilot: Simulations
    # What stands in the holes.
    fill: Array | float


class MMD(AbstractStatistic):
    """The unbiased MMD² between a data set and simulations at theta.

    Args:
        kernel: One of `rj.kernels`, or a function of two rows. The default is `Gaussian()`, whose
            bandwidth comes from independent simulations at theta.
        reference: What each data set is compared with: one further simulation (`"shared"`), a
            further simulation each (`"independent"`), or the other m - 1 (`"all_pairs"`, summed).
        method: `"exact"` is quadratic in n. `"features"` projects the kernel on simulated
            landmarks and is linear in n; it can change the width, never the coverage.

    >>> statistic = rj.MMD(rj.kernels.Laplace(), reference="all_pairs")
    """

    kernel: Kernel
    reference: Reference = eqx.field(static=True)
    method: Method = eqx.field(static=True)

    def __init__(
        self,
        kernel: Kernel | Callable | None = None,
        reference: Reference = "shared",
        method: Method = "auto",
    ) -> None:
        for name, value, choices in [
            ("reference", reference, get_args(Reference)),
            ("method", method, get_args(Method)),
        ]:
            if value not in choices:
                raise ValueError(f"`{name}` must be one of {choices}, not {value!r}.")
        self.kernel = Gaussian() if kernel is None else as_kernel(kernel)
        self.reference = reference
        self.method = method

    @property
    def separable(self) -> bool:
        return self.reference != "all_pairs"

    @property
    def sees_misfit(self) -> bool:
        return True

    def traced(self, theta: Parameters, layout: Layout) -> Self:
        rows = jax.eval_shape(lambda data_set: _rows(layout, data_set, 0), layout.example())
        kernel = self.kernel.with_context(layout.context.shape[1])
        return replace(self, kernel=kernel.traced(rows.shape[1:]))

    def _landmarks(self, sizes: Sizes) -> int:
        """How many to use; 0 for the exact sum."""
        count = next(
            (k for d, k in _LANDMARKS if sizes.columns + sizes.context <= d), _MOST_LANDMARKS
        )
        if not isinstance(self.kernel, Gaussian):
            count = max(count, _LANDMARKS[-1][1])  # rougher kernels need more
        if self.method == "auto":
            if not self.kernel.suits_landmarks:
                return 0
            rows = sizes.n * (sizes.m // 2 if self.reference == "all_pairs" else 1)
            return count if rows >= _ROWS_PER_LANDMARK * count else 0
        return count if self.method == "features" else 0

    def check(self, sizes: Sizes) -> None:
        check_two_rows(sizes.n)
        if not self._landmarks(sizes):
            pairs = sizes.m * sizes.n**2 * (sizes.m // 2 if self.reference == "all_pairs" else 2)
            what = "The number of kernel pairs in a rank"
            cure = 'Use `method="features"`.'
            limits.check_limit(what, pairs, limits.EXACT_KERNEL_PAIRS, cure)

    def cost(self, sizes: Sizes) -> Cost:
        landmarks = self._landmarks(sizes)
        pilot = max(_LEAST_PILOT, 1 + -(-(_PILOT_ROWS + landmarks) // sizes.n))
        own = sizes.m if self.reference == "independent" else 0
        per_row = landmarks or sizes.n
        if isinstance(self.kernel, Gaussian) and sizes.columns + sizes.context <= _GRID_COLUMNS:
            per_row = min(per_row, _GRID_VALUES)
        return Cost(pilot, pilot + own, sizes.n * max(per_row, sizes.columns))

    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> Prepared:
        stack = pilot.without_failures(pilot.stack(theta))
        fill = _mean_row(stack) if sizes.missing else 0.0
        stack = jax.vmap(lambda data_set: _rows(pilot.layout, data_set, fill))(stack)
        size = self._landmarks(sizes)
        rows = stack[1:].reshape(-1, *stack.shape[2:])
        kernel = self.kernel.adapt(_spread_over(rows, _PILOT_ROWS))
        landmarks = None
        if size:
            points = kernel.embed(_spread_over(rows, _PILOT_ROWS + size))
            landmarks = Landmarks(kernel, points, size)
        shared = _embed(kernel, landmarks, stack[0])
        return Prepared(kernel, landmarks, stack[0], shared, theta, pilot, fill)

    def steadied(self, prepared: Prepared) -> Prepared:
        kernel, landmarks = stop_gradient((prepared.kernel, prepared.landmarks))
        shared = _embed(kernel, landmarks, prepared.reference)
        return prepared._replace(kernel=kernel, landmarks=landmarks, shared=shared)

    def summarise(
        self, prepared: Prepared, key: PRNGKeyArray, data_set: Array
    ) -> Array | Embedding:
        layout = prepared.pilot.layout
        own = _embed(prepared.kernel, prepared.landmarks, _rows(layout, data_set, prepared.fill))
        if self.reference == "all_pairs":
            return own
        if self.reference == "shared":
            return _distance(prepared, own, prepared.shared)
        drawn = prepared.pilot.draw((key, None), prepared.theta)
        drawn = jnp.where(
            layout.usable(drawn), _rows(layout, drawn, prepared.fill), prepared.reference
        )
        return _distance(prepared, own, _embed(prepared.kernel, prepared.landmarks, drawn))

    def compare(
        self, prepared: Prepared, summaries: Array | Embedding, usable: Bool[Array, " m"]
    ) -> Float[Array, " m"]:
        if not isinstance(summaries, Embedding):
            return summaries
        usable = usable & jnp.isfinite(summaries.within)
        count = usable.sum()
        within = jnp.where(usable, summaries.within, 0)
        if prepared.landmarks is None:
            crossed = cross_totals(prepared.kernel, summaries.value, usable)
            return (count - 2) * summaries.within + within.sum() - 2 * crossed
        means = jnp.where(usable[:, None], summaries.value, 0)
        squares = jnp.sum((means - means.sum(0) / count) ** 2, axis=1) * usable
        return count * squares + squares.sum() - (count - 2) * summaries.within - within.sum()


def _spread_over(rows: Array, count: int) -> Array:
    """A fixed shuffle, so that trends and fixed covariates are seen over their whole range."""
    return rows[np.random.default_rng(0).choice(len(rows), count, replace=False)]


def _mean_row(stack: Float[Array, "sets n *row"]) -> Float[Array, "*row"]:
    present = ~jnp.isnan(stack)
    return jnp.where(present, stack, 0).sum((0, 1)) / jnp.maximum(present.sum((0, 1)), 1)


def _rows(layout: Layout, data_set: Array, fill: Array | float) -> Array:
    """The rows as the kernel gets them: holes filled, and the context beside them."""
    rows = layout.filled(data_set, fill)
    if not layout.context.size:
        return rows
    return jnp.concatenate([rows.reshape(len(rows), -1), layout.context], axis=1)


def _embed(kernel: Kernel, landmarks: Landmarks | None, data_set: Array) -> Embedding:
    points = kernel.embed(data_set)
    if landmarks is None:
        return Embedding(points, within_mean(kernel, points))
    return Embedding(*landmarks.embed(points))


def _distance(prepared: Prepared, a: Embedding, b: Embedding) -> Float[Array, ""]:
    if prepared.landmarks is None:
        return a.within + b.within - 2 * cross_mean(prepared.kernel, a.value, b.value)
    return dot(a.value - b.value, a.value - b.value) - a.within - b.within
