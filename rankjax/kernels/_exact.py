"""Exact kernel means, in tiles: each pair once, in memory linear in n even under `grad`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import compiled
from .._core.blocks import block_values
from .._data.checks import as_array
from ._base import Kernel, Points, as_kernel, count, take

# XLA reduces a tile without storing it, so tiles can exceed a block, and then use every core.
_TILE_BLOCKS = 2
# Below this side, the pairs that halving saves cost less than the extra operations.
_SMALLEST_SIDE = 200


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


def _pair_sum(kernel: Kernel, xs: Points) -> Float[Array, ""]:
    """The sum over i < j."""
    n = count(xs)
    if n < 2:
        return jnp.zeros(())
    if n < 2 * _SMALLEST_SIDE:
        return (_tile_sum(kernel, xs, xs) - kernel.diagonal(xs).sum()) / 2
    if n <= _side():
        left = take(xs, slice(n // 2))
        right = take(xs, slice(n // 2, n))
        return _tile_sum(kernel, left, right) + _pair_sum(kernel, left) + _pair_sum(kernel, right)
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


def within_mean(kernel: Kernel, xs: Points) -> Float[Array, ""]:
    """The mean of k(xᵢ, xⱼ) over i ≠ j."""
    return _pair_sum(kernel, xs) / float(math.comb(count(xs), 2))


def cross_mean(kernel: Kernel, xs: Points, ys: Points) -> Float[Array, ""]:
    return _cross_sum(kernel, xs, ys) / float(count(xs) * count(ys))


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
