"""Any pytree theta, seen as a vector of parameters."""

import dataclasses
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from .._core import devices
from .._core.arrays import float_dtype, is_traced
from .._core.limits import unknown_name
from . import networks
from .bounds import Bounds


class Parameters(eqx.Module):
    """A theta, split into the arrays that are parameters and everything else."""

    free: PyTree
    frozen: PyTree
    bounds: Bounds | None

    @classmethod
    def of(cls, theta: PyTree, bounds: Bounds | None) -> "Parameters":
        if theta is None or (isinstance(theta, Mapping) and not theta):
            theta = {}
            bounds = Bounds({}) if bounds is None else bounds
        if bounds is not None:
            return cls(_match(theta, bounds), bounds.fixed, bounds)
        theta = networks.split_modules(theta)
        picks = jax.tree.map(
            lambda node: networks.weights(node) if networks.is_network(node) else _is_number(node),
            theta,
            is_leaf=networks.is_network,
        )
        free, frozen = eqx.partition(theta, picks)
        if not jax.tree.leaves(free):
            raise TypeError(f"theta holds no parameters (floats or float arrays): {theta!r}.")
        # One dtype for 1, 1.0 and a weakly typed array, so that they share compiled code.
        return cls(jax.tree.map(_as_float, free), frozen, None)

    @property
    def size(self) -> int:
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.free))

    def vector(self) -> Float[Array, " p"]:
        return self.ravel(self.free)

    def host_vector(self) -> np.ndarray:
        parts = [np.asarray(x, float).ravel() for x in jax.tree.leaves(self.free)]
        return np.concatenate(parts or [np.empty(0)])

    @staticmethod
    def ravel(free: PyTree) -> Float[Array, " p"]:
        parts = [jnp.ravel(x).astype(float) for x in jax.tree.leaves(free)]
        return jnp.concatenate(parts or [jnp.empty(0)])

    def at(self, vector: Any) -> "Parameters":
        """The same theta with other values. Leading axes of `vector` go to every parameter."""
        leaves, structure = jax.tree.flatten(self.free)
        stops = np.cumsum([leaf.size for leaf in leaves])
        parts = [
            vector[..., stop - x.size : stop].reshape(vector.shape[:-1] + x.shape).astype(x.dtype)
            for x, stop in zip(leaves, stops, strict=True)
        ]
        return dataclasses.replace(self, free=jax.tree.unflatten(structure, parts))

    def inside(self) -> Bool[Array, ""]:
        x = self.vector()
        return jnp.isfinite(x).all() if self.bounds is None else self.bounds.contains(x)

    def clipped(self) -> "Parameters":
        return self if self.bounds is None else self.at(self.bounds.clip(self.vector()))

    def unpack(self) -> PyTree:
        """Theta as the user's functions expect it."""
        if self.bounds is None:
            return networks.merge_modules(eqx.combine(self.free, self.frozen))
        integer = jax.dtypes.canonicalize_dtype(np.int64)
        free = {name: self.free[name] for name in self.bounds.names}
        whole = {name: free[name].astype(integer) for name in self.bounds.integers}
        return free | whole | self.frozen

    def result(self, vector: np.ndarray, place: devices.Devices = ()) -> PyTree:
        """The theta to hand back for a vector, or for a stack of them."""
        if self.bounds is not None:
            vector = np.clip(vector, self.bounds.inner_low, self.bounds.inner_high)
        moved = self.at(vector)
        if self.bounds is not None and vector.ndim > 1:
            stacked = {name: np.full(vector.shape[:-1], x) for name, x in self.frozen.items()}
            moved = dataclasses.replace(moved, frozen=stacked)
        return jax.tree.map(
            lambda x: devices.hold(x, place) if isinstance(x, np.ndarray) else x, moved
        ).unpack()

    def index(self, name: str) -> int:
        """The place in the vector of an entry such as "rate" or "w[0]"."""
        if self.bounds is not None and name in self.bounds.fixed:
            raise ValueError(f"{name!r} is fixed by `bounds`. Give it a (low, high) to free it.")
        names = self.names()
        if name not in names:
            raise unknown_name(name, names, "one of the parameters")
        return names.index(name)

    def leaf_names(self) -> list[str]:
        module = isinstance(self.free, networks.SplitModule)
        paths = jax.tree.leaves_with_path(self.free.params if module else self.free)
        names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
        return [name.removesuffix(".value") if module else name or "theta" for name in names]

    def names(self) -> list[str]:
        """One for each entry of the vector, such as "rate" or "w[0]"."""
        return [
            f"{name}[{', '.join(map(str, index))}]" if index else name
            for name, leaf in zip(self.leaf_names(), jax.tree.leaves(self.free), strict=True)
            for index in np.ndindex(leaf.shape)
        ]

    def display_order(self) -> list[int]:
        """The entries of the vector in the order of the user's bounds."""
        if self.bounds is None:
            return list(range(self.size))
        places = [self.bounds.names.index(name) for name in sorted(self.bounds.names)]
        sizes = [math.prod(self.bounds.shapes[place]) for place in places]
        return np.argsort(np.repeat(places, sizes), kind="stable").tolist()


