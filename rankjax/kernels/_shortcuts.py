"""Exact sums of a kernel over many rows, without visiting every pair.

Each takes the rows `xs` and `ys`, and gives for each x the sum of k(x, y) over the included y.

A Gaussian kernel is the overlap of two narrower bumps, one at x and one at y. The trapezoid rule
gives that integral to within rounding on a coarse grid, so the bumps of `ys` are added up once, and
each x meets only the grid. That needs few columns, and rows that span few bandwidths.

On a line, |x - y| is x - y for the rows below x, and y - x for the others. After one sort, the
Laplace and energy kernels are read from running sums.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core.arrays import dot, sort, tangent_only
from .._core.blocks import block_size, map_blocks

# The smallest grid spans this many standard deviations at the default bandwidth, which holds a
# normal sample. Wider ones are for heavier tails; each costs compilation, so there are few.
_SPANS = (10, 40, 160)
# On a CPU, one `exp` takes as long as about this many of a matrix product's multiplications.
_PRODUCTS_PER_EXP = 20
# Sorting is quicker than pairs from about this many rows.
LEAST_SORTED = 300


class Shortcut(NamedTuple):
    """`row_sums()` is right if `applies`. In a list, each applies wherever the one before does."""

    row_sums: Callable[[], Float[Array, " n"]]
    applies: Bool[Array, ""] | bool = True


def gaussian(
    xs: Float[Array, "n d"], ys: Float[Array, "l d"], included: Bool[Array, " l"]
) -> list[Shortcut]:
    """For exp(-|x - y|² / 2): a shortcut for each grid that costs less than the pairs."""
    n, columns = xs.shape
    # The rule's error is 2 exp(-π² / 2 step²), and the tails beyond the margin hold less than
    # exp(-2 margin²) / 4. Both are below rounding. A step in 32nds keeps the grid exact.
    digits = -math.log(jnp.finfo(xs.dtype).eps / (4 * columns))
    step = math.floor(32 * math.pi / math.sqrt(2 * digits)) / 32
    margin = math.sqrt((digits - 2) / 2)
    low = jax.lax.stop_gradient(jnp.minimum(xs.min(0), ys.min(0)))
    high = jax.lax.stop_gradient(jnp.maximum(xs.max(0), ys.max(0)))
    shortcuts = []
    for span in np.array(_SPANS) / math.sqrt(2 * columns - 1):
        size = math.ceil((span + 2 * margin) / step) + 1
        cost = _PRODUCTS_PER_EXP * columns * size + size**columns
        if (n + len(ys)) * cost <= _PRODUCTS_PER_EXP * n * len(ys):
            grid = step * (np.arange(size, dtype=xs.dtype) - (size - 1) / 2)
            sums = functools.partial(_on_grid, xs, ys, included, (low + high) / 2, grid)
            shortcuts.append(Shortcut(sums, jnp.all(high - low <= span)))
    return shortcuts


def _on_grid(
    xs: Float[Array, "n d"],
    ys: Float[Array, "l d"],
    included: Bool[Array, " l"],
    middle: Float[Array, " d"],
    grid: np.ndarray,
) -> Float[Array, " n"]:
    columns = xs.shape[1]
    block = block_size(len(grid) ** max(columns - 1, 1))

    def bumps(rows: Float[Array, "b d"]) -> tuple[Float[Array, "g b"], Float[Array, "cells b"]]:
        """A bump is a product over the columns: the first one's factor, and that of the rest."""
        first, *factors = (jnp.exp(-((x - grid[:, None]) ** 2)) for x in (rows - middle).T)
        rest = jnp.ones((1, len(rows)), rows.dtype)
        for factor in factors:
            rest = (rest[:, None] * factor).reshape(-1, len(rows))
        return first, rest

    def total(part: tuple[Array, Array]) -> Float[Array, "g cells"]:
        rows, weights = part
        first, rest = bumps(rows)
        return dot(first, (rest * weights).T)

    def overlaps(rows: Float[Array, "b d"]) -> Float[Array, " b"]:
        first, rest = bumps(rows)
        return jnp.sum(dot(totals.T, first) * rest, axis=0)

    totals = map_blocks(total, (_stacked(ys, block), _stacked(included, block)), 1).sum(0)
    cell = (float(grid[1] - grid[0]) * math.sqrt(2 / math.pi)) ** columns
    return cell * map_blocks(overlaps, _stacked(xs, block), 1).reshape(-1)[: len(xs)]


def _stacked(x: Array, block: int) -> Array:
    """In equal blocks of at most this size, padded with zeros."""
    blocks = -(-len(x) // block)
    padding = [(0, -len(x) % blocks)] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, padding).reshape(blocks, -1, *x.shape[1:])


def on_a_line(
    sums: Callable, xs: Float[Array, "n d"], ys: Float[Array, "l d"], included: Bool[Array, " l"]
) -> list[Shortcut]:
    """For `laplace` or `energy`."""
    if xs.shape[1] > 1 or min(len(xs), len(ys)) < LEAST_SORTED:
        return []

    def row_sums() -> Float[Array, " n"]:
        y = jnp.where(included, ys[:, 0], jnp.inf)
        ordered = sort(y) + tangent_only(y[jnp.argsort(y)])
        below = jnp.searchsorted(jax.lax.stop_gradient(ordered), xs[:, 0])
        return sums(xs[:, 0], ordered, below, jnp.arange(len(y)) < included.sum())

    return [Shortcut(row_sums)]


def laplace(
    x: Float[Array, " n"], y: Float[Array, " l"], below: Int[Array, " n"], kept: Bool[Array, " l"]
) -> Float[Array, " n"]:
    """For exp(-|x - y|), where `y` is sorted, and `below` of it lie under each x."""
    y = jnp.where(kept, y, 0)
    weights = kept.astype(x.dtype)
    rising = jnp.append(0, _decayed_sums(y, weights))
    falling = jnp.append(_decayed_sums(-y[::-1], weights[::-1])[::-1], 0)
    y = jnp.pad(y, 1)
    from_below = rising[below] * jnp.exp(-jnp.abs(x - y[below]))
    return from_below + falling[below] * jnp.exp(-jnp.abs(y[below + 1] - x))


def _decayed_sums(y: Float[Array, " l"], weights: Float[Array, " l"]) -> Float[Array, " l"]:
    """At each j, the weighted sum of exp(yᵢ - yⱼ) over i ≤ j. Each step doubles its reach."""

    def extend(sums: Array, reach: Array) -> tuple[Array, None]:
        further = jnp.roll(sums, reach) * jnp.exp(-jnp.abs(y - jnp.roll(y, reach)))
        return sums + jnp.where(jnp.arange(len(y)) >= reach, further, 0), None

    return jax.lax.scan(extend, weights, 2 ** jnp.arange((len(y) - 1).bit_length()))[0]


def energy(
    x: Float[Array, " n"], y: Float[Array, " l"], below: Int[Array, " n"], kept: Bool[Array, " l"]
) -> Float[Array, " n"]:
    """The same for -|x - y|."""
    running = jnp.cumulative_sum(jnp.where(kept, y, 0), include_initial=True)
    return 2 * running[below] - running[-1] - x * (2 * below - kept.sum())
