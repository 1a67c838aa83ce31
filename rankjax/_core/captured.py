"""Notices when the variables that a user's function captures have changed.

JAX caches compiled code by the function object, so it would go on using a global covariate's old
values. In a notebook that is a silent wrong answer.
"""

import hashlib
import numbers
import types
from collections.abc import Iterator
from typing import Any

import jax
import jax.core
import numpy as np
from jaxtyping import PyTree


def fingerprint(functions: PyTree) -> str:
    """A digest of the numbers and arrays that the functions in a pytree read from outside."""
    digest, seen = hashlib.sha256(), set()

    def visit(value: Any) -> None:
        for leaf in jax.tree.leaves(value, is_leaf=lambda x: isinstance(x, dict)):
            if isinstance(leaf, types.FunctionType):
                if leaf not in seen:
                    seen.add(leaf)
                    digest.update(leaf.__code__.co_code)
                    visit([*_captured(leaf), leaf.__code__.co_consts])
            elif isinstance(leaf, dict):
                visit(list(leaf.values()))  # JAX would sort the keys, which need not be sortable
            elif isinstance(leaf, numbers.Number | str):
                digest.update(repr(leaf).encode())
            elif _is_data(leaf):
                digest.update(np.ascontiguousarray(leaf).tobytes())

    visit([leaf for leaf in jax.tree.leaves(functions) if isinstance(leaf, types.FunctionType)])
    return digest.hexdigest()


def _is_data(leaf: Any) -> bool:
    if isinstance(leaf, jax.Array):
        keyed = jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return not (keyed or isinstance(leaf, jax.core.Tracer) or leaf.is_deleted())
    return hasattr(type(leaf), "__array__")


def _captured(fn: types.FunctionType) -> Iterator[Any]:
    """Its closure and the globals that it names. Functions of other modules are not followed."""
    values = [fn.__globals__.get(name) for name in _names(fn.__code__)]
    for cell in fn.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    for value in values:
        if not isinstance(value, types.FunctionType) or value.__globals__ is fn.__globals__:
            yield value


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