def checked(theta: PyTree, bounds: Bounds | None, name: str) -> Parameters:
    """A concrete theta that must lie in the space. Errors call it by `name`."""
    if bounds is not None and isinstance(theta, Mapping):
        for key in bounds.fixed.keys() & theta.keys():
            if not _same_number(theta[key], bounds.fixed[key]):
                raise ValueError(
                    f"`{name}` has {key} = {theta[key]}, but `bounds` fixes it at "
                    f"{bounds.fixed[key]}."
                )
    parameters = Parameters.of(theta, bounds)
    x = parameters.host_vector()
    bad = ~np.isfinite(x)
    if bounds is not None:
        low, high = (end.astype(float_dtype()) for end in (bounds.low, bounds.high))
        whole = bounds.step > 0
        bad |= (x < low) | (x > high)
        bad[whole] |= (x - low)[whole] % bounds.step[whole] != 0
    for j in np.flatnonzero(bad):
        problem = "is not finite"
        if bounds is not None:
            problem = f"is outside its bounds, {bounds.low[j]:g} to {bounds.high[j]:g}"
            problem += f" in steps of {bounds.step[j]:g}" if bounds.step[j] else ""
        raise ValueError(f"`{name}` has {parameters.names()[j]} = {x[j]:g}, which {problem}.")
    return parameters


def check_names(given: Collection[str], known: Sequence[str], what: str) -> None:
    for name in given:
        if name not in known:
            raise unknown_name(name, known, "one of the parameters")
    if missing := [name for name in known if name not in given]:
        raise ValueError(f"{what} has no value for {', '.join(map(repr, missing))}.")


def _is_number(leaf: Any) -> bool:
    if eqx.is_array(leaf):
        return any(jnp.issubdtype(leaf.dtype, kind) for kind in (jnp.floating, jnp.signedinteger))
    return isinstance(leaf, numbers.Real) and not isinstance(leaf, bool)


def _as_float(leaf: Any) -> Any:
    if any(isinstance(part, jax.Array) for part in jax.tree.leaves(leaf)):
        keep = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)
        return jnp.asarray(leaf, leaf.dtype if keep else float)
    return np.asarray(leaf, float_dtype())


def _same_number(given: Any, fixed: Any) -> Any:
    """Whether they are equal in the working precision."""
    return (_as_float(given).astype(float_dtype()) == _as_float(fixed)).all()


def _match(theta: PyTree, bounds: Bounds) -> dict[str, Any]:
    if not isinstance(theta, Mapping):
        raise TypeError(
            f"With bounds, theta must be a dict with the names {', '.join(bounds.names)}, "
            f"not a {type(theta).__name__}."
        )
    check_names([name for name in theta if name not in bounds.fixed], bounds.names, "theta")
    free = {name: _as_float(theta[name]).astype(float_dtype()) for name in sorted(bounds.names)}
    for name in bounds.fixed.keys() & theta.keys():
        # Another value for a fixed parameter lies outside the bounds, as NaN does.
        agrees = _same_number(theta[name], bounds.fixed[name])
        if not free and not is_traced(agrees) and not agrees:
            raise ValueError(f"`bounds` fixes {name} at {bounds.fixed[name]}, not {theta[name]}.")
        where = jnp.where if is_traced((free, agrees)) else np.where
        free = {key: where(agrees, x, np.nan) for key, x in free.items()}
    for name, shape in zip(bounds.names, bounds.shapes, strict=True):
        if free[name].shape != shape:
            raise ValueError(
                f"theta[{name!r}] has shape {free[name].shape}, but its bounds have shape {shape}. "
                "Give a vector parameter array ends; use `jax.vmap` or `region` for many thetas."
            )
    return free
