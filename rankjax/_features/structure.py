"""What matters in a simulator's data sets besides their values: position, order and groups."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.arrays import dot

Cells = Float[Array, "columns rows"]

# Up to this many rows times groups, a product with a table of memberships beats a scatter.
_MOST_MEMBERSHIPS = 2**15


def powered(values: Any, power: float, offset: Any) -> Any:
    """A root or, for the power 0, a logarithm, made odd so that it takes any value."""
    xp = values.__array_namespace__()
    if power == 1:
        return values
    size = xp.abs(values) + offset
    moved = xp.log(size) - xp.log(offset) if power == 0 else size**power - offset**power
    return xp.sign(values) * moved


def filled(cells: Array, fill: Array | float) -> Array:
    """With `fill` in the holes. Do this before any arithmetic, or a gradient will be NaN."""
    return jnp.where(jnp.isnan(cells), fill, cells)


def seen_mean(cells: Any, axis: int | tuple[int, ...]) -> Any:
    """Of the cells that are no holes, or 0 if all are. The axes are kept."""
    xp = cells.__array_namespace__()
    seen = ~xp.isnan(cells)
    count = xp.maximum(seen.sum(axis, keepdims=True, dtype=cells.dtype), 1)
    return (xp.where(seen, cells, 0) / count).sum(axis, keepdims=True)


class Grouping(eqx.Module):
    """Rows that share something random."""

    codes: Int[Any, " rows"]
    sizes: Float[Any, " groups"]

    def sums(self, x: Float[Array, "*batch rows"]) -> Float[Array, "*batch groups"]:
        if self.codes.size * self.sizes.size <= _MOST_MEMBERSHIPS:
            return dot(x, jax.nn.one_hot(self.codes, len(self.sizes), dtype=x.dtype))
        sums = jax.ops.segment_sum(jnp.moveaxis(x, -1, 0), self.codes, len(self.sizes))
        return jnp.moveaxis(sums, 0, -1)

    def means(self, x: Float[Array, "*batch rows"]) -> Float[Array, "*batch rows"]:
        """Each row's group's mean."""
        return (self.sums(x) / self.sizes)[..., self.codes]


class Structure(eqx.Module):
    """It is found from simulations over the bounds, and so holds nothing of the observed values."""

    # Where each cell is in the flat data set. Past its end come indicators of simulated holes.
    # A panel's series are laid end to end, and columns that never vary are left out.
    places: Int[Any, "columns rows"]
    constant_places: Int[Any, " constants"]
    constants: Float[Any, " constants"]
    # For each column, the transform that evens out its noise.
    powers: tuple[float, ...] = eqx.field(static=True)
    offsets: Float[Any, "columns 1"]
    # Whether a cell's mean depends on its position, as in a curve or a regression.
    trend: bool = eqx.field(static=True)
    # The lags at which rows depend on each other. Empty where their order does not matter.
    lags: tuple[int, ...] = eqx.field(static=True)
    # In a panel, how many rows of its own series come before each.
    ages: Int[Any, " rows"] | None
    # The strongest first.
    groupings: tuple[Grouping, ...]
    # Whether values often tie, as counts do.
    discrete: bool = eqx.field(static=True)
    has_holes: bool = eqx.field(static=True)

    @property
    def columns(self) -> int:
        return self.places.shape[0]

    @property
    def rows(self) -> int:
        return self.places.shape[1]

    @property
    def data_rows(self) -> Int[np.ndarray, " rows"]:
        """The data's row for each of these. Not for compiled code."""
        return np.argsort(np.argsort(self.places[0]))

    def arrange(self, data_set: Float[Any, "n *row"]) -> Float[Any, "columns rows"]:
        """The cells, transformed, in NumPy or in JAX. A hole stays NaN."""
        return self.arrange_all(data_set[None])[0]

    def arrange_all(self, stack: Float[Any, "sets n *row"]) -> Float[Any, "sets columns rows"]:
        xp = stack.__array_namespace__()
        flat = stack.reshape(len(stack), math.prod(stack.shape[1:]))
        if self.has_holes:
            flat = xp.concat([flat, xp.isnan(flat).astype(flat.dtype)], axis=1)
        raw = flat[:, self.places]
        holes = xp.isnan(raw)
        cells = raw = xp.where(holes, 1, raw) if self.has_holes else raw
        for power in sorted(set(self.powers) - {1}):
            chosen = np.equal(self.powers, power)[:, None]
            cells = xp.where(chosen, powered(raw, power, self.offsets), cells)
        return xp.where(holes, xp.nan, cells) if self.has_holes else cells

    def strays(self, data_set: Array) -> Float[Array, ""]:
        """How far the columns that should never vary are from their values."""
        errors = jnp.nan_to_num(data_set.reshape(-1)[self.constant_places] - self.constants)
        return jnp.abs(errors).sum() / (jnp.abs(self.constants).sum() + 1e-30)

    def lagged(self, x: Float[Array, "*batch rows"], lag: int) -> Float[Array, "*batch rows"]:
        """Each row's value so many rows earlier, or 0 before the start of its series."""
        moved = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(lag, 0)])[..., : self.rows]
        return moved if self.ages is None else jnp.where(self.ages >= lag, moved, 0)

    def averages(
        self, x: Float[Array, " rows"], decays: tuple[float, ...]
    ) -> Float[Array, "decays rows"]:
        """Exponential moving averages of the earlier rows."""
        rates = jnp.array(decays, x.dtype)

        def step(past: Array, row: tuple[Array, Array | None]) -> tuple[Array, Array]:
            value, age = row
            past = past if age is None else jnp.where(age > 0, past, 0)
            return rates * past + (1 - jnp.abs(rates)) * value, past

        return jax.lax.scan(step, jnp.zeros_like(rates), (x, self.ages))[1].T
