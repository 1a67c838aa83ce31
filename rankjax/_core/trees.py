"""Pytrees as JAX's compiler sees them: arrays, and everything else."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jaxtyping import PyTree


def _is_array(leaf: Any) -> bool:
    return eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)


def _type_of(array: Any) -> tuple[tuple[int, ...], Any]:
    return array.shape, jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)


class Signature(NamedTuple):
    """All of a pytree but its arrays' values. Trees with equal signatures compile alike."""

    structure: Any
    # An array's shape and dtype, or another leaf with its type, since 1 == 1.0 == True.
    leaves: tuple[Hashable, ...]
    is_array: tuple[bool, ...]

    def rebuild(self, arrays: Sequence[Any]) -> PyTree:
        remaining = iter(arrays)
        return self.structure.unflatten(
            next(remaining) if is_array else leaf[0]  # pyright: ignore[reportIndexIssue]
            for leaf, is_array in zip(self.leaves, self.is_array, strict=True)
        )


def take_apart(tree: PyTree) -> tuple[list[Any], Signature]:
    """The arrays, and what `rebuild` needs to put the tree together again."""
    leaves, structure = jax.tree.flatten(tree)
    is_array = tuple(map(_is_array, leaves))
    described = tuple(_type_of(x) if _is_array(x) else (x, type(x)) for x in leaves)
    return list(filter(_is_array, leaves)), Signature(structure, described, is_array)


def shapes_of(tree: PyTree) -> PyTree:
    """The tree with only the shape and dtype of each array."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(*_type_of(x)) if _is_array(x) else x, tree)


class Uncompared[T]:
    """Rides in a static field, and has no say in whether compiled code is reused.

    Code that is being compiled may read it only where the other fields determine its value.
    """

    def __init__(self, value: T) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Uncompared)

    def __hash__(self) -> int:
        return 0


def replace[T](module: T, **changes: Any) -> T:
    """A copy of a module with other fields. Its `__init__` is not run, so nothing is checked."""
    changed = object.__new__(type(module))
    vars(changed).update(vars(module), **changes)
    return changed
