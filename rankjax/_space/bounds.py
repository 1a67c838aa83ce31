"""The parameter space."""

import numbers
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core.arrays import float_dtype
from .._core.limits import precision_error

BoundsLike = Mapping[str, Any]


class Bounds(eqx.Module):
    """A box. Its arrays run over the entries of theta in sorted name order, as JAX's do.

    A fixed parameter is no part of the box: it is only handed on to the user's functions.
    """

    names: tuple[str, ...] = eqx.field(static=True)  # in the user's order
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    integers: frozenset[str] = eqx.field(static=True)
    # Python numbers, so that they are exact and can set a shape.
    fixed: dict[str, float]
    low: np.ndarray
    high: np.ndarray
    # The spacing of an integer parameter's values, and 0 for any other.
    step: np.ndarray
    # Rounded inward, since float32(0.01) is less than 0.01.
    inner_low: np.ndarray
    inner_high: np.ndarray

    def __init__(self, bounds: BoundsLike) -> None:
        if not isinstance(bounds, Mapping):
            raise TypeError(
                f'`bounds` must be a dict of name to (low, high), such as {{"rate": (0.01, 10)}}, '
                f"not {bounds!r}."
            )
        for name in bounds:
            if not isinstance(name, str):
                raise TypeError(f"The names in `bounds` must be strings, not {name!r}.")
        self.fixed = {name: _fixed(name, x) for name, x in bounds.items() if _is_number(x)}
        ends = {name: _ends(name, x) for name, x in bounds.items() if name not in self.fixed}
        self.names = tuple(ends)
        self.shapes = tuple(end.shape[1:] for end in ends.values())
        self.integers = frozenset(name for name in ends if isinstance(bounds[name], range))
        columns = [ends[name].reshape(3, -1) for name in sorted(ends)]
        self.low, self.high, self.step = np.hstack([np.empty((3, 0)), *columns])
        self.inner_low = _round_inward(self.low, self.high)
        self.inner_high = _round_inward(self.high, self.low)

    def contains(self, x: Float[Array, " p"]) -> Bool[Array, ""]:
        on_lattice = (self.step == 0) | (x == self.clip(x))
        return jnp.all((x >= self.low) & (x <= self.high) & jnp.isfinite(x) & on_lattice)

    def clip(self, x: Float[Array, "*batch p"]) -> Float[Array, "*batch p"]:
        """The nearest point of the space. Unlike `jnp.clip`, it keeps the gradient on an end."""
        low = self.inner_low
        high = self.inner_high
        whole = self.step > 0
        x = jnp.where(jnp.isfinite(x), x, 0)
        x = jnp.where(x < low, low, jnp.where(x > high, high, x))
        origin = jnp.where(whole, low, 0)
        step = jnp.where(whole, self.step, 1)
        return jnp.where(whole, origin + step * jnp.round((x - origin) / step), x)

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.high - self.low).all())

    def points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniform in finite bounds."""
        points = rng.uniform(self.low, self.high + self.step, (count, len(self.low)))
        whole = self.step > 0
        points[:, whole] -= (points - self.low)[:, whole] % self.step[whole]
        return np.clip(points, self.inner_low, self.inner_high)

    def example(self) -> dict[str, np.ndarray]:
        """A theta of the right shapes."""
        return {name: np.zeros(shape) for name, shape in zip(self.names, self.shapes, strict=True)}


def _is_number(bound: Any) -> bool:
    return isinstance(bound, numbers.Real) or (eqx.is_array(bound) and bound.shape == ())


def _fixed(name: str, value: Any) -> float:
    if np.isnan(value):
        raise ValueError(f"`bounds` fixes {name!r} at NaN.")
    return np.asarray(value).item()


def _ends(name: str, bound: Any) -> np.ndarray:
    """Low, high and step, stacked."""
    if isinstance(bound, range):
        if len(bound) < 2 or bound.step < 0:
            raise ValueError(f"The bound of {name!r}, {bound}, needs two or more rising values.")
        return np.array([bound[0], bound[-1], bound.step], float)
    try:
        low, high = bound
        low = np.asarray(-np.inf if low is None else low, float)
        high = np.asarray(np.inf if high is None else high, float)
        ends = np.stack(np.broadcast_arrays(low, high, 0.0))
    except (TypeError, ValueError):
        raise TypeError(
            f"The bound of {name!r} must be (low, high), with numbers or arrays of one shape, "
            f"a `range`, or one number to fix it, not {bound!r}."
        ) from None
    if not np.all(low < high):
        raise ValueError(
            f"The bound of {name!r} is {bound!r}, but low must be below high. "
            "To hold a parameter fixed, give one number in place of the pair."
        )
    with np.errstate(over="ignore"):
        if np.any(low.astype(float_dtype()) == high.astype(float_dtype())):
            raise precision_error(f"The two ends of the bound of {name!r} round to one number")
    return ends


def _round_inward(end: np.ndarray, other: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        rounded = end.astype(float_dtype())
        outside = np.where(end < other, rounded < end, rounded > end)
        return np.where(outside, np.nextafter(rounded, other.astype(rounded.dtype)), rounded)
