"""The one cache of compiled code.

A function is compiled for the signature of its arguments and for its devices. Users' functions
reach it as `Program`s, so the same computation is compiled once, whatever object expressed it.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import PyTree

from . import devices
from .arrays import is_traced, usual_promotion
from .trees import Signature, take_apart

# An analysis compiles about three functions, which keep some 33 MB and 440 memory maps between
# them. Linux allows a process 65,530 maps.
CACHED_FUNCTIONS = 32
# JAX never forgets the traces of its own functions, about 1 MB for each analysis of a new shape,
# and can only drop all of its caches at once. So that is done rarely.
COMPILATIONS_PER_CLEARING = 512
_COMPILATIONS = itertools.count(1)


@functools.lru_cache(CACHED_FUNCTIONS)
def _jitted(fn: Callable, signature: Signature, sharing: devices.Devices) -> Callable:
    """JAX holds its caches weakly, so the code is freed with the closure that is made here."""
    if next(_COMPILATIONS) % COMPILATIONS_PER_CLEARING == 0:
        jax.clear_caches()

    def call(arrays: list[Any], *args: Any) -> Any:
        with usual_promotion(), devices.sharing_among(sharing):
            return fn(*signature.rebuild(arrays), *args)

    call.__name__ = fn.__name__
    return jax.jit(call)


def _prepare(fn: Callable, args: PyTree) -> tuple[Callable, list[Any]]:
    arrays, signature = take_apart(args)
    if is_traced(arrays):
        # The user's own transformation decides where this runs.
        return _jitted(fn, signature, ()), arrays
    chosen = devices.chosen(arrays)
    jitted = _jitted(fn, signature, chosen or tuple(jax.devices()))
    return jitted, devices.put(arrays, chosen)


def run(fn: Callable, *args: PyTree) -> PyTree:
    """`fn(*args)`, compiled. `fn` is a module's own function, and returns arrays."""
    jitted, arrays = _prepare(fn, args)
    with devices.outside_mesh():
        return jitted(arrays)


def bind(fn: Callable, *fixed: PyTree) -> Callable:
    """`lambda *arrays: fn(*fixed, *arrays)`, compiled, for a loop on the host.

    The fixed arguments are flattened and sent to the device once, not at every call.
    """
    jitted, arrays = _prepare(fn, fixed)
    arrays = [devices.hold(array) for array in arrays]

    def call(*args: Any) -> PyTree:
        with devices.outside_mesh():
            return jitted(arrays, *args)

    return call
