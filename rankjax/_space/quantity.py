"""A scalar function of theta: what an interval is for."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._core import compiled
from .._core.callbacks import call_host
from .._core.limits import unknown_name
from .._core.program import Program, derivative_rules
from .parameters import Parameters

Of = str | Callable[[PyTree], Any]
# Functions are evaluated this many thetas at a time, so that they compile once.
_BATCH = 256
# Of a central difference, for a function that JAX cannot trace.
_RELATIVE_STEP = 1e-4


@dataclasses.dataclass(frozen=True, eq=False)
class Quantity:
    """A parameter's name, or a function of theta in JAX or in plain Python."""

    of: Of

    def __post_init__(self) -> None:
        if not (isinstance(self.of, str) or callable(self.of)):
            raise TypeError(f"Expected a parameter's name or a function of theta, not {self.of!r}.")

    def gradient(self, theta: Parameters) -> Float[Array, " p"]:
        x = theta.vector()
        if isinstance(self.of, str):
            # A NumPy constant is data to a `Program`, so all the names share compiled code.
            return jnp.asarray(np.arange(len(x)) == theta.index(self.of), x.dtype)
        if (program := self._traced(theta)) is not None:
            return jax.grad(program, argnums=1)(theta, x)
        arrays, rest = eqx.partition(theta, eqx.is_array)
        return call_host(
            lambda arrays, x: self._differences(eqx.combine(arrays, rest), x.astype(float)),
            jax.ShapeDtypeStruct(x.shape, x.dtype),
            arrays,
            x,
            vmap_method="sequential",
        )

    def on_host(self, theta: Parameters) -> tuple[Callable, Callable]:
        """NumPy functions: the values at a stack of vectors, and the gradient at one."""
        if isinstance(self.of, str):
            index = theta.index(self.of)
            return lambda xs: xs[:, index], lambda x: np.eye(len(x))[index]
        if (program := self._traced(theta)) is None:
            return (
                lambda xs: np.array([self._value(theta, x) for x in xs], float),
                lambda x: self._differences(theta, x),
            )
        evaluate = compiled.bind(_values_and_gradients, program, theta, derivative_rules(program))

        def both(xs: np.ndarray) -> list[np.ndarray]:
            padded = np.resize(xs, (-(-len(xs) // _BATCH), _BATCH, xs.shape[1]))
            parts = zip(*map(evaluate, padded), strict=True)
            return [np.concatenate(part, dtype=float)[: len(xs)] for part in parts]

        return lambda xs: both(xs)[0], lambda x: both(x[None])[1][0]

    def _value(self, theta: Parameters, x: Any) -> Any:
        assert callable(self.of)
        unpacked = theta.at(x).unpack()
        if isinstance(x, np.ndarray):
            unpacked = jax.tree.map(lambda a: a[()] if eqx.is_array(a) else a, unpacked)
        try:
            value = self.of(unpacked)
        except KeyError as error:
            if isinstance(unpacked, dict):
                raise unknown_name(error.args[0], list(unpacked), "one of the parameters") from None
            raise
        value = x.__array_namespace__().asarray(value, dtype=x.dtype)
        if value.size != 1:
            raise ValueError(f"A function of theta must return one number, not {value.shape}.")
        return value.reshape(())

    def _traced(self, theta: Parameters) -> Program | None:
        if theta.bounds is not None and theta.bounds.integers:
            return None  # autodiff would give 0 for them
        try:
            return Program.trace(self._value, theta, np.zeros(theta.size))
        except TypeError:  # JAX's tracing errors are TypeErrors; any other recurs on the host
            return None

    def _differences(self, theta: Parameters, x: np.ndarray) -> np.ndarray:
        steps = _RELATIVE_STEP * np.where(x == 0, 1, np.abs(x))
        low, high = -np.inf, np.inf
        if (bounds := theta.bounds) is not None:
            steps = np.where(bounds.step, bounds.step, steps)
            low, high = bounds.low, bounds.high
        above, below = (np.clip(x + sign * np.diag(steps), low, high) for sign in (1, -1))
        pairs = zip(above, below, strict=True)
        rises = [self._value(theta, a) - self._value(theta, b) for a, b in pairs]
        return np.array(rises) / np.diag(above - below)


def named_quantities(theta: Parameters, derived: Mapping[str, Of] | None) -> dict[str, Quantity]:
    """The parameters in the order of the bounds, and then the derived ones."""
    if not isinstance(derived, Mapping | None):
        raise TypeError('`derived` must be a dict of name to function, such as {"mean": fn}.')
    names = theta.names()
    quantities = {names[j]: Quantity(names[j]) for j in theta.display_order()}
    for name, fn in (derived or {}).items():
        if name in quantities:
            raise ValueError(f"The derived name {name!r} is already a parameter's.")
        quantities[name] = Quantity(fn)
    return quantities


def _values_and_gradients(
    program: Program, theta: Parameters, rules: Hashable, xs: Float[Array, "batch p"]
) -> tuple[Float[Array, " batch"], Float[Array, "batch p"]]:
    return jax.vmap(jax.value_and_grad(lambda x: program(theta, x)))(xs)
