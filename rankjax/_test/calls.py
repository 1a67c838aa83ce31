"""Calling compiled code that holds a test."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from .._simulators.from_numpy import run_guarded

if TYPE_CHECKING:
    from .rank_test import RankTest


def replace(test: RankTest, **changes: Any) -> RankTest:
    """A copy with other fields, which are taken as already checked."""
    changed = copy.copy(test)
    for name, value in changes.items():
        object.__setattr__(changed, name, value)
    return changed


def run(test: RankTest, compiled: Callable, *args: Any) -> Any:
    """`compiled(test, *args)`, with a NumPy simulator's exceptions intact."""
    return run_guarded(test.simulate, compiled, test, *args)


def bind(fn: Callable, test: RankTest, *fixed: Any) -> Callable:
    """`fn(test, *fixed, *arrays)`, compiled, for a loop that passes and gets NumPy arrays.

    The fixed arguments are flattened and sent to the device once, not at every call.
    """
    arrays, static = eqx.partition((test, *fixed), eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)
    constants, skeleton = jax.tree.flatten(static)
    leaves, recipe = jax.device_put(leaves), (fn, structure, tuple(constants), skeleton)
    return lambda *args: jax.tree.map(
        np.asarray, run_guarded(test.simulate, _bound_caller(), recipe, leaves, args)
    )


@functools.cache
def _bound_caller() -> Callable:
    """Made on first use, as asking for the back end would rule out `jax.distributed.initialize`."""
    # Compilation is most of a first answer. Here these options halve it, at no cost in run time.
    quick = jax.default_backend() == "cpu" and jax.__version_info__ < (0, 11)
    options = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
    return jax.jit(_call_bound, static_argnums=0, compiler_options=options if quick else None)


def _call_bound(recipe: tuple, leaves: list[Array], args: tuple) -> Any:
    fn, structure, constants, skeleton = recipe
    return fn(*eqx.combine(structure.unflatten(leaves), skeleton.unflatten(constants)), *args)
