"""Calls from compiled code to NumPy code."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree


def call_host(fn: Callable, result: jax.ShapeDtypeStruct, *args: PyTree, vmap_method: str) -> Array:
    """`jax.pure_callback`, for a function that gets NumPy arrays and returns one.

    Values of 64 bits cross as pairs of 32. A callback runs on another thread, where a
    `with jax.enable_x64()` is not in force, and JAX would round them.
    """
    leaves, structure = jax.tree.flatten(jax.lax.stop_gradient(args))
    dtypes = [leaf.dtype for leaf in leaves]

    def on_host(*packed: Any) -> np.ndarray:
        # Using JAX arrays inside a callback can deadlock.
        arrays = [_join(np.asarray(x), dtype) for x, dtype in zip(packed, dtypes, strict=True)]
        value = fn(*structure.unflatten(arrays))
        with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinity
            value = np.array(value, result.dtype)
        return value[..., None].view(np.uint32) if _is_wide(result.dtype) else value

    packed = [_as(leaf, np.uint32) if _is_wide(leaf.dtype) else leaf for leaf in leaves]
    if not _is_wide(result.dtype):
        return jax.pure_callback(on_host, result, *packed, vmap_method=vmap_method)
    halves = jax.ShapeDtypeStruct((*result.shape, 2), np.uint32)
    return _as(jax.pure_callback(on_host, halves, *packed, vmap_method=vmap_method), result.dtype)


def _is_wide(dtype: Any) -> bool:
    return dtype.itemsize == 8 and dtype.kind in "fiu"


def _as(x: Array, dtype: Any) -> Array:
    return jax.lax.bitcast_convert_type(x, dtype)


def _join(x: np.ndarray, dtype: Any) -> np.ndarray:
    return np.ascontiguousarray(x).view(dtype)[..., 0] if _is_wide(dtype) else x
