"""The built-in kernels."""

import abc
import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .._core.arrays import dot, float_dtype, is_traced, safe_sqrt, spread
from .._core.limits import check_count
from . import _shortcuts
from ._base import Kernel, Points, Rows
from ._shortcuts import Shortcut

# Up to this many columns, differences are quicker than a matrix product, and exact.
_DIRECT_COLUMNS = 3
# Up to this many, copying the rows to put their norms in the product saves more than it costs.
_AUGMENTED_COLUMNS = 32


def _positive(scale: ArrayLike | None) -> Array | np.ndarray | None:
    if scale is None or is_traced(scale):
        return scale  # pyright: ignore[reportReturnType]
    values = np.asarray(scale, float_dtype())
    if not np.all(np.isfinite(values) & (values > 0)):
        raise ValueError(f"A kernel's bandwidth or scale must be positive, not {scale}.")
    return values


def _divide(rows: Rows, scale: Array | np.ndarray) -> Float[Array, "n d"]:
    table = rows.reshape(len(rows), -1)
    if scale.size not in (1, table.shape[1]):
        raise ValueError(f"The kernel has {scale.size} scales for {table.shape[1]} columns.")
    return table / scale.reshape(-1)


def _column_scales(pilot: Rows) -> Float[Array, " d"]:
    """Scales that put two typical rows about 1 apart, with every column counting alike."""
    table = pilot.reshape(len(pilot), -1)
    return spread(table.T) * math.sqrt(2 * table.shape[1] - 1)


def _squared_distances(xs: Float[Array, "n d"], ys: Float[Array, "l d"]) -> Float[Array, "n l"]:
    if xs.shape[1] <= _DIRECT_COLUMNS:
        squares = [(xs[:, j, None] - ys[:, j]) ** 2 for j in range(xs.shape[1])]
        return functools.reduce(jnp.add, squares)
    # Slightly small norms let rounding land below zero, so that equal rows are 0 apart.
    shrink = 1 - 4 * jnp.finfo(xs.dtype).eps
    x2, y2 = (shrink * jnp.sum(rows**2, axis=1) for rows in (xs, ys))
    if xs.shape[1] > _AUGMENTED_COLUMNS:
        return jnp.maximum(x2[:, None] + y2 - 2 * dot(xs, ys.T), 0)
    left = jnp.column_stack([-2 * xs, x2, jnp.ones_like(x2)])
    return jnp.maximum(dot(left, jnp.column_stack([ys, jnp.ones_like(y2), y2]).T), 0)


class _Radial(Kernel):
    """A function of the squared distance in units of the bandwidth."""

    bandwidth: Array | np.ndarray | None = eqx.field(default=None, converter=_positive)
    # It changes no distance, but the expanded square would cancel far from the origin.
    centre: Array | float = 0.0

    @abc.abstractmethod
    def profile(self, squared: Array) -> Array: ...

    def embed(self, rows: Rows) -> Points:
        if self.bandwidth is None:
            name = type(self).__name__
            raise ValueError(
                f"Outside a RankTest, `{name}` needs an explicit bandwidth, such as `{name}(1.0)`."
            )
        return _divide(rows - self.centre, self.bandwidth)

    def pair(self, x: Points, y: Points) -> Float[Array, ""]:
        return self.profile(jnp.sum((x - y) ** 2))

    def gram(self, xs: Points, ys: Points) -> Float[Array, "n l"]:
        return self.profile(_squared_distances(xs, ys))

    def diagonal(self, xs: Points) -> Float[Array, " n"]:
        return self.profile(jnp.zeros(len(xs), xs.dtype))

    def adapt(self, pilot: Rows, *, scales: bool = True) -> Kernel:
        # A median of three ignores one outlier, and needs no sort.
        a, b, c = jax.lax.stop_gradient((pilot[0], pilot[len(pilot) // 2], pilot[-1]))
        centre = jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c))
        bandwidth = _column_scales(pilot) if scales and self.bandwidth is None else self.bandwidth
        return type(self)(bandwidth, centre)


class Gaussian(_Radial):
    """exp(-|x - y|² / 2h²).

    `bandwidth` is h: a number, one for each column, or `None` to take each column's from
    simulations at the tested theta.
    """

    def profile(self, squared: Array) -> Array:
        return jnp.exp(-0.5 * squared)

    def shortcuts(self, xs: Points, ys: Points, included: Bool[Array, " l"]) -> list[Shortcut]:
        return _shortcuts.gaussian(xs, ys, included)


class Laplace(_Radial):
    """exp(-|x - y| / h), with the Euclidean norm and `bandwidth` as for `Gaussian`."""

    def profile(self, squared: Array) -> Array:
        return jnp.exp(-safe_sqrt(squared))

    def shortcuts(self, xs: Points, ys: Points, included: Bool[Array, " l"]) -> list[Shortcut]:
        return _shortcuts.on_a_line(_shortcuts.laplace, xs, ys, included)


class InverseMultiquadric(_Radial):
    """1 / √(1 + |x - y|² / h²), with `bandwidth` as for `Gaussian`."""

    def profile(self, squared: Array) -> Array:
        return jax.lax.rsqrt(1 + squared)


class Energy(_Radial):
    """-|x - y| / h, whose MMD² is the energy distance. In `mmd2`, h defaults to 1."""

    def embed(self, rows: Rows) -> Points:
        scale = np.ones(1, rows.dtype) if self.bandwidth is None else self.bandwidth
        return _divide(rows - self.centre, scale)

    def profile(self, squared: Array) -> Array:
        return -safe_sqrt(squared)

    def shortcuts(self, xs: Points, ys: Points, included: Bool[Array, " l"]) -> list[Shortcut]:
        return _shortcuts.on_a_line(_shortcuts.energy, xs, ys, included)


class Polynomial(Kernel):
    """(1 + x·y / h²)^degree, which sees the moments up to that degree and no others.

    With `bandwidth=None`, a `RankTest` centres and scales each column by simulations at the
    tested theta, and `mmd2` takes h = 1.
    """

    degree: int = eqx.field(static=True, converter=lambda value: check_count("degree", value, 1))
    bandwidth: Array | np.ndarray | None = eqx.field(default=None, converter=_positive)
    centre: Array | float = 0.0

    def embed(self, rows: Rows) -> Points:
        table = rows.reshape(len(rows), -1) - self.centre
        return table if self.bandwidth is None else _divide(table, self.bandwidth)

    def pair(self, x: Points, y: Points) -> Float[Array, ""]:
        return (1 + dot(x, y)) ** self.degree

    def adapt(self, pilot: Rows, *, scales: bool = True) -> Kernel:
        if self.bandwidth is not None or not scales:
            return self
        return Polynomial(self.degree, _column_scales(pilot), pilot.mean(0).reshape(-1))
