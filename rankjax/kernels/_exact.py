"""Exact kernel means, by a shortcut or in tiles, in memory linear in n even under `grad`."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core import compiled
from .._core.blocks import block_size, block_values, map_blocks
from .._data.checks import as_array
from ._base import Kernel, Points, as_kernel, count, take
from ._shortcuts import Shortcut

# XLA reduces a tile without storing it, so tiles can exceed a block, and then use every core.
_TILE_BLOCKS = 2
# Strips cover a triangle of pairs. More of them waste fewer pairs, but narrow ones are slow,
# and each is compiled.
_NARROWEST_STRIP = 100
_MOST_STRIPS = 5


def _side() -> int:
    return math.isqrt(_TILE_BLOCKS * block_values())


def _tile_sum(kernel: Kernel, xs: Points, ys: Points) -> Float[Array, ""]:
    # One axis at a time: a single reduction of the whole tile is many times slower on CPU.
    return kernel.gram(xs, ys).sum(1).sum()


def _tiles(points: Points) -> tuple[Points, Points]:
    """Equal tiles, stacked, and the few rows that are left over."""
    n = count(points)
    tiles = -(-n // _side())
    used = n - n % tiles
    stacked = jax.tree.map(lambda x: x[:used].reshape(tiles, -1, *x.shape[1:]), points)
    return stacked, take(points, slice(used, n))


def _accumulate(term: Callable[[Array], Array], terms: int) -> Float[Array, ""]:
    return jax.lax.map(jax.checkpoint(term, prevent_cse=False), jnp.arange(terms)).sum()


def _cross_sum(kernel: Kernel, xs: Points, ys: Points) -> Float[Array, ""]:
    if count(xs) == 0 or count(ys) == 0:
        return jnp.zeros(())
    if count(xs) < count(ys):
        xs, ys = ys, xs
    if count(xs) <= _side():
        return _tile_sum(kernel, xs, ys)
    tiles, rest = _tiles(xs)
    total = _accumulate(lambda i: _cross_sum(kernel, take(tiles, i), ys), count(tiles))
    return total + _cross_sum(kernel, rest, ys)


def _triangle_sum(kernel: Kernel, xs: Points) -> Float[Array, ""]:
    """The sum over i < j, within one tile."""
    n = count(xs)
    strips = np.clip(n // _NARROWEST_STRIP, 1, _MOST_STRIPS)
    total = -kernel.diagonal(xs).sum() / 2
    for start, stop in itertools.pairwise(np.linspace(0, n, strips + 1, dtype=int)):
        sums = kernel.gram(take(xs, slice(start, n)), take(xs, slice(start, stop))).sum(1)
        # Pairs within the strip's own rows come twice.
        total += jnp.where(np.arange(start, n) < stop, sums / 2, sums).sum()
    return total


def _pair_sum(kernel: Kernel, xs: Points) -> Float[Array, ""]:
    """The sum over i < j."""
    n = count(xs)
    if n < 2:
        return jnp.zeros(())
    if n <= _side():
        return _triangle_sum(kernel, xs)
    tiles, rest = _tiles(xs)
    first, second = (jnp.asarray(index) for index in np.triu_indices(count(tiles), 1))
    return (
        _accumulate(lambda i: _pair_sum(kernel, take(tiles, i)), count(tiles))
        + _accumulate(
            lambda i: _tile_sum(kernel, take(tiles, first[i]), take(tiles, second[i])), len(first)
        )
        + _cross_sum(kernel, take(xs, slice(n - count(rest))), rest)
        + _pair_sum(kernel, rest)
    )


@jax.custom_batching.custom_vmap
def _greatest_in_batch(choice: Int[Array, ""]) -> Int[Array, ""]:
    """One choice for all of a `vmap`, which would otherwise compute every branch of a switch."""
    return choice


@_greatest_in_batch.def_vmap
def _(size: int, batched: list[bool], choices: Array) -> tuple[Array, bool]:
    return _greatest_in_batch(choices.max()), False


def _quickest(
    shortcuts: list[Shortcut], finish: Callable[[Array], Array], by_pairs: Callable[[], Array]
) -> Array:
    """`finish(row_sums)` from the first shortcut that applies to these rows, or `by_pairs()`."""
    ways = [*(lambda way=way: finish(way.row_sums()) for way in shortcuts), by_pairs]
    if not shortcuts or shortcuts[0].applies is True:
        return ways[0]()
    choice = jnp.sum(~jnp.array([shortcut.applies for shortcut in shortcuts]))
    return jax.lax.switch(_greatest_in_batch(choice), [jax.checkpoint(way) for way in ways])


def within_mean(kernel: Kernel, xs: Points) -> Float[Array, ""]:
    """The mean of k(xᵢ, xⱼ) over i ≠ j."""
    total = _quickest(
        kernel.shortcuts(xs, xs, jnp.ones(count(xs), bool)),
        lambda sums: jnp.sum(sums - kernel.diagonal(xs)) / 2,
        lambda: _pair_sum(kernel, xs),
    )
    return total / float(math.comb(count(xs), 2))


def cross_mean(kernel: Kernel, xs: Points, ys: Points) -> Float[Array, ""]:
    shortcuts = kernel.shortcuts(xs, ys, jnp.ones(count(ys), bool))
    total = _quickest(shortcuts, jnp.sum, lambda: _cross_sum(kernel, xs, ys))
    return total / float(count(xs) * count(ys))


def cross_totals(kernel: Kernel, sets: Points, usable: Bool[Array, " m"]) -> Float[Array, " m"]:
    """For each data set, the sum of its mean kernel with the other usable ones."""
    m, n = jax.tree.leaves(sets)[0].shape[:2]
    rows = jax.tree.map(lambda x: x.reshape(m * n, *x.shape[2:]), sets)

    def without_own(sums: Float[Array, " rows"]) -> Float[Array, " m"]:
        own = map_blocks(lambda xs: cross_mean(kernel, xs, xs), sets, block_size(n * n))
        return sums.reshape(m, n).mean(1) / n - own

    def add_offset(totals: Array, offset: Array) -> tuple[Array, None]:
        """Each pair of data sets is computed once, as some data set and the one so far after it."""
        partners = (jnp.arange(m) + offset) % m
        means = map_blocks(
            lambda pair: cross_mean(kernel, *pair), (sets, take(sets, partners)), block_size(n * n)
        )
        # Halfway round, both members of a pair reach each other.
        means = jnp.where(usable & usable[partners], means, 0) / jnp.where(2 * offset == m, 2, 1)
        return totals + means + jnp.roll(means, offset), None

    def by_pairs() -> Float[Array, " m"]:
        offsets = jnp.arange(1, m // 2 + 1)
        return jax.lax.scan(jax.checkpoint(add_offset), jnp.zeros(m), offsets)[0]

    return _quickest(kernel.shortcuts(rows, rows, jnp.repeat(usable, n)), without_own, by_pairs)


def check_two_rows(n: int) -> None:
    if n < 2:
        raise ValueError(
            "MMD needs at least two rows, and the data have one. "
            "The default statistic, `SimulatedScore`, works with a single row."
        )


def mmd2(x: Any, y: Any, kernel: Kernel | Callable) -> Float[Array, ""]:
    """The unbiased estimate of the squared maximum mean discrepancy. It can be negative.

        mean over i ≠ j of k(xᵢ, xⱼ)  +  mean over i ≠ j of k(yᵢ, yⱼ)  -  2 mean of k(xᵢ, yⱼ)

    `x` and `y` have shapes (n, *row) and (l, *row). The kernel needs an explicit bandwidth.

    >>> float(rj.mmd2([0, 1], [3, 4], rj.kernels.Energy()))
    4.0
    """
    x = as_array(x)
    y = as_array(y)
    check_two_rows(min(len(x), len(y)))
    if x.shape[1:] != y.shape[1:] and not x.size // len(x) == y.size // len(y) == 1:
        raise ValueError(f"The rows of x and y differ: the shapes are {x.shape} and {y.shape}.")
    return compiled.run(_mmd2, x, y, as_kernel(kernel).traced(x.shape[1:]))


def _mmd2(x: Array, y: Array, kernel: Kernel) -> Float[Array, ""]:
    kernel = kernel.adapt(x, scales=False)
    xs = kernel.embed(x)
    ys = kernel.embed(y.reshape(len(y), *x.shape[1:]))
    return within_mean(kernel, xs) + within_mean(kernel, ys) - 2 * cross_mean(kernel, xs, ys)
