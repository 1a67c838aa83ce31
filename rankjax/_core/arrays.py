"""Small array routines that stay finite, differentiable and quick on XLA's CPU back end."""

import contextlib
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

# Up to this many items, comparing all pairs compiles and runs faster than a binary search.
_MOST_COMPARED = 1024


def float_dtype() -> np.dtype:
    """The working precision: float64 if the user has turned it on."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


@contextlib.contextmanager
def usual_promotion() -> Iterator[None]:
    """Our code broadcasts and mixes dtypes, also for users who have made JAX strict about both."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def stop_gradient(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: lax.stop_gradient(x) if eqx.is_inexact_array(x) else x, tree)


@jax.custom_jvp
def tangent_only(x: Array) -> Array:
    """Zero, with the derivative of `x`. Where no derivative is taken, `x` is never computed."""
    return jnp.zeros_like(x)


tangent_only.defjvp(lambda primals, tangents: (jnp.zeros_like(primals[0]), tangents[0]))


def dot(a: Any, b: Any) -> Any:
    """A matrix product in full precision; GPUs default to TF32. NumPy's arrays stay NumPy's."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a @ b
    return jnp.matmul(a, b, precision="highest")


def shared_quantile(z: Float[Array, " m"], usable: Bool[Array, " m"], share: float) -> Array:
    """A quantile of the finite, usable values, or 0 if there are none."""
    usable = usable & jnp.isfinite(z)
    ordered = sort(jnp.where(usable, z, jnp.nan))
    return jnp.nan_to_num(ordered[(share * jnp.maximum(usable.sum() - 1, 0)).astype(int)])


def safe_sqrt(x: Array) -> Array:
    """Zero at and below zero, with a finite gradient there."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def positive_or(x: Array, fallback: Array | float) -> Array:
    return jnp.where(x > 0, x, fallback)


def sort(x: Array) -> Array:
    """Sorts the last axis, NaN last, with no gradient.

    It sorts the bit patterns, as XLA's CPU back end sorts integers eight times as fast as floats.
    """
    integer = jnp.dtype(f"int{8 * x.dtype.itemsize}")
    top = jnp.iinfo(integer).max

    def reorder(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ top, bits)

    bits = reorder(lax.bitcast_convert_type(lax.stop_gradient(x), integer))
    bits = lax.sort(jnp.where(jnp.isnan(x), top, bits), is_stable=False)
    return lax.bitcast_convert_type(reorder(bits), x.dtype)


def repeat_usable(items: Array, usable: Bool[Array, " items"]) -> Array:
    """The items, with the usable ones repeated in place of the others. Zeros if there are none."""
    wanted = jnp.arange(len(items)) % jnp.maximum(usable.sum(), 1) + 1
    method = "compare_all" if len(items) <= _MOST_COMPARED else "scan"
    source = jnp.searchsorted(jnp.cumsum(usable), wanted, method=method)
    return jnp.where(usable.any(), items[jnp.minimum(source, len(items) - 1)], 0)


def repeat_finite(items: Array) -> Array:
    return repeat_usable(items, jnp.isfinite(items).reshape(len(items), -1).all(1))


def quantiles(x: Float[Array, "d n"], probabilities: np.ndarray) -> Float[Array, "d k"]:
    """Order statistics of each row, with the gradient of the values that they pick."""
    picked = sort(x)[:, np.round(probabilities * (x.shape[1] - 1)).astype(int)]
    source = jnp.argmax(x[:, None, :] == picked[:, :, None], axis=-1)
    return picked + tangent_only(jnp.take_along_axis(x, source, axis=-1))


def spread(x: Float[Array, "d n"]) -> Float[Array, " d"]:
    """A positive scale for each row: (mean √|difference|)², over the pairs that differ.

    For normal data it equals the median distance. Unlike the median it needs no sort and survives
    ties; unlike the mean it survives Cauchy tails.
    """
    roots = safe_sqrt(jnp.abs(x - jnp.roll(x, 1, axis=1)))
    scale = (roots.sum(1) / jnp.maximum((roots > 0).sum(1), 1)) ** 2
    return positive_or(scale, positive_or(jnp.abs(x[:, 0]), 1))


def whitener(covariance: Float[Array, "k k"]) -> Float[Array, "k k"]:
    """The lower-triangular W for which W C Wᵀ is the identity."""
    identity = jnp.eye(len(covariance), dtype=covariance.dtype)
    factor = lax.linalg.cholesky(covariance, symmetrize_input=False)
    return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
