"""A JAX simulator: traced, checked, and cut into its noise and the rest."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params
from jax.ref import AbstractRef
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.arrays import is_traced
from .._core.blocks import block_size, map_blocks, map_devices
from .._core.devices import no_mesh
from .._core.keys import example_key
from .._core.limits import unknown_name
from .._core.program import Program, with_variables
from .._core.trees import Uncompared, shapes_of, take_apart
from .._data.responses import Responses, check_returned_names
from .._data.table import Table, read_table
from .._space import networks
from .._space.parameters import Parameters
from .base import ADD_NOISE, AbstractSimulator, SimulatorLike

_VOID = "so the guarantee is void. Draw every random number from `key`"
_OWN_RNG = (
    f"A Flax NNX module draws from its own RNG, which gives all replicates equal noise, {_VOID}: "
    "pass `rngs=nnx.Rngs(key)` to the call, or switch dropout off with `module.eval()`."
)


class TracedSimulator(AbstractSimulator):
    on_host: ClassVar[bool] = False

    program: Program
    # The two jaxprs, and whether they call Python. Equal programs have equal parts.
    _parts: Uncompared[tuple[Any, Any, bool]] = eqx.field(static=True)

    def __init__(self, program: Program) -> None:
        self.program = program
        calls_python = any("callback" in equation.params for equation in program.code.equations())
        self._parts = Uncompared((*_cut(program), calls_python))

    def noise(self, key: PRNGKeyArray) -> list[Array]:
        return self.program.evaluate(self._parts.value[0], key)

    def finish(self, noise: list[Array], theta: Parameters) -> Float[Array, "n *row"]:
        return self.program.evaluate(self._parts.value[1], *noise, *take_apart(theta)[0])[0]

    @property
    def noise_values(self) -> int:
        return sum(var.aval.size for var in self._parts.value[0].outvars)

    def map(self, fn: Callable, items: PyTree, values: int, spread: bool) -> PyTree:
        return (map_devices if spread else map_blocks)(fn, items, block_size(values))

    def run(self, compiled: Callable[[], PyTree]) -> PyTree:
        if not self._parts.value[2]:
            return compiled()
        try:
            return jax.block_until_ready(compiled())
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "callback" not in str(error).lower():
                raise
            raise ValueError(
                "The simulator raised an error while it ran, at some theta within the bounds. To "
                "have such a theta count as a failed simulation, return NaN or infinity there. For "
                "diffrax, optimistix and lineax, pass `throw=False`, and return NaN unless the "
                "solution's `result` is `RESULTS.successful`."
            ) from error


def trace_simulator(
    simulate: SimulatorLike, data: Table, theta: Parameters
) -> tuple[TracedSimulator, Responses]:
    found: list[Responses] = []

    def run(key: PRNGKeyArray, theta: Parameters) -> Array:
        output = call(simulate, key, theta.unpack(), len(data))
        found.append(_match(output, data))
        return jnp.asarray(found[-1].encode(output), float)

    first, second = (Program.trace(run, example_key(), theta) for _ in range(2))
    _check_repeatable(first, second)
    _check_uses_key(first, theta)
    return TracedSimulator(first), found[0]


def _match(output: Table, data: Table) -> Responses:
    if output.is_array:
        return Responses.by_position(data, output.columns[0].values.shape)
    check_returned_names(output.names, data.names)
    # Text, times and known holes cannot have been simulated: they are context, handed back.
    names = [name for name in output.names if output[name].is_clean]
    for name in output.names:
        if not (output[name].is_numeric or output[name].same_as(data[name])):
            raise TypeError(
                f"A JAX simulator cannot return text or times, as it does for {name!r}. Leave a "
                "fixed column out, and simulate labels in NumPy, with `rj.from_numpy`."
            )
    return Responses.by_name(data, dict.fromkeys(names or output.names), is_dict=True)


def call(simulate: SimulatorLike, key: PRNGKeyArray, theta: PyTree, n: int) -> Table:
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
                "it as `fn(rng, theta, n)` and pass `rj.from_numpy(fn)`. In JAX, return a dict in "
                "place of a data frame, and use a column's `.to_numpy()`. "
                f"JAX said: {str(error).splitlines()[0]}"
            ) from None
        raise
    if any(old is not new for old, new in zip(counts, networks.rng_counts(theta), strict=False)):
        raise ValueError(_OWN_RNG)
    parts = jax.tree.leaves(list(output.values()) if isinstance(output, Mapping) else output)
    if output is None or isinstance(output, tuple) or any(map(np.iscomplexobj, parts)):
        raise TypeError(
            f"The simulator must return one real array or a dict of columns, not {output!r}. "
            "Join columns with `jnp.column_stack`."
        )
    return read_table(output, "the simulator's output")


def _blames_tracer(error: BaseException) -> bool:
    """NumPy and SciPy wrap JAX's complaint in their own, or look for a generator's methods."""
    if isinstance(error, AttributeError):
        return "Tracer" in str(error) or "key<" in str(error)
    cause = error.__cause__ or error.__context__
    return "SeedSequence" in str(error) or "Tracer" in str(error) + repr(cause)


def _check_uses_key(program: Program, theta: Parameters) -> None:
    arrays = take_apart(shapes_of(theta))[0]
    # vmap allows out_axes=None exactly when the output does not depend on the mapped input.
    unmapped = jax.vmap(program, in_axes=(0, None), out_axes=None)
    try:
        with no_mesh():
            jax.eval_shape(unmapped, jax.ShapeDtypeStruct((2,), example_key().dtype), arrays)
    except ValueError:
        return
    raise ValueError(
        f"The simulator ignores its key: all replicates are equal, {_VOID}, and fix no seed "
        f"inside. {ADD_NOISE} For NumPy's generators, wrap the function in `rj.from_numpy`."
    )


def _check_repeatable(first: Program, second: Program) -> None:
    """Noise from `np.random` is frozen into the trace, and differs between two traces."""

    def numbers(program: Program) -> list[Any]:
        inputs = [var for equation in _contributing(program.code.jaxpr) for var in equation.invars]
        values = program.constants + [var.val for var in inputs if isinstance(var, Literal)]
        return [
            value
            for value in values
            if not is_traced(value)
            and not jnp.issubdtype(jnp.result_type(value), jax.dtypes.prng_key)
        ]

    for a, b in zip(numbers(first), numbers(second), strict=False):
        if a is not b and not np.array_equal(a, b, equal_nan=True):
            raise ValueError(
                "The simulator draws from `np.random` or `random` while JAX traces it. That noise "
                f"is equal in all replicates, {_VOID}, or wrap the function in `rj.from_numpy`."
            )


def _contributing(jaxpr: Any) -> Iterator[Any]:
    """The equations behind the output. A `checkify` check, numbered anew in each trace, is not."""
    needed = set(_variables(jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        may_write = any(isinstance(var.aval, AbstractRef) for var in equation.invars)
        if may_write or needed.intersection(equation.outvars):
            needed.update(_variables(equation.invars))
            yield equation
            for inner in jaxprs_in_params(equation.params):
                yield from _contributing(inner)


def _cut(program: Program) -> tuple[Any, Any]:
    """A jaxpr from the key to the noise, and one from the noise and theta to the data set."""
    jaxpr = program.code.jaxpr
    constants = jaxpr.invars[: len(program.constants)]
    key, *theta = jaxpr.invars[len(program.constants) :]
    from_key = {key}
    from_theta = set(theta)
    early = []
    late = []
    # A write to a `jax.Ref` feeds later equations unseen, so a program with effects stays whole.
    has_effects = bool(jaxpr.effects) or any(equation.effects for equation in jaxpr.eqns)
    for equation in jaxpr.eqns:
        inputs = set(_variables(equation.invars))
        if has_effects or inputs & from_theta:
            from_theta.update(equation.outvars)
            late.append(equation)
        elif inputs & from_key:
            from_key.update(equation.outvars)
            early.append(equation)
        else:
            early.append(equation)
            late.append(equation)
    needed = [var for equation in late for var in equation.invars] + list(jaxpr.outvars)
    noise = list(dict.fromkeys(var for var in _variables(needed) if var in from_key))
    return (
        with_variables(jaxpr, [*constants, key], early, noise),
        with_variables(jaxpr, [*constants, *noise, *theta], late, jaxpr.outvars),
    )


def _variables(atoms: list[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]
