"""A scalar function of theta: what an interval is for."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .captured import fingerprint
from .parameters import Parameters, unknown_name

Of = str | Callable[[PyTree], Any]
# Functions are evaluated this many thetas at a time, so that they compile once.
_BATCH = 256
_RELATIVE_STEP = 1e-4


class Quantity(eqx.Module):
    """A parameter's name, or a function of theta in JAX or in plain Python."""

    of: Of
    _captured: str = eqx.field(static=True)

    def __init__(self, of: Of) -> None:
        if not (isinstance(of, str) or callable(of)):
            raise TypeError(f"Expected a parameter's name or a function of theta, not {of!r}.")
        self.of, self._captured = of, fingerprint(of)

    def index(self, theta: Parameters) -> int | None:
        """Its place in the parameter vector, if it is a parameter."""
        if not isinstance(self.of, str):
            return None
        names = theta.names()
        if self.of not in names:
            raise unknown_name(self.of, names, "one of the parameters")
        return names.index(self.of)

    def gradient(self, theta: Parameters) -> Float[Array, " p"]:
        x = theta.vector()
        if (index := self.index(theta)) is not None:
            return jnp.zeros_like(x).at[index].set(1)
        if self._traceable(theta):
            return jax.grad(self._value, argnums=1)(theta, x)
        return jax.pure_callback(
            lambda theta, x: self._differences(jax.device_get(theta), np.array(x, float)).astype(
                x.dtype
            ),
            jax.ShapeDtypeStruct(x.shape, x.dtype),
            *jax.lax.stop_gradient((theta, x)),
            vmap_method="sequential",
        )

    def on_host(self, theta: Parameters) -> tuple[Callable, Callable]:
        """NumPy functions: the values at a stack of vectors, and the gradient at one."""
        if (index := self.index(theta)) is not None:
            return lambda xs: xs[:, index], lambda x: np.eye(len(x))[index]
        if not self._traceable(theta):
            return (
                lambda xs: np.array([self._value(theta, x) for x in xs], float),
                lambda x: self._differences(theta, x),
            )

        def both(xs: np.ndarray) -> list[np.ndarray]:
            padded = np.resize(xs, (-(-len(xs) // _BATCH), _BATCH, xs.shape[1]))
            parts = [_values_and_gradients(self, theta, batch) for batch in padded]
            return [np.concatenate(p, dtype=float)[: len(xs)] for p in zip(*parts, strict=True)]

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

    def _traceable(self, theta: Parameters) -> bool:
        if theta.bounds is not None and theta.bounds.integers:
            return False  # autodiff would give 0 for them
        try:
            jax.eval_shape(lambda: self._value(theta, theta.vector()))
        except TypeError:  # JAX's tracing errors are TypeErrors; any other recurs on the host
            return False
        return True

    def _differences(self, theta: Parameters, x: np.ndarray) -> np.ndarray:
        steps, low, high = _RELATIVE_STEP * np.where(x == 0, 1, np.abs(x)), -np.inf, np.inf
        if (bounds := theta.bounds) is not None:
            steps, low, high = np.where(bounds.step, bounds.step, steps), bounds.low, bounds.high
        above, below = (np.clip(x + sign * np.diag(steps), low, high) for sign in (1, -1))
        rises = [self._value(theta, a) - self._value(theta, b) for a, b in zip(above, below)]  # noqa: B905
        return np.array(rises) / np.diag(above - below)


@eqx.filter_jit
def _values_and_gradients(quantity: Quantity, theta: Parameters, xs: Any) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(lambda x: quantity._value(theta, x)))(xs)
