"""A simulator, traced once, checked, and cut into its noise and the rest.

The noise does not change with theta, so a search draws it once and keeps it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core import networks
from .._core.data import check_shape
from .._core.parameters import Parameters, unknown_name
from .from_numpy import NumpySimulator

Simulator = Callable[[PRNGKeyArray, PyTree, int], Any]

_VOID = "so the guarantee is void. Draw every random number from `key`"
_OWN_RNG = (
    f"A Flax NNX module draws from its own RNG, which gives all replicates equal noise, {_VOID}: "
    "pass `rngs=nnx.Rngs(key)` to the call, or switch dropout off with `module.eval()`."
)


class Program:
    """`finish(noise(key), theta)` is `simulate(key, theta, n)`. It lives for one trace."""

    def __init__(
        self, simulate: Simulator, theta: Parameters, shape: tuple[int, ...], key: PRNGKeyArray
    ) -> None:
        self.on_host = isinstance(simulate, NumpySimulator)
        closed = _trace(simulate, theta, shape, key)
        self.shape: tuple[int, ...] = closed.out_avals[0].shape
        check_shape(self.shape, shape)
        self._consts = closed.consts
        self._noise, self._finish = _cut(closed.jaxpr)
        if not self.on_host:
            _check_repeatable(closed, _trace(simulate, theta, shape, key))
            self._check_uses_key(theta, key)

    def noise(self, key: PRNGKeyArray) -> list[Array]:
        return jax.core.eval_jaxpr(self._noise, self._consts, key)

    def finish(self, noise: list[Array], theta: Parameters) -> Float[Array, "n *row"]:
        leaves = jax.tree.leaves(theta.free)
        return jax.core.eval_jaxpr(self._finish, self._consts, *noise, *leaves)[0]

    @property
    def noise_values(self) -> int:
        return sum(var.aval.size for var in self._noise.outvars)

    def _check_uses_key(self, theta: Parameters, key: PRNGKeyArray) -> None:
        # vmap allows out_axes=None exactly when the output does not depend on the mapped input.
        unmapped = jax.vmap(lambda key: self.finish(self.noise(key), theta), out_axes=None)
        try:
            jax.eval_shape(unmapped, jax.ShapeDtypeStruct((2,), key.dtype))
        except ValueError:
            return
        raise ValueError(
            f"The simulator ignores its key: all replicates are equal, {_VOID}, and fix no seed "
            "inside. For NumPy's generators, wrap the function in `rj.from_numpy`."
        )


def call(simulate: Simulator, key: PRNGKeyArray, theta: PyTree, n: int) -> Array:
    """Calls a JAX simulator under a trace, and explains the usual mistakes."""
    counts = networks.rng_counts(theta)
    try:
        output = simulate(key, theta, n)
    except KeyError as error:
        if isinstance(theta, dict) and error.args and isinstance(error.args[0], str):
            where = "one of the parameters, though the simulator asks for it"
            raise unknown_name(error.args[0], list(theta), where) from error
        raise
    except Exception as error:
        if type(error).__name__ == "TraceContextError":
            raise ValueError(_OWN_RNG) from error
        if "Shapes must be 1D sequences of concrete values" in str(error):
            raise TypeError(
                "A shape in the simulator is traced. Shapes may depend on n but not on theta, and "
                "the simulator needs no `jax.jit` of its own, which would trace n."
            ) from None
        traced = jax.errors.JAXTypeError | jax.errors.JAXIndexError
        if isinstance(error, traced) or _blames_tracer(error):
            raise TypeError(
                "JAX cannot trace the simulator. If it is NumPy, SciPy or plain Python code, write "
                "it as `fn(rng, theta, n)` and pass `rj.from_numpy(fn)`. "
                f"JAX said: {str(error).splitlines()[0]}"
            ) from None
        raise
    if any(old is not new for old, new in zip(counts, networks.rng_counts(theta), strict=False)):
        raise ValueError(_OWN_RNG)
    if output is None or isinstance(output, dict | tuple) or jnp.iscomplexobj(jnp.asarray(output)):
        raise TypeError(
            f"The simulator must return one real array, shaped like the data, not {output!r}. "
            "Join columns with `jnp.column_stack`."
        )
    return jnp.atleast_1d(jnp.asarray(output, float))


def _blames_tracer(error: BaseException) -> bool:
    """NumPy and SciPy wrap JAX's complaint in their own, or look for a generator's methods."""
    if isinstance(error, AttributeError):
        return "Tracer" in str(error) or "key<" in str(error)
    cause = error.__cause__ or error.__context__
    return "SeedSequence" in str(error) or "Tracer" in str(error) + repr(cause)


def _trace(
    simulate: Simulator, theta: Parameters, shape: tuple[int, ...], key: PRNGKeyArray
) -> Any:
    def run(key: PRNGKeyArray, free: PyTree) -> Array:
        unpacked = dataclasses.replace(theta, free=free).unpack()
        if isinstance(simulate, NumpySimulator):
            return simulate.callback(key, unpacked, shape[:1] if shape[1:] == (1,) else shape)
        return call(simulate, key, unpacked, shape[0])

    return jax.make_jaxpr(run)(key, theta.free)


def _check_repeatable(first: Any, second: Any) -> None:
    """Noise from `np.random` is frozen into the trace, and differs between two traces."""

    def constants(closed: Any) -> list[Any]:
        values, pending = list(closed.consts), [closed.jaxpr]
        while pending:
            jaxpr = pending.pop()
            pending += jax.extend.core.subjaxprs(jaxpr)
            inputs = [var for equation in jaxpr.eqns for var in equation.invars]
            values += [var.val for var in inputs if not _is_variable(var)]
        return [
            value
            for value in values
            if not isinstance(value, jax.core.Tracer)
            and not jnp.issubdtype(jnp.result_type(value), jax.dtypes.prng_key)
        ]

    for a, b in zip(constants(first), constants(second), strict=False):
        if a is not b and not np.array_equal(a, b, equal_nan=True):
            raise ValueError(
                "The simulator draws from `np.random` or `random` while JAX traces it. That noise "
                f"is equal in all replicates, {_VOID}, or wrap the function in `rj.from_numpy`."
            )


def _is_variable(var: Any) -> bool:
    return not isinstance(var, jax.extend.core.Literal)


def _cut(jaxpr: Any) -> tuple[Any, Any]:
    """The equations that do not need theta, and those that need more than the key."""
    key, *theta = jaxpr.invars
    from_key, from_theta = {key}, set(theta)
    early, late = [], []
    for equation in jaxpr.eqns:
        inputs = set(filter(_is_variable, equation.invars))
        if inputs & from_theta:
            from_theta.update(equation.outvars)
            late.append(equation)
        else:
            early.append(equation)
            if inputs & from_key:
                from_key.update(equation.outvars)
            else:
                late.append(equation)
    needed = [var for equation in late for var in equation.invars] + list(jaxpr.outvars)
    noise = list(dict.fromkeys(var for var in filter(_is_variable, needed) if var in from_key))
    unnamed = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    return (
        jaxpr.replace(invars=[key], eqns=early, outvars=noise, debug_info=unnamed),
        jaxpr.replace(invars=noise + theta, eqns=late, debug_info=unnamed),
    )
